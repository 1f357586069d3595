"""Gives one host of the background proxy gates of its own, under whichever release serves.

Its children, connections and credentials depend on its folder and its variables, so it shares none
of them. It shares the store, OPA and the limits.
"""

import asyncio

from pratique.core.caller import LOCAL_CALLER, Caller
from pratique.core.tasks import TaskSet
from pratique.gate.gateway import Gates
from pratique.runtime.building import LoadedRelease, StdioHost
from pratique.runtime.runtime import Runtime


class HostGates:
    def __init__(self, runtime: Runtime, host: StdioHost) -> None:
        self._runtime = runtime
        self._own: dict[LoadedRelease, LoadedRelease] = {}
        """The host's copy of each release that it has used."""
        self._retiring = TaskSet()
        self.gateway = runtime.gateway.for_host(self._newest, host.folder)
        self._builder = runtime.builder.for_host(host, self.gateway, self._serving)
        self.gateway.probes.begin_sweeping()

    async def close(self) -> None:
        await self.gateway.probes.close()
        await self._retiring.close()
        for common in list(self._own):
            self._discard(common)
        await self._builder.shared.close()

    def _newest(self, caller: Caller | None) -> Gates:
        common = self._runtime.loaded(caller)
        if common not in self._own:
            own = self._own[common] = self._builder.assemble(common.release, common.policy)
            common.gates.copies.add(own.gates)
            self._retiring.start(self._retire(common, own.gates))
        return self._own[common].gates

    def _serving(self) -> list[Gates]:
        return [own.gates for own in self._own.values() if not own.gates.replaced.done()]

    async def _retire(self, common: LoadedRelease, gates: Gates) -> None:
        await asyncio.shield(gates.replaced)
        self._newest(LOCAL_CALLER)  # The next release takes over the children that are unchanged.
        await gates.drained()
        self._discard(common)

    def _discard(self, common: LoadedRelease) -> None:
        own = self._own.pop(common)
        common.gates.copies.discard(own.gates)
        own.uses.close()
