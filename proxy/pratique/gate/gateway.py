"""The one way from a host's request to an upstream."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from pratique.core.caller import Caller
from pratique.core.descriptors import Descriptor, Key, Kind
from pratique.core.exchange import (
    Clearance,
    ClientContext,
    Host,
    Listener,
    Method,
    Offer,
    Operation,
    Outcome,
    OwnedId,
)
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.steps import Pinned, Wait
from pratique.gate.gate import Gate
from pratique.gate.questions import QuestionCheck
from pratique.gate.recorder import Recorder
from pratique.gate.state import Attempt
from pratique.gate.waiting import wait
from pratique.limits.throttles import Throttles
from pratique.store.reservations import Reservation
from pratique.workspace.release import Release


class Gates:
    """The gates of one release. `with` takes a lease, and they close after the last one."""

    def __init__(self, release: Release, by_name: Mapping[str, Gate]) -> None:
        self.release = release
        self.by_name = by_name
        self.replaced: asyncio.Future[Collection[str]] = asyncio.get_running_loop().create_future()
        """Once another release serves, it has the upstreams whose lists may differ there."""
        self.copies: set[Gates] = set()
        """The gates of this release that single hosts have. They are retired together."""
        self._leases = 0
        self._idle = asyncio.Event()

    def __enter__(self) -> "Gates":
        self._leases += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._leases -= 1
        if not self._leases:
            self._idle.set()

    def gate(self, name: str, protocol: str) -> Gate:
        upstream = self.release.settings.upstreams.get(name)
        if upstream is None or upstream.protocol != protocol:
            message = f"{name} has been removed from the configuration."
            raise Refusal(RefusalType.NOT_FOUND, message)
        if name not in self.by_name:  # A stdio host has only the gates of its tool set.
            raise Refusal(RefusalType.NOT_FOUND, f"{name} has been removed from the tool set.")
        return self.by_name[name]

    def retire(self, changed: Collection[str]) -> None:
        """Clear no more operations. Those that have been sent run on, unless they are streams."""
        self.replaced.set_result(changed)
        for gate in self.by_name.values():
            gate.admission.retire()
        for copy in self.copies:
            copy.retire(changed)

    async def drained(self) -> None:
        while self._leases:
            self._idle.clear()
            await self._idle.wait()


class Gateway:
    """Endpoints hold this and never a gate, so no release decides anything after its time."""

    def __init__(
        self, newest: Callable[[Caller | None], Gates], recorder: Recorder, throttles: Throttles
    ) -> None:
        """`newest` returns the gates that serve a caller now, or those of the stable release."""
        self._newest = newest
        self.recorder = recorder
        self.throttles = throttles
        self.questions = QuestionCheck(newest, recorder, throttles)

    async def run(self, upstream: str, operation: Operation, host: Host) -> Outcome:
        """Take an operation through the gate. However it ends, it leaves a refusal or a receipt."""
        caller, method = operation.caller, operation.method
        gates = self._newest(caller)
        call = self.recorder.begin(upstream, operation, gates.release)
        try:
            admission = gates.gate(upstream, method.protocol).admission
            limit = time.time() + admission.longest
            call.set_deadline((caller.expires_at or math.inf) if method.lasting else limit)
            await admission.charge(operation)
            while True:
                with self._newest(caller) as gates:
                    call.attempt = Attempt(gates.release)
                    gate = gates.gate(upstream, method.protocol)
                    async with gate.admission.admit(call):
                        step = await gate.attempt(call, host)
                if not isinstance(step, Wait):
                    break
                await wait(step, call, self.throttles)
            digest = await self.recorder.digest(call, step)
        except asyncio.CancelledError:
            await self.recorder.cancelled(call)
            raise
        except Exception as failure:
            return await self.recorder.refused(call, failure)
        await self.recorder.answered(call, step, digest)
        return step

    def probe_plan(
        self, upstream: str, release: Release, clearance: Clearance, pinned: Pinned
    ) -> Reservation | None:
        """Return what a probe of this call will need. Only `RecoveringGateway` runs probes."""
        return None

    async def offer(
        self,
        upstream: str,
        method: Method,
        client: ClientContext,
        kind: Kind | None,
        max_age: float = 0,
    ) -> Offer | Refusal:
        """Return what a client may see of one list. Only a refused list leaves a record."""
        with self._newest(client.caller) as gates:
            try:
                self.throttles.charge_list(client.caller, upstream)
                gate = gates.gate(upstream, method.protocol)
                async with asyncio.timeout(gate.admission.longest):
                    return await gate.offer(method, client, kind, max_age)
            except Exception as failure:
                call = self.recorder.begin(upstream, Operation(method, client), gates.release)
                return await self.recorder.refused(call, failure)

    async def recall(
        self, upstream: str, method: Method, client: ClientContext, keys: Collection[Key]
    ) -> Offer:
        """Return what a client may see of these tools. A refusal is raised, and not recorded."""
        with self._newest(client.caller) as gates:
            return await gates.gate(upstream, method.protocol).recall(method, client, keys)

    @asynccontextmanager
    async def listening(
        self, upstreams: Iterable[str], client: ClientContext, listener: Listener
    ) -> AsyncIterator[asyncio.Future[Collection[str]]]:
        """Let a host hear what belongs to no operation. The future ends with the release."""
        async with AsyncExitStack() as stack:
            gates = stack.enter_context(self._newest(client.caller))
            for name in gates.by_name.keys() & upstreams:
                await stack.enter_async_context(gates.by_name[name].listening(client, listener))
            yield gates.replaced

    def release(self, caller: Caller | None = None) -> Release:
        """Return the release that serves a caller now, or else the stable one."""
        return self._newest(caller).release

    async def approved(self, upstream: str, caller: Caller | None) -> Mapping[Key, Descriptor]:
        """Return the newest approved form of each descriptor, without asking the upstream."""
        gate = self._newest(caller).by_name.get(upstream)
        return await gate.pins.approved() if gate else {}

    async def owns(self, upstream: str, caller: Caller, owned: OwnedId) -> bool:
        gate = self._newest(caller).by_name.get(upstream)
        return gate is not None and await gate.ownership.terms(caller, owned) is not None

    def announce(self, upstream: str, caller: Caller, kind: Kind) -> None:
        """Tell the hosts that listen to an upstream that one of its lists has changed."""
        if gate := self._newest(caller).by_name.get(upstream):
            gate.pins.announce(kind)

    def end_session(self, caller: Caller, session: str) -> None:
        for gate in self._newest(caller).by_name.values():
            gate.sender.upstream.leave(session)
