"""Stands between an upstream and a host. It checks and masks all that the upstream says."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from typing import TypeVar

from msgspec import structs

from pratique.containment.provenance import HistoryCheck
from pratique.containment.redaction import Redaction
from pratique.core import strictjson
from pratique.core.exchange import (
    Answer,
    Answers,
    Event,
    Host,
    Listener,
    Question,
    Questions,
    Result,
)
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.core.tasks import one_pass, with_grace
from pratique.gate.auth import CallerAuth
from pratique.gate.ownership import CallTerms, OwnershipCheck
from pratique.gate.pins import PinCheck
from pratique.gate.questions import QuestionCheck
from pratique.gate.state import CallState
from pratique.gate.toolsets import ToolsetCheck
from pratique.registry.revocations import Revocations
from pratique.registry.schemas import check_result

A = TypeVar("A", bound=Answer)
T = TypeVar("T")


@dataclass(frozen=True)
class Screening:
    """What the screens of one upstream work with."""

    upstream: str
    pins: PinCheck
    ownership: OwnershipCheck
    toolsets: ToolsetCheck
    questions: QuestionCheck
    history: HistoryCheck
    revocations: Revocations
    detectors: Mapping[str, str]


class ScreenedHost:
    """A host as an upstream's client sees it: its events and questions pass through here."""

    def __init__(
        self,
        screening: Screening,
        auth: CallerAuth,
        host: Host,
        terms: CallTerms,
        call: CallState | None,
    ) -> None:
        self._screening = screening
        self._auth = auth
        self._host = host
        self._terms = terms
        self._call = call
        self._descriptors = [terms.descriptor] if terms.descriptor else []
        self._redaction = Redaction(terms.redact, screening.detectors)

    async def notify(self, event: Event) -> None:
        """Pass an event on. If it must be withheld, a part of an answer raises the refusal."""
        self._note_spoken()
        params, terms = self.masked(event.params), self._terms
        try:
            if event.about:
                owned = await self._screening.ownership.terms(self._auth.client.caller, event.about)
                if owned is None or not self._screening.toolsets.has_task(self._auth.client, owned):
                    return  # It is about another caller's task, or one outside the tool set.
                terms = owned
                params = Redaction(terms.redact, self._screening.detectors).apply(params)
            await self._clear_embedded(event.questions)
            await self._before_giving(params, terms)
        except Refusal as refusal:
            if event.is_part_of_answer:
                raise replace(refusal, sent=True) from None
            return
        await self._host.notify(structs.replace(event, params=params))

    async def ask(self, questions: Questions) -> Answers:
        """Ask the host an upstream's questions, if policy allows every one of them."""
        self._note_spoken()
        masked = {key: Question(q.method, self.masked(q.params)) for key, q in questions.items()}
        async with self._cleared(masked.values()) as recorded:
            await self._before_giving({key: one.params for key, one in masked.items()}, self._terms)
            answers = await self._host.ask(masked)
            # A person may take minutes to answer, and a revocation holds at once.
            await self._screening.pins.require_approved(self._descriptors)
            recorded += [answers[key] for key in masked]
        return answers

    def _cleared(self, questions: Iterable[Question]) -> AbstractAsyncContextManager[list[Object]]:
        check, upstream = self._screening.questions, self._screening.upstream
        return check.cleared(upstream, questions, self._auth.client, self._host)

    def _note_spoken(self) -> None:
        if self._call:
            self._call.delivery.has_spoken = True

    def masked(self, value: T) -> T:
        return self._redaction.apply(self._auth.scrub(value))

    async def _clear_embedded(self, questions: tuple[Question, ...]) -> None:
        """Clear the questions inside a result or an event. The host answers them later."""
        if questions:
            scrubbed = [Question(one.method, self._auth.scrub(one.params)) for one in questions]
            async with self._cleared(scrubbed) as recorded:
                recorded += [{} for _ in questions]

    async def _before_giving(self, body: Object, terms: CallTerms, vouches: bool = False) -> None:
        """Refuse a caller who has been revoked meanwhile, and add `body` to their history."""
        caller, operation = self._auth.client.caller, self._call.operation if self._call else None
        await self._screening.revocations.require_not_barred(caller)
        await self._screening.history.note(caller, body, terms.descriptor, operation, vouches)


class Screen(ScreenedHost):
    """The screen of one operation, which also has an answer."""

    _call: CallState

    async def finish(self, answer: A) -> A:
        """Screen the upstream's answer, and make the tasks that it hands over the caller's."""
        if self._call.operation.idempotency_key is None:
            return await self._handed_over(answer)

        async def keep() -> A:
            self._call.delivery.so_far = screened = await self._handed_over(answer)
            return screened

        # A call with a key is never sent again, so its answer is kept even if its host leaves now.
        return await with_grace(keep())

    async def so_far(self, answer: Result) -> None:
        delivery = self._call.delivery
        delivery.has_spoken = delivery.is_answered = True
        delivery.so_far = await self._handed_over(answer)

    async def answer(self, answer: A) -> A:
        """Return an answer as the host may have it, or raise the refusal that withholds it."""
        method, is_result = self._call.operation.method, isinstance(answer, Result)
        await self._screening.pins.require_approved(answer.descriptors)
        await self._clear_embedded(answer.questions)
        body = await self._masked_answer(answer.body)
        # A result must fit its schema as the host gets it, so that is checked after masking.
        result = method.result_in(body) if method.result_in and is_result else None
        if result is not None and self._terms.descriptor:
            try:
                check_result(self._terms.descriptor, result)
            except Refusal as refusal:
                self._call.attempt.refuse_unless_observing(refusal)
        vouches = is_result and not method.lists and body.get("isError") is not True
        await self._before_giving(body, self._terms, vouches)
        if body is answer.body:
            return answer
        # Comparing large bodies is slow, and only a probe needs to know.
        is_masked = self._call.operation.is_probe and body != answer.body
        return structs.replace(answer, body=body, is_masked=is_masked)

    def may_continue(self, text: str) -> bool:
        return self._redaction.is_active or self._auth.may_begin_secret(text)

    async def _handed_over(self, answer: A) -> A:
        operation, ownership = self._call.operation, self._screening.ownership
        screened = await self.answer(answer)
        await ownership.grant(operation, self._terms, screened)
        return await ownership.only_own(operation, screened)

    async def _masked_answer(self, body: Object) -> Object:
        encoded = strictjson.dumps(body)
        size = self._call.delivery.size = len(encoded)
        return await one_pass(size, lambda: self._redaction.apply(self._auth.scrub(body, encoded)))


def screened_listener(screening: Screening, auth: CallerAuth, listener: Listener) -> Listener:
    """Return a listener whose events and questions pass through a screen."""
    return replace(listener, host=ScreenedHost(screening, auth, listener.host, CallTerms(), None))
