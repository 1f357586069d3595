"""The gate of one upstream under one release. `_pass` is the whole argument for a call's safety."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from pratique.core.descriptors import Descriptor, Key, Kind, Survey
from pratique.core.exchange import (
    Clearance,
    Credential,
    Held,
    Host,
    Listener,
    Method,
    Offer,
    Operation,
    Outcome,
    Result,
    UpstreamError,
    Viewer,
)
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import with_grace
from pratique.effects.stakes import Contended
from pratique.gate.again import Again
from pratique.gate.authorize import PolicyStep
from pratique.gate.budgets import price_of, reservations
from pratique.gate.consent import ApprovalStep
from pratique.gate.history import HistoryStep
from pratique.gate.holdings import Origin, OwnershipStep, origin_of
from pratique.gate.limits import LISTS, Admission
from pratique.gate.login import has_signed_in
from pratique.gate.parts import Parts, Visit
from pratique.gate.pins import PinStep
from pratique.gate.record import Record
from pratique.gate.repeats import RepeatStep
from pratique.gate.scopes import require_scopes
from pratique.gate.screen import Screen, Steps
from pratique.gate.sending import SendStep
from pratique.gate.shift import Shift, until
from pratique.registry.schemas import check_arguments

PASSES = 8


class Gate:
    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.shift = Shift()
        self.successor: Gate | None = self
        """Itself while it serves, then the next release's gate, or None if its upstream was removed."""
        self._listeners: set[Listener] = set()
        self._pins = PinStep(parts, self.announce)
        history = HistoryStep(parts)
        self._policy = PolicyStep(parts, history)
        self._holdings = OwnershipStep(parts)
        self._repeats = RepeatStep(parts)
        self._approvals = ApprovalStep(parts)
        self._sending = SendStep(parts, self._pins)
        self._steps = Steps(parts, self._pins, self._policy, self._holdings, self._approvals, history)

    async def run(self, operation: Operation, host: Host) -> Outcome:
        """However the operation ends, it leaves one refusal or one receipt."""
        record = Record(self.parts, operation)
        try:
            answer = await self._carry(operation, host, record)
            digest = await record.digest(answer)
        except asyncio.CancelledError:
            await record.cancel()
            raise
        except Exception as failure:
            return await record.refuse(failure)
        await record.answer(answer, digest)
        return answer

    async def _pass(self, operation: Operation, host: Host, record: Record, deadline: float) -> Result | UpstreamError:
        # Pin
        visit = await self._pins.visit(operation.viewer)
        offer, descriptor = await self._pins.require(visit, operation)
        record.target = target = self._pins.target(operation, descriptor)
        record.price = price = price_of(self.parts, operation)

        # Schema
        if descriptor and operation.verify:
            operation.verify(descriptor)
        if descriptor and operation.method.invokes:
            check_arguments(descriptor, operation.arguments)

        # Policy
        require_scopes(self.parts.upstream.require_scopes, operation.caller, target)
        held = await self._holdings.require(operation)
        decision = await self._policy.clear(record)
        origin = origin_of(descriptor, decision, held)
        screen = Screen(self._steps, visit, host, origin, record)

        # Repeats
        claim = self._repeats.claim(operation, record, deadline)
        if claim and (stored := await self._repeats.stored(claim, offer, record)):
            return await screen.answer(operation.method, stored)

        # Approval
        approval = await self._approvals.satisfy(operation, decision, host, record)

        # Credential
        credential = Credential() if operation.method.inbound else await visit.credential(target)
        clearance = Clearance(operation, visit, offer, descriptor, credential, deadline, record.span.sending())
        record.cleared(clearance)

        # Intent
        budgets = reservations(self.parts, operation, price, self._sending.most_attempts(target))
        await record.intent([*([claim] if claim else []), *approval, *budgets])

        # Back
        answer = await self._sending.send(clearance, visit, screen, record)
        record.answered = True

        # Screen
        screening = self._screen(screen, origin, answer, record)
        return await (with_grace(_kept(screening, record)) if claim and claim.keyed else screening)

    async def _screen(
        self, screen: Screen, origin: Origin, answer: Result | UpstreamError, record: Record
    ) -> Result | UpstreamError:
        operation = record.operation
        return await self._holdings.settle(operation, origin, await screen.answer(operation.method, answer))

    async def _carry(self, operation: Operation, host: Host, record: Record) -> Result | UpstreamError:
        """What has waited, for a person or for an identical call, passes again from the start."""
        lasting = operation.method.lasting
        deadline = (operation.caller.expires_at or math.inf) if lasting else time.time() + self.parts.upstream.deadline
        gate = self
        for passes in range(PASSES):
            try:
                return await gate._admit(operation, host, record, deadline, is_new=not passes)
            except Again as again:
                async with until(deadline):
                    await again.wait()
            except Contended:
                record.has_waited = True
            except Refusal as refusal:
                if refusal.type is not RefusalType.LOGIN_REQUIRED or record.has_intent or record.sent:
                    raise
                async with until(deadline):
                    if not await has_signed_in(gate.parts, refusal, operation, host):
                        raise
            gate = gate._serving()
            record.parts = gate.parts
        raise Refusal(RefusalType.RATE_LIMITED, "Identical calls keep coming first. Try again later.", retry_after=1)

    async def _admit(
        self, operation: Operation, host: Host, record: Record, deadline: float, *, is_new: bool
    ) -> Result | UpstreamError:
        """The limits step, which holds the operation's places until it ends."""
        parts, lasting = self.parts, operation.method.lasting
        admission = Admission(parts.throttles, parts.release.settings, parts.name, operation.caller)
        if is_new:
            await admission.charge()
        parts.health.admit()
        try:
            with self.shift:
                async with self.shift.streaming(deadline) if lasting else until(deadline):
                    if not lasting:
                        await admission.enter(deadline)
                    answer = await self._pass(operation, host, record, deadline)
        except BaseException as failure:
            if not lasting:
                parts.health.ended_with(failure, sent=record.sent)
            raise
        finally:
            admission.leave()
        if not operation.method.inbound:
            parts.health.answered()
        return answer

    def _serving(self) -> "Gate":
        gate = self
        while gate.successor is not gate:
            if gate.successor is None:
                raise Refusal(RefusalType.NOT_FOUND, f"{self.parts.name} has been removed from the configuration.")
            gate = gate.successor
        return gate

    async def offer(self, method: Method, viewer: Viewer, kind: Kind | None, max_age: float = 0) -> Offer | Refusal:
        """What this viewer may see of one list, or of the introduction. A list leaves evidence only when refused."""
        try:
            self.parts.throttles.charge([("This caller", (viewer.caller.key, self.parts.name, "lists"), LISTS)])
            with self.shift:
                async with asyncio.timeout(self.parts.upstream.deadline):
                    offer = await self._pins.shown(await self._pins.visit(viewer), kind, max_age)
                    # Ordinary resources have no pins of their own, so their capability must be approved.
                    self._pins.require_capability(offer, method.capability, optional=kind is not Kind.RESOURCE)
                    return await self._policy.without_hidden(method, viewer, offer)
        except Exception as failure:
            return await Record(self.parts, Operation(method, viewer)).refuse(failure)

    @asynccontextmanager
    async def attending(self, viewer: Viewer, listener: Listener) -> AsyncIterator[None]:
        """Let a host hear what belongs to no operation. An upstream that may not be approached stays silent."""
        async with AsyncExitStack() as stack:
            self._listeners.add(listener)
            stack.callback(self._listeners.discard, listener)
            with suppress(Refusal):
                visit = await self._pins.visit(viewer)
                screened = _ScreenedListener(self._steps, visit, listener)
                stack.enter_context(self.parts.back.attending(visit, screened))
            yield

    async def approved(self) -> Mapping[Key, Descriptor]:
        """The newest approved form of everything, without asking the upstream."""
        return await self._pins.approved()

    async def owns(self, viewer: Viewer, held: Held) -> bool:
        return bool(await self.parts.stores.ownership.owned(self.parts.name, viewer.caller.key, held.kind, [held.id]))

    async def inspect(self, survey: Survey) -> None:
        """For a survey that the back made by itself, on news of a change."""
        await self._pins.inspect(survey)

    def announce(self, kind: Kind) -> None:
        """Tell every host that listens that a list has changed."""
        for listener in self._listeners:
            listener.changed(kind)


async def _kept(screening: Awaitable[Result | UpstreamError], record: Record) -> Result | UpstreamError:
    """A call with a key is not sent again, so its answer is kept for a repeat even if its host leaves now."""
    record.so_far = screened = await screening
    return screened


class _ScreenedListener(Screen):
    def __init__(self, steps: Steps, visit: Visit, listener: Listener) -> None:
        super().__init__(steps, visit, listener, Origin())
        self._listener = listener

    def changed(self, kind: Kind) -> None:
        self._listener.changed(kind)
