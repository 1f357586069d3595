"""The gate of one upstream under one release. `run` is the only way to `Back.send`."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

from pratique.core.descriptors import Descriptor, Key, Kind, Survey
from pratique.core.exchange import (
    Clearance,
    Held,
    Host,
    Listener,
    Method,
    Offer,
    Operation,
    Outcome,
    Outdated,
    Result,
    UpstreamError,
    Viewer,
)
from pratique.core.refusals import Refusal, RefusalType
from pratique.gate.authorize import PolicyStep, enforce
from pratique.gate.holdings import OwnershipStep
from pratique.gate.parts import Parts, Visit
from pratique.gate.pins import PinStep
from pratique.gate.record import Record
from pratique.gate.screen import Screen, Steps
from pratique.gate.shift import Shift
from pratique.registry.schemas import check_arguments

ATTEMPTS = 3
"""At sending a request that the upstream has not acted on."""


class Gate:
    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.shift = Shift()
        self._listeners: set[Listener] = set()
        self._pins = PinStep(parts, self.announce)
        self._policy = PolicyStep(parts)
        self._holdings = OwnershipStep(parts)
        self._steps = Steps(parts, self._pins, self._policy, self._holdings)

    async def run(self, operation: Operation, host: Host) -> Outcome:
        """However the operation ends, it leaves one refusal or one receipt."""
        record = Record(self.parts, operation)
        lasting = operation.method.lasting
        deadline = (operation.caller.expires_at or math.inf) if lasting else time.time() + self.parts.upstream.deadline
        try:
            async with self.shift.working(deadline, lasting):
                answer = await self._pass(operation, host, record, deadline)
        except asyncio.CancelledError:
            await record.cancel()
            raise
        except Exception as failure:
            return await record.refuse(failure)
        await record.answer(answer.body, error=isinstance(answer, UpstreamError), reconnected=answer.state_lost)
        return answer

    async def _pass(self, operation: Operation, host: Host, record: Record, deadline: float) -> Result | UpstreamError:
        visit = await self._pins.visit(operation.viewer)
        offer, descriptor = await self._pins.require(visit, operation)
        record.target = target = self._pins.target(operation, descriptor)
        if descriptor and operation.verify:
            operation.verify(descriptor)
        if descriptor and operation.method.invokes:
            check_arguments(descriptor, operation.arguments)
        await self._holdings.require(operation)
        decision = await self._policy.decide(operation, target)
        record.decided(decision)
        enforce(decision)
        credential = await visit.credential()

        clearance = Clearance(operation, visit, offer, descriptor, credential, deadline)
        record.cleared(clearance)
        await record.intent()
        screen = Screen(self._steps, visit, host, descriptor)
        answer = await self._send(clearance, visit, screen, record)
        return await self._holdings.settle(operation, target, decision, await screen.answer(answer))

    async def _send(self, clearance: Clearance, visit: Visit, host: Host, record: Record) -> Result | UpstreamError:
        """If the connection or the list has changed since the pin was checked, the same form must still be offered."""
        for _ in range(ATTEMPTS):
            record.sent = True
            try:
                answer = await self.parts.back.send(clearance, host)
            except Outdated:
                record.sent = False
            else:
                record.answered = True
                return answer
            offer, descriptor = await self._pins.require(visit, clearance.operation)
            if descriptor != clearance.descriptor:
                break
            clearance = replace(clearance, offer=offer, rechecked=True)
            record.cleared(clearance)
        message = f"{self.parts.name} changed while the request was being checked, and has not acted on it. Try again."
        raise Refusal(RefusalType.UPSTREAM_UNAVAILABLE, message, retry_after=1)

    async def offer(self, method: Method, viewer: Viewer, kind: Kind | None, max_age: float = 0) -> Offer | Refusal:
        """What this viewer may see of one list, or of the introduction. A list leaves evidence only when refused."""
        try:
            async with self.shift.working(time.time() + self.parts.upstream.deadline):
                offer = await self._pins.offer(await self._pins.visit(viewer), kind, max_age)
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
        return await self._holdings.owns(viewer.caller, held)

    async def inspect(self, survey: Survey) -> None:
        """For a survey that the back made by itself, on news of a change."""
        await self._pins.inspect(survey)

    def announce(self, kind: Kind) -> None:
        """Tell every host that listens that a list has changed."""
        for listener in self._listeners:
            listener.changed(kind)


class _ScreenedListener(Screen):
    def __init__(self, steps: Steps, visit: Visit, listener: Listener) -> None:
        super().__init__(steps, visit, listener)
        self._listener = listener

    def changed(self, kind: Kind) -> None:
        self._listener.changed(kind)
