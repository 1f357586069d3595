"""Publishing. Every server first builds what is offered. Then all switch at one moment, or none does."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pratique.evidence.records import Along
from pratique.keys import dsse
from pratique.manage.acts import local_person
from pratique.manage.mistake import Mistake
from pratique.manage.releases.standing import in_effect, trusted_keys
from pratique.manage.servers import Server, live_servers
from pratique.releases import publications
from pratique.releases.publications import PUBLICATION, Canary, Publication, Signed, refused
from pratique.runtime.services import Services
from pratique.store.statements import timestamp

LEAD = 1.5
"""Seconds from the decision to the switch, in which every server looks several times."""
PATIENCE = 60
"""Longer than the lease of a server that was killed."""
MAX_EARLIER = 50


@dataclass(frozen=True)
class Publisher:
    services: Services
    key: Ed25519PrivateKey
    force: bool = False
    """Don't wait for servers to be ready."""

    async def publish(self, signed: Signed) -> Publication:
        after, current = await self._current()
        digest = signed.verified(trusted_keys(self.services)).digest
        earlier = current.earlier if current else ()
        if current and current.stable != digest:
            earlier = (current.stable, *earlier)[:MAX_EARLIER]
        return await self._issue("publish", after, digest, earlier, None, [signed])

    async def canary(self, signed: Signed, terms: Canary) -> Publication:
        after, current = await self._current()
        digest = signed.verified(trusted_keys(self.services)).digest
        if current is None or current.stable == digest:
            raise Mistake("A canary runs beside another release that is published. Run: pratique release publish")
        canary = msgspec.structs.replace(terms, release=digest)
        return await self._issue("canary", after, current.stable, current.earlier, canary, [signed])

    async def rollback(self) -> Publication:
        """A canary is taken back first, and so is one that was halted, in case both happen at the same moment."""
        after, current = await self._current()
        if current is None or not (current.canary or current.earlier):
            raise Mistake("There is no earlier release to return to.")
        stable, *earlier = (current.stable, *current.earlier) if current.canary else current.earlier
        (await self.services.publications.signed(stable)).verified(trusted_keys(self.services))
        return await self._issue("rollback", after, stable, earlier, None, [])

    async def _current(self) -> tuple[int, Publication | None]:
        if (name := dsse.public_name(self.key)) not in trusted_keys(self.services):
            raise Mistake(f"Servers would refuse this key. Add it to releases.trusted_keys in pratique.yaml: {name}")
        after, current = await self.services.publications.last_sequence(), await in_effect(self.services)
        return after, current[1] if current else None

    async def _issue(
        self, act: str, after: int, stable: str, earlier: Sequence[str], canary: Canary | None, bundles: list[Signed]
    ) -> Publication:
        services, sequence = self.services, after + 1
        publication = Publication(1, sequence, stable, tuple(earlier), canary, local_person(), timestamp())
        envelope = dsse.sign(self.key, PUBLICATION, msgspec.json.encode(publication))
        fields = {"by": local_person(), "publication": sequence, "release": canary.release if canary else stable}
        offer: list[Along] = [*(each.put for each in bundles), partial(publications.offer, sequence, envelope)]
        await services.ledger.act({"act": f"offer-{act}", **fields}, *offer)
        try:
            servers = await self._ready(sequence)
        except BaseException:
            await services.store.write(partial(publications.settle, sequence, None), sync=True)
            raise
        settle = partial(publications.settle, sequence, LEAD if servers else 0)
        await services.ledger.act({"act": act, **fields}, settle)
        await asyncio.sleep(LEAD if servers else 0)
        return publication

    async def _ready(self, sequence: int) -> list[Server]:
        give_up_at = time.monotonic() + PATIENCE
        while True:
            servers = [server for server in await live_servers(self.services) if server.sequence is not None]
            late = [server for server in servers if server.ready != sequence and not self.force]
            if not late:
                return servers
            for server in late:
                if server.refusing == sequence or time.monotonic() > give_up_at:
                    why = f"refuses it:\n{server.problem}" if server.refusing == sequence else "does not answer"
                    raise refused(
                        f"publication {sequence}", f"was abandoned, and nothing changed. Process {server.pid} {why}"
                    )
            await asyncio.sleep(0.1)
