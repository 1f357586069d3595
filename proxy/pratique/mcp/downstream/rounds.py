"""Keeps an operation running while a stateless host answers its questions.

The host gets a sealed handle, which resumes the operation once.
"""

import asyncio
import secrets
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from pratique.core import jsonrpc
from pratique.core.caller import Caller
from pratique.core.digests import value_digest
from pratique.core.exchange import Answers, Event, Question, Questions, Unanswered
from pratique.core.jsonrpc import Request, without
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import cancel
from pratique.mcp.downstream.dispatch import HostRequest, Notifier, dispatch, require_declared
from pratique.mcp.downstream.seals import Seals
from pratique.mcp.methods import invalid_params

MAX_PARKED = 10_000
MAX_PARKED_PER_CALLER = 256
"""Past either limit, the caller's own oldest operation is cancelled to make room."""
UNCLAIMED = 120.0
"""The seconds for which the outcome of a parked operation waits for its host."""


_ENDED = {
    "code": jsonrpc.INTERNAL_ERROR,
    "message": "The call has ended, or has had too many rounds.",
}


@dataclass(frozen=True)
class _Asked:
    question: Question
    answer: asyncio.Future[Object]


class _Conversation:
    """The host of one operation as the gate sees it, over all the operation's rounds."""

    task: asyncio.Task[Object]

    def __init__(self, incoming: HostRequest, early: Object) -> None:
        self.caller = incoming.client.caller.key
        self.notifier: Notifier | None = None
        self.handle: str | None = None
        self.wake = asyncio.Event()
        self.rounds = 0
        self.asked: dict[str, _Asked] = {}
        self._incoming = incoming
        self._early = dict(early)
        """The answers that came with the first round, to questions that the host expects."""

    def is_heard(self) -> bool:
        return self.notifier is not None and self.notifier.outlet.is_connected()

    async def notify(self, event: Event) -> None:
        if self.notifier:
            await self.notifier.notify(event)

    async def ask(self, questions: Questions) -> Answers:
        require_declared(self._incoming.client, questions)
        if (
            self.task.done()
            or self.rounds >= self._incoming.endpoint.release.settings.limits.rounds
        ):
            raise Unanswered(_ENDED)
        asked = {
            key: _Asked(one, asyncio.get_running_loop().create_future())
            for key, one in questions.items()
        }
        self.asked |= asked
        self.answer({key: self._early.pop(key) for key in asked.keys() & self._early.keys()})
        self.wake.set()
        try:
            await asyncio.wait([each.answer for each in asked.values()])
        finally:
            for key in asked:
                self.asked.pop(key, None)
        if any(each.answer.cancelled() for each in asked.values()):
            raise Unanswered(_ENDED)
        return {key: each.answer.result() for key, each in asked.items()}

    def answer(self, answers: Object) -> None:
        for key in answers.keys() & self.asked.keys():
            self.asked.pop(key).answer.set_result(answers[key])


class ParkedCalls:
    def __init__(self, seals: Seals) -> None:
        self._seals = seals
        self._parked: dict[str, _Conversation] = {}
        self._running: set[asyncio.Task[Object]] = set()

    async def take(self, incoming: HostRequest, notifier: Notifier) -> Object:
        """Run one round, and return the operation's result or `input_required`.

        Questions that were left unanswered are asked again.
        """
        params = incoming.request.params
        answers = params.get("inputResponses", {})
        if not isinstance(answers, dict) or not all(
            isinstance(answer, dict) for answer in answers.values()
        ):
            raise invalid_params('"inputResponses" must be an object of objects')
        if params.get("requestState") is None:
            conversation = self._begin(incoming, answers)
        else:
            conversation = self._resume(incoming, params["requestState"])
            conversation.answer(answers)

        conversation.notifier = notifier
        try:
            while not (conversation.task.done() or conversation.asked):
                conversation.wake.clear()
                await conversation.wake.wait()
            if conversation.task.done():
                return conversation.task.result()
            return self._park(incoming, conversation)
        except BaseException:
            conversation.task.cancel()
            raise
        finally:
            conversation.notifier = None

    async def close(self) -> None:
        await cancel(*self._running)

    def _begin(self, incoming: HostRequest, early: Object) -> _Conversation:
        conversation = _Conversation(incoming, early)
        conversation.task = asyncio.create_task(
            dispatch(structs.replace(incoming, host_is_there=conversation.is_heard), conversation)
        )
        self._running.add(conversation.task)
        conversation.task.add_done_callback(partial(self._ended, conversation))
        return conversation

    def _ended(self, conversation: _Conversation, task: asyncio.Task[Object]) -> None:
        self._running.discard(task)
        for each in conversation.asked.values():
            each.answer.cancel()
        conversation.wake.set()
        if not task.cancelled():
            task.exception()  # The host may never come back for it.
        if conversation.handle:
            asyncio.get_running_loop().call_later(
                UNCLAIMED, self._parked.pop, conversation.handle, None
            )

    def _park(self, incoming: HostRequest, conversation: _Conversation) -> Object:
        theirs = [
            handle for handle, other in self._parked.items() if other.caller == conversation.caller
        ]
        if len(theirs) >= MAX_PARKED_PER_CALLER or len(self._parked) >= MAX_PARKED:
            if not theirs:
                message = (
                    "Too many operations are waiting for their hosts, so this one was cancelled."
                )
                raise Refusal(RefusalType.RATE_LIMITED, message, sent=True, retry_after=5)
            self._parked.pop(theirs[0]).task.cancel()
        conversation.rounds += 1
        conversation.handle = secrets.token_hex(12)
        self._parked[conversation.handle] = conversation

        return {
            "resultType": "input_required",
            "inputRequests": {
                key: {"method": each.question.method.name, "params": each.question.params}
                for key, each in conversation.asked.items()
            },
            "requestState": self._seals.seal("round", conversation.handle, _binding(incoming)),
        }

    def _resume(self, incoming: HostRequest, state: object) -> _Conversation:
        sealed = state if isinstance(state, str) else ""
        process, handle = self._seals.open("round", sealed, _binding(incoming))
        conversation = self._parked.pop(handle, None) if process == self._seals.process else None
        if conversation is None:
            raise invalid_params(
                '"requestState" has expired, was used before, or belongs to another call or caller'
            )
        conversation.handle = None
        return conversation


def binding(caller: Caller, endpoint: str | None, request: Request) -> str:
    call = without(request.params, "_meta", "inputResponses", "requestState")
    return value_digest([caller.key, endpoint, request.method, call])


def _binding(incoming: HostRequest) -> str:
    return binding(incoming.client.caller, incoming.endpoint.route, incoming.request)
