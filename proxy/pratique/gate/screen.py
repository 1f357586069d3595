"""Stands between an upstream and the host: what it says is scrubbed, and what it asks is authorized."""

import asyncio
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from pratique.core.descriptors import Descriptor, Kind
from pratique.core.exchange import (
    Answer,
    Answers,
    Event,
    Host,
    Listener,
    Operation,
    Question,
    Questions,
    Unanswered,
)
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
    """A `Host` for the back."""

    def __init__(self, steps: Steps, visit: Visit, host: Host, descriptor: Descriptor | None = None) -> None:
        self._steps = steps
        self._visit = visit
        self._host = host
        self._descriptors = [descriptor] if descriptor else []

    async def answer(self, answer: A) -> A:
        await self._steps.pins.require_approved(answer.descriptors)
        await self._authorize(answer.questions)
        body = scrub(answer.body, self._visit.secrets)
        return answer if body is answer.body else replace(answer, body=body)

    async def notify(self, event: Event) -> None:
        try:
            if event.about and not await self._steps.holdings.owns(self._visit.viewer.caller, event.about):
                return
            await self._authorize(event.questions)
        except Refusal:
            return
        await self._host.notify(replace(event, params=scrub(event.params, self._visit.secrets)))

    async def ask(self, questions: Questions) -> Answers:
        secrets = self._visit.secrets
        questions = {key: replace(one, params=scrub(one.params, secrets)) for key, one in questions.items()}
        answers = await self._ask(questions.values(), lambda: self._host.ask(questions))
        # A person may take minutes to answer, and a revocation holds at once.
        await self._steps.pins.require_approved(self._descriptors)
        return answers
