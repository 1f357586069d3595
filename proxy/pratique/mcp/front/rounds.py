"""An operation of several rounds. Between them it is parked behind a handle that is sealed and good for one use."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import structs

from pratique.core import jsonrpc
from pratique.core.caller import Caller
from pratique.core.digests import value_digest
from pratique.core.exchange import Answers, Event, Question, Questions, Unanswered
from pratique.core.jsonrpc import Request, without
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.mcp.front.dispatch import Arrival, Audience, dispatch, require_declared
from pratique.mcp.front.seals import Seals
from pratique.mcp.methods import invalid_params

MAX_PARKED = 10_000
MAX_PARKED_PER_CALLER = 256
"""Past either limit, the caller's own oldest operation is cancelled to make room."""
UNCLAIMED = 120.0
"""Seconds for which the outcome of a parked operation waits for its host."""


@dataclass(frozen=True)
class _Asked:
    question: Question
    answer: asyncio.Future[Object]


class _Conversation:
    """The `Host` of one operation, over all its rounds."""

    task: asyncio.Task[Object]

    def __init__(self, arrival: Arrival, early: Object) -> None:
        self.caller = arrival.viewer.caller.key
        self.audience: Audience | None = None
        self.handle: str | None = None
        self.wake = asyncio.Event()
        self.rounds = 0
        self.asked: dict[str, _Asked] = {}
        self._arrival = arrival
        self._early = dict(early)
        """Answers that came with the first round, to questions that the host expects."""

    def is_heard(self) -> bool:
        return self.audience is not None and self.audience.outlet.is_connected()

    async def notify(self, event: Event) -> None:
        if self.audience:
            await self.audience.notify(event)

    async def ask(self, questions: Questions) -> Answers:
        require_declared(self._arrival.viewer, questions)
        if self.task.done() or self.rounds >= self._arrival.endpoint.gates.release.settings.limits.rounds:
            raise _unanswerable()
        asked = {key: _Asked(one, asyncio.get_running_loop().create_future()) for key, one in questions.items()}
        self.asked |= asked
        self.answer({key: self._early.pop(key) for key in asked.keys() & self._early.keys()})
        self.wake.set()
        try:
            await asyncio.wait([each.answer for each in asked.values()])
        finally:
            for key in asked:
                self.asked.pop(key, None)
        if any(each.answer.cancelled() for each in asked.values()):
            raise _unanswerable()
        return {key: each.answer.result() for key, each in asked.items()}

    def answer(self, answers: Object) -> None:
        for key in answers.keys() & self.asked.keys():
            self.asked.pop(key).answer.set_result(answers[key])

    def end(self) -> None:
        for each in self.asked.values():
            each.answer.cancel()
        self.wake.set()


class Rounds:
    def __init__(self, seals: Seals) -> None:
        self._seals = seals
        self._parked: dict[str, _Conversation] = {}
        self._running: set[asyncio.Task[Object]] = set()

    async def take(self, arrival: Arrival, audience: Audience) -> Object:
        """One round: the operation's result, or `input_required`. Questions left unanswered are asked again."""
        params = arrival.request.params
        answers = params.get("inputResponses", {})
        if not isinstance(answers, dict) or not all(isinstance(answer, dict) for answer in answers.values()):
            raise invalid_params('"inputResponses" must be an object of objects')
        if params.get("requestState") is None:
            conversation = self._begin(arrival, answers)
        else:
            conversation = self._resume(arrival, params["requestState"])
            conversation.answer(answers)

        conversation.audience = audience
        try:
            while not (conversation.task.done() or conversation.asked):
                conversation.wake.clear()
                await conversation.wake.wait()
            if conversation.task.done():
                return conversation.task.result()
            return self._park(arrival, conversation)
        except BaseException:
            conversation.task.cancel()
            raise
        finally:
            conversation.audience = None

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _begin(self, arrival: Arrival, early: Object) -> _Conversation:
        conversation = _Conversation(arrival, early)
        conversation.task = asyncio.create_task(
            dispatch(structs.replace(arrival, host_is_there=conversation.is_heard), conversation)
        )
        self._running.add(conversation.task)
        conversation.task.add_done_callback(self._ending(conversation))
        return conversation

    def _ending(self, conversation: _Conversation) -> Callable[[asyncio.Task[Object]], None]:
        def ended(task: asyncio.Task[Object]) -> None:
            self._running.discard(task)
            conversation.end()
            if not task.cancelled():
                task.exception()  # The host may never come back for it.
            if conversation.handle:
                asyncio.get_running_loop().call_later(UNCLAIMED, self._parked.pop, conversation.handle, None)

        return ended

    def _park(self, arrival: Arrival, conversation: _Conversation) -> Object:
        theirs = [handle for handle, other in self._parked.items() if other.caller == conversation.caller]
        if len(theirs) >= MAX_PARKED_PER_CALLER or len(self._parked) >= MAX_PARKED:
            if not theirs:
                message = "Too many operations are waiting for their hosts, so this one was cancelled."
                raise Refusal(RefusalType.RATE_LIMITED, message, sent=True, retry_after=5)
            self._parked.pop(theirs[0]).task.cancel()
        conversation.rounds += 1
        conversation.handle = secrets.token_hex(12)
        self._parked[conversation.handle] = conversation
        questions = {key: each.question for key, each in conversation.asked.items()}
        return {
            "resultType": "input_required",
            "inputRequests": {key: {"method": one.method.name, "params": one.params} for key, one in questions.items()},
            "requestState": self._seals.seal("round", conversation.handle, _binding(arrival)),
        }

    def _resume(self, arrival: Arrival, state: object) -> _Conversation:
        handle = self._seals.open("round", state, _binding(arrival)) if isinstance(state, str) else None
        conversation = self._parked.pop(handle or "", None)
        if conversation is None:
            raise invalid_params('"requestState" has expired, was used before, or belongs to another call or caller')
        conversation.handle = None
        return conversation


def binding(caller: Caller, endpoint: str | None, request: Request) -> str:
    call = without(request.params, "_meta", "inputResponses", "requestState")
    return value_digest([caller.key, endpoint, request.method, call])


def _binding(arrival: Arrival) -> str:
    return binding(arrival.viewer.caller, arrival.endpoint.name, arrival.request)


def _unanswerable() -> Unanswered:
    return Unanswered({"code": jsonrpc.INTERNAL_ERROR, "message": "The call has ended, or has had too many rounds."})
