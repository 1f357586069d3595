"""Publishes a release in two phases.

Every server first builds the release that is offered. Then all of them switch at the same moment,
or none does.
"""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pratique.core.errors import UsageError
from pratique.keys import dsse
from pratique.manage.access.acts import local_person
from pratique.manage.diagnose.servers import RunningServer, live_servers
from pratique.manage.releases.published import find_signed, in_effect, trusted_keys
from pratique.releases import publications
from pratique.releases.publications import PUBLICATION, Canary, Publication, Signed
from pratique.runtime.services import Services
from pratique.store.releases import last_sequence
from pratique.store.statements import timestamp
from pratique.store.transactions import TxHook
from pratique.workspace.problems import BrokenWorkspace

SWITCH_DELAY = 1.5
"""The seconds between the decision and the switch. Each server polls several times in them."""
TIMEOUT = 60
"""The seconds to wait for servers to be ready. It outlasts the lease of a killed server."""
MAX_EARLIER = 50


@dataclass(frozen=True)
class Publisher:
    """Signs publications with one key, and has the fleet switch to them."""

    services: Services
    key: Ed25519PrivateKey
    force: bool = False
    """Whether to switch without waiting for the servers to be ready."""
    seen: int | None = None
    """The number of the publication that the person saw in effect.

    If another is in effect by now, nothing is published.
    """

    async def publish(self, release: str) -> Publication:
        signed = await find_signed(self.services, release)
        after, current = await self._current()
        digest = signed.verified(trusted_keys(self.services)).digest
        earlier = current.earlier if current else ()
        if current and current.stable != digest:
            earlier = (current.stable, *earlier)[:MAX_EARLIER]
        return await self._issue("publish", after, digest, earlier, None, [signed])

    async def canary(self, release: str, terms: Canary) -> Publication:
        signed = await find_signed(self.services, release)
        after, current = await self._current()
        digest = signed.verified(trusted_keys(self.services)).digest
        if current is None or current.stable == digest:
            raise UsageError(
                "A canary runs beside another release that is published. "
                "Run: pratique release publish"
            )
        canary = msgspec.structs.replace(terms, release=digest)
        return await self._issue("canary", after, current.stable, current.earlier, canary, [signed])

    async def rollback(self) -> Publication:
        """End the canary if there is one, or else return to the previous release.

        A halted canary counts too, so that a rollback that coincides with the halt does not go back
        a further release.
        """
        after, current = await self._current()
        if current is None or not (current.canary or current.earlier):
            raise UsageError("There is no earlier release to return to.")
        stable, *earlier = (current.stable, *current.earlier) if current.canary else current.earlier
        (await self.services.publications.signed(stable)).verified(trusted_keys(self.services))
        return await self._issue("rollback", after, stable, earlier, None, [])

    async def _current(self) -> tuple[int, Publication | None]:
        """Return the highest publication number so far, and the publication in effect."""
        if (name := dsse.public_name(self.key)) not in trusted_keys(self.services):
            raise UsageError(
                "Servers would refuse this key. "
                f"Add it to releases.trusted_keys in pratique.yaml: {name}"
            )
        after = await self.services.store.read(last_sequence)
        current = await in_effect(self.services)
        now = current[1].sequence if current else 0
        if self.seen not in (None, now):
            raise UsageError(
                f"Publication {now} is in effect, not {self.seen}. "
                "Look again: pratique release status"
            )
        return after, current[1] if current else None

    async def _issue(
        self,
        act: str,
        after: int,
        stable: str,
        earlier: Sequence[str],
        canary: Canary | None,
        bundles: list[Signed],
    ) -> Publication:
        """Offer a publication, wait for the servers, and put it into effect or abandon it."""
        services, sequence = self.services, after + 1
        publication = Publication(
            1, sequence, stable, tuple(earlier), canary, local_person(), timestamp()
        )
        envelope = dsse.sign(self.key, PUBLICATION, msgspec.json.encode(publication))
        fields = {
            "by": local_person(),
            "publication": sequence,
            "release": canary.release if canary else stable,
        }
        offer: list[TxHook] = [
            *(each.put for each in bundles),
            partial(publications.offer, sequence, envelope),
        ]
        await services.ledger.act({"act": f"offer-{act}", **fields}, *offer)
        try:
            servers = await self._ready(sequence)
        except BaseException:
            await services.store.write(partial(publications.settle, sequence, None), sync=True)
            raise
        settle = partial(publications.settle, sequence, SWITCH_DELAY if servers else 0)
        await services.ledger.act({"act": act, **fields}, settle)
        await asyncio.sleep(SWITCH_DELAY if servers else 0)
        return publication

    async def _ready(self, sequence: int) -> list[RunningServer]:
        """Wait until every server has built the publication, and return the servers."""
        deadline = time.monotonic() + TIMEOUT
        while True:
            servers = [
                server
                for server in await live_servers(self.services)
                if server.sequence is not None
            ]
            late = [server for server in servers if server.ready != sequence and not self.force]
            if not late:
                return servers
            for server in late:
                if server.refusing == sequence or time.monotonic() > deadline:
                    why = (
                        f"refuses it:\n{server.problem}"
                        if server.refusing == sequence
                        else "does not answer"
                    )
                    raise BrokenWorkspace.at(
                        f"publication {sequence}",
                        f"was abandoned, and nothing changed. Process {server.pid} {why}",
                    )
            await asyncio.sleep(0.1)
