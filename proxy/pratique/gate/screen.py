"""Stands between an upstream and the host: what it says is checked and masked, and what it asks is authorized."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TypeVar

from msgspec import structs

from pratique.core import strictjson
from pratique.core.descriptors import Descriptor
from pratique.core.exchange import (
    Answer,
    Answers,
    Event,
    Host,
    Method,
    Operation,
    Question,
    Questions,
    Result,
    Unanswered,
)
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import LARGE, aside, give_way
from pratique.effects.stakes import Contended
from pratique.gate.again import Again
from pratique.gate.authorize import PolicyStep
from pratique.gate.consent import ApprovalStep
from pratique.gate.history import HistoryStep
from pratique.gate.holdings import Origin, OwnershipStep
from pratique.gate.parts import Parts, Visit
from pratique.gate.pins import PinStep
from pratique.gate.record import Record
from pratique.gate.redaction import Redaction
from pratique.registry.schemas import check_result

A = TypeVar("A", bound=Answer)


@dataclass(frozen=True)
class Steps:
    parts: Parts
    pins: PinStep
    policy: PolicyStep
    holdings: OwnershipStep
    approvals: ApprovalStep
    history: HistoryStep


class Screen:
    """The `Host` that a back is given. `origin` is the call whose result is awaited, which may have made a task."""

    def __init__(self, steps: Steps, visit: Visit, host: Host, origin: Origin, record: Record | None = None) -> None:
        self.has_spoken = False
        self._steps = steps
        self._visit = visit
        self._host = host
        self._origin = origin
        self._record = record
        self._descriptors: list[Descriptor] = [origin.descriptor] if origin.descriptor else []
        self._redaction = self._redaction_for(origin)

    async def answer(self, method: Method, answer: A) -> A:
        """A result must fit its schema as the host gets it, so that is checked after masking."""
        await self._steps.pins.require_approved(answer.descriptors)
        await self._pass_on(answer.questions)
        body = await self._masked_answer(answer.body)
        result = method.result_in(body) if method.result_in and isinstance(answer, Result) else None
        for descriptor in self._descriptors if result is not None else ():
            check_result(descriptor, result or {})
        is_own_result = isinstance(answer, Result) and not method.lists and body.get("isError") is not True
        await self._giving(body, self._origin, vouches=is_own_result)
        return answer if body is answer.body else structs.replace(answer, body=body)

    async def notify(self, event: Event) -> None:
        self.has_spoken = True
        params, origin = self._masked(event.params), self._origin
        try:
            if event.about:
                origin = await self._steps.holdings.origin(self._visit.viewer.caller, event.about)
                params = self._redaction_for(origin).apply(params)
            await self._pass_on(event.questions)
            await self._giving(params, origin)
        except Refusal:
            return
        await self._host.notify(structs.replace(event, params=params))

    def masked(self, text: str) -> str:
        return self._redaction.apply(self._visit.scrub(text))

    def may_continue(self, text: str) -> bool:
        return self._redaction.is_active or self._visit.may_begin_secret(text)

    async def so_far(self, answer: Result) -> None:
        assert self._record, "only an operation has an answer"
        self.has_spoken = self._record.answered = True
        operation = self._record.operation
        screened = await self.answer(operation.method, answer)
        await self._steps.holdings.grant(operation, self._origin, screened)
        self._record.so_far = screened

    async def ask(self, questions: Questions) -> Answers:
        self.has_spoken = True
        questions = {key: structs.replace(one, params=self._masked(one.params)) for key, one in questions.items()}
        async with self._authorized(questions.values()) as records:
            await self._giving({key: one.params for key, one in questions.items()}, self._origin)
            answers = await self._host.ask(questions)
            # A person may take minutes to answer, and a revocation holds at once.
            await self._steps.pins.require_approved(self._descriptors)
        for key, record in zip(questions, records, strict=True):
            await record.host_answer(answers[key])
        return answers

    async def _giving(self, body: Object, origin: Origin, *, vouches: bool = False) -> None:
        await self._steps.parts.stores.revocations.require_not_barred(self._visit.viewer.caller)
        operation = self._record.operation if self._record else None
        await self._steps.history.note(self._visit.viewer.caller, body, origin.descriptor, operation, vouches=vouches)

    def _redaction_for(self, origin: Origin) -> Redaction:
        return Redaction(origin.redact, self._steps.parts.release.settings.detectors)

    def _masked(self, body: Object) -> Object:
        return self._redaction.apply(self._visit.scrub(body))

    async def _masked_answer(self, body: Object) -> Object:
        encoded = strictjson.dumps(body)
        is_large = len(encoded) > LARGE
        if is_large:
            await give_way()
        body = self._visit.scrub(body, encoded)
        if self._record:
            self._record.is_large = is_large
        return await aside(self._redaction.apply, body) if is_large else self._redaction.apply(body)

    async def _pass_on(self, questions: tuple[Question, ...]) -> None:
        """For questions inside a result or an event. The host answers those in an operation of its own."""
        if questions:
            scrubbed = [structs.replace(one, params=self._visit.scrub(one.params)) for one in questions]
            async with self._authorized(scrubbed) as records:
                pass
            for record in records:
                await record.host_answer({})

    @asynccontextmanager
    async def _authorized(self, questions: Iterable[Question]) -> AsyncIterator[list[Record]]:
        """Each question is an operation, with its own decision and evidence. One refusal stops them all."""
        records: list[Record] = []
        try:
            for question in questions:
                operation = Operation(question.method, self._visit.viewer, question.method.name, question.params)
                records.append(Record(self._steps.parts, operation))
                await self._clear(operation, records[-1])
            for record in records:
                record.attempts = 1
            yield records
        except (Refusal, Unanswered) as failure:
            unanswered = Refusal(RefusalType.UNANSWERED, "The host gave no answer.")
            for record in records:
                await record.refuse(failure if isinstance(failure, Refusal) else unanswered)
            raise
        except asyncio.CancelledError:
            for record in records:
                await record.cancel()
            raise

    async def _clear(self, operation: Operation, record: Record) -> None:
        while True:
            decision = await self._steps.policy.clear(record)
            try:
                await record.intent(await self._steps.approvals.satisfy(operation, decision, self._host, record))
                return
            except Again as again:
                await again.wait()
            except Contended:
                record.has_waited = True
