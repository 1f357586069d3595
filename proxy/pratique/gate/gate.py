"""The gate of one upstream under one release.

`Judge.judge` and then `Gate._clear` list the checks, in their order.
"""

import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from msgspec import Struct

from pratique.approvals.check import ApprovalCheck
from pratique.containment.protection import PathCheck
from pratique.core.descriptors import Key, Kind
from pratique.core.exchange import (
    Clearance,
    ClientContext,
    Credential,
    Host,
    Listener,
    Method,
    Offer,
    Result,
    UpstreamAuth,
    UpstreamError,
)
from pratique.core.refusals import Refusal, RefusalType, ScopeWanted
from pratique.core.steps import Pinned, Replay, Verdict, Wait
from pratique.gate.admission import Admission
from pratique.gate.auth import CallerAuth, UpstreamCredentials
from pratique.gate.known import KnownTools
from pratique.gate.ownership import CallTerms, OwnershipCheck, terms_of
from pratique.gate.pins import PinCheck
from pratique.gate.policy import PolicyCheck, enforce
from pratique.gate.recorder import Recorder
from pratique.gate.screen import Screen, Screening, screened_listener
from pratique.gate.sender import Sender
from pratique.gate.state import CallState
from pratique.gate.toolsets import ToolsetCheck
from pratique.gate.waiting import LOST_RACE, NEW_RELEASE
from pratique.idempotency.check import IdempotencyCheck
from pratique.store.reservations import Reservation


class Cleared(Struct, frozen=True):
    """An operation that every check has let through."""

    action: Clearance | Replay
    pinned: Pinned
    screen: Screen
    reservations: tuple[Reservation, ...] = ()


@dataclass(frozen=True)
class Judge:
    """The checks that use nothing up and ask nobody. A trial of a call runs these too."""

    pins: PinCheck
    ownership: OwnershipCheck
    toolsets: ToolsetCheck
    paths: PathCheck
    policy: PolicyCheck

    async def judge(self, call: CallState, auth: UpstreamAuth) -> tuple[Pinned, Verdict, CallTerms]:
        operation, found = call.operation, call.attempt
        await self.pins.require_origin(operation.caller)

        # Is the target approved, and does the request fit what was approved? From here on,
        # every step sees the arguments in the types that the schema asks for.
        found.pinned = pinned = await self.pins.require(auth, operation)
        call.operation = operation = self.pins.check_request(operation, pinned, found)
        tasks = await self.ownership.require(operation)

        # If it came through a tool set, is it in that set, and no graver than the host expects?
        self.toolsets.require(operation, pinned.target, tasks)

        # Does it leave pratique's own files alone, and which sensitive files would it change?
        hazards = await self.paths.check(operation, pinned.target)

        # Does policy allow it?
        found.verdict = verdict = await self.policy.decide(operation, pinned.target, hazards)
        call.decided = time.perf_counter()
        enforce(verdict)
        return pinned, verdict, terms_of(pinned, verdict, tasks)


@dataclass(frozen=True)
class Gate(Judge):
    """The steps of one upstream. `runtime/building.py` makes them for each release."""

    known: KnownTools
    admission: Admission
    idempotency: IdempotencyCheck
    approvals: ApprovalCheck
    credentials: UpstreamCredentials
    probe_plan: Callable[[Clearance, Pinned], Reservation | None]
    recorder: Recorder
    sender: Sender
    screening: Screening

    async def attempt(self, call: CallState, host: Host) -> Result | UpstreamError | Wait:
        """Check an operation, write its intent, send it, and screen the answer."""
        try:
            step = await self._clear(call, host)
        except Refusal as refusal:
            if refusal.type is not RefusalType.LOGIN_REQUIRED:
                raise
            return self.credentials.wait_for_sign_in(refusal, call.operation, host)
        if isinstance(step, Wait):
            call.attempt.step = step
            return step
        if self.admission.is_retired:  # The call was in a queue, or a check was slow.
            return NEW_RELEASE
        call.attempt.step = step.action
        if isinstance(step.action, Replay):
            return await step.screen.answer(step.action.answer)
        if not await self.recorder.intent(call, step.reservations):
            return LOST_RACE
        try:
            answer = await self.sender.send(call, step.action, step.pinned, step.screen)
        except ScopeWanted as asked:
            return await self.credentials.step_up(call, step.action.credential, asked, host)
        return await step.screen.finish(answer)

    async def _clear(self, call: CallState, host: Host) -> Cleared | Wait:
        auth = CallerAuth(self.credentials, call.operation.client, self.pins.revisions)
        pinned, verdict, terms = await self.judge(call, auth)
        operation, found = call.operation, call.attempt
        screen = Screen(self.screening, auth, host, terms, call)

        # Has it been sent before?
        claim = await self.idempotency.check(operation, pinned, call.deadline)
        if isinstance(claim, Wait):
            return claim
        if isinstance(claim, Replay):
            return Cleared(claim, pinned, screen)

        # Has a person denied it, and have the people agreed whom policy asks for?
        approval = await self.approvals.check(operation, pinned.target, pinned.price, verdict, host)
        if isinstance(approval, Wait):
            return approval
        found.approval = approval

        # As whom is it sent, and what does it take from the store?
        is_inbound = operation.method.inbound
        credential = Credential() if is_inbound else await auth.credential(pinned.target)
        clearance = Clearance(
            operation,
            auth,
            pinned.offer,
            pinned.descriptor,
            credential,
            call.deadline,
            call.span.sending() if call.span else call.trace,
        )
        budgets = self.admission.budget_holds(operation, pinned)
        reservations = claim, approval, *budgets, self.probe_plan(clearance, pinned)
        return Cleared(clearance, pinned, screen, tuple(filter(None, reservations)))

    async def offer(
        self, method: Method, client: ClientContext, kind: Kind | None, max_age: float
    ) -> Offer:
        """Return the approved part of one list, less what policy hides from this client."""
        offer = await self.pins.shown(await self._approach(client), kind, max_age)
        if offer.is_fresh:
            self.recorder.health[self.sender.name].answered()
        # Ordinary resources have no pins of their own, so their capability must be approved.
        self.pins.require_capability(offer, method.capability, optional=kind is not Kind.RESOURCE)
        return await self.policy.without_hidden(method, client, offer)

    async def recall(self, method: Method, client: ClientContext, keys: Collection[Key]) -> Offer:
        """Return those of these tools that a list would show, without contacting the upstream."""
        return await self.policy.without_hidden(
            method, client, await self.known.among(client, keys)
        )

    @asynccontextmanager
    async def listening(self, client: ClientContext, listener: Listener) -> AsyncIterator[None]:
        """Pass on an upstream's own events. One that may not be approached stays silent."""
        async with AsyncExitStack() as stack:
            self.pins.listeners.add(listener)
            stack.callback(self.pins.listeners.discard, listener)
            with suppress(Refusal):
                auth = await self._approach(client)
                screened = screened_listener(self.screening, auth, listener)
                stack.enter_context(self.sender.upstream.attending(auth, screened))
            yield

    async def _approach(self, client: ClientContext) -> CallerAuth:
        """Nothing is started or contacted for a revoked caller, or at an unapproved origin."""
        await self.pins.require_origin(client.caller)
        return CallerAuth(self.credentials, client, self.pins.revisions)
