"""Stands between an upstream and the host: what it says is scrubbed, and what it asks is authorized."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from pratique.core.descriptors import Descriptor
from pratique.core.exchange import Answer, Answers, Event, Host, Operation, Question, Questions, Unanswered
from pratique.core.masking import scrub
from pratique.core.refusals import Refusal, RefusalType
from pratique.gate.authorize import PolicyStep, enforce
from pratique.gate.holdings import OwnershipStep
from pratique.gate.parts import Parts, Visit
from pratique.gate.pins import PinStep
from pratique.gate.record import Record

A = TypeVar("A", bound=Answer)


@dataclass(frozen=True)
class Steps:
    parts: Parts
    pins: PinStep
    policy: PolicyStep
    holdings: OwnershipStep


class Screen:
    """The `Host` that a back is given."""

    def __init__(self, steps: Steps, visit: Visit, host: Host, descriptor: Descriptor | None = None) -> None:
        self._steps = steps
        self._visit = visit
        self._host = host
        self._descriptors = [descriptor] if descriptor else []

    async def answer(self, answer: A) -> A:
        await self._steps.pins.require_approved(answer.descriptors)
        await self._pass_on(answer.questions)
        body = scrub(answer.body, self._visit.secrets)
        return answer if body is answer.body else replace(answer, body=body)

    async def notify(self, event: Event) -> None:
        try:
            if event.about and not await self._steps.holdings.owns(self._visit.viewer.caller, event.about):
                return
            await self._pass_on(event.questions)
        except Refusal:
            return
        await self._host.notify(replace(event, params=scrub(event.params, self._visit.secrets)))

    async def ask(self, questions: Questions) -> Answers:
        secrets = self._visit.secrets
        questions = {key: replace(one, params=scrub(one.params, secrets)) for key, one in questions.items()}
        async with self._authorized(questions.values()) as records:
            answers = await self._host.ask(questions)
            # A person may take minutes to answer, and a revocation holds at once.
            await self._steps.pins.require_approved(self._descriptors)
        for key, record in zip(questions, records, strict=True):
            await record.answer(answers[key])
        return answers

    async def _pass_on(self, questions: tuple[Question, ...]) -> None:
        """For questions inside a result or an event. The host answers those in an operation of its own."""
        if questions:
            async with self._authorized(questions) as records:
                pass
            for record in records:
                await record.answer({})

    @asynccontextmanager
    async def _authorized(self, questions: Iterable[Question]) -> AsyncIterator[list[Record]]:
        """Each question is an operation, with its own decision and evidence. One refusal stops them all."""
        records: list[Record] = []
        try:
            for question in questions:
                operation = Operation(question.method, self._visit.viewer, question.method.name, question.params)
                record = Record(self._steps.parts, operation)
                records.append(record)
                decision = await self._steps.policy.decide(operation, record.target)
                record.decided(decision)
                enforce(decision)
                await record.intent()
            for record in records:
                record.sent = True
            yield records
        except (Refusal, Unanswered) as failure:
            unanswered = Refusal(RefusalType.UNANSWERED, "The host gave no answer.", sent=True)
            for record in records:
                await record.refuse(failure if isinstance(failure, Refusal) else unanswered)
            raise
        except asyncio.CancelledError:
            for record in records:
                await record.cancel()
            raise
