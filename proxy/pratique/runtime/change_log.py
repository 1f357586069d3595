"""Records what changed whenever a server loads another release, however the edit was made."""

import asyncio
from contextlib import suppress

from pratique.runtime.differences import differences
from pratique.runtime.services import Services
from pratique.store.reservations import LostRace
from pratique.store.transactions import Transaction
from pratique.workspace.bundle import pack
from pratique.workspace.load import release_in
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.release import Release

MAX_CHANGES = 500

_LAST = "last release", "bundle"
"""The bundle that was loaded last is kept encrypted among the payloads, under this name."""


async def record_load(services: Services, release: Release) -> None:
    """Write an act, unless this release was the last that any server of the workspace loaded."""
    payloads = services.payloads
    last = await services.store.read(lambda tx: payloads.read(tx, *_LAST))
    bundle = await asyncio.to_thread(pack, release.written, release.policies, release.registry)
    if last == bundle:
        return
    previous, changes = await asyncio.to_thread(_since, last, release)

    def remember(tx: Transaction) -> None:
        if payloads.read(tx, *_LAST) == bundle:
            raise LostRace  # Another replica has just recorded it.
        payloads.replace(tx, *_LAST, bundle)

    act = {"act": "load-release", "by": "pratique", "release": release.digest}
    more = [f"There are {len(changes) - MAX_CHANGES} more changes."] * (len(changes) > MAX_CHANGES)
    fields = {**act, "replaces": previous, "changes": changes[:MAX_CHANGES] + more}
    with suppress(LostRace):
        await services.ledger.act(fields, remember)


def _since(last: bytes | None, release: Release) -> tuple[str | None, list[str]]:
    with suppress(BrokenWorkspace):
        if last:
            old = release_in(last)
            return old.digest, list(differences(old, release, for_record=True))
    return None, ["No earlier release is known."]
