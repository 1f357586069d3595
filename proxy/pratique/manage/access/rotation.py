"""Rotates the keys of a running fleet. Every server must accept a key before any server uses it."""

import asyncio
import time
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from pratique.core.errors import UsageError
from pratique.keys.keyring import ROTATED, KeyFile, new_keys
from pratique.manage.access.acts import local_person
from pratique.manage.releases.published import enforced
from pratique.runtime.services import Services
from pratique.store.resealing import Resealing
from pratique.store.writers import live_writers
from pratique.workspace.files import replace_file
from pratique.workspace.problems import BrokenWorkspace

TIMEOUT = 5.0


async def rotate(services: Services) -> bool:
    """Create new keys, and start to use them once every server has them.

    Return False while some server has an older copy of the key file. The new keys then stay staged
    until this is run again.
    """
    if not services.keyring.file.staged:
        file, new = services.keyring.file, new_keys()
        added = {use: getattr(file, use) | new[use] for use in ROTATED}
        await _write(
            services,
            "stage-keys",
            replace(file, **added, staged=tuple(name for each in new.values() for name in each)),
        )
    if not await _all_servers_have_keys(services):
        return False
    await _write(services, "rotate-keys", replace(services.keyring.file, staged=()))
    # Broken files don't stop a rotation. Whatever is left is sealed again by `retire`.
    with suppress(BrokenWorkspace):
        await _reseal(services)
    return True


async def retire(services: Services, *, sealing: bool = False) -> bool:
    """Remove the older signing keys, and with `sealing` the older sealing keys too.

    Return False, and remove nothing, if a rotation is unfinished.
    """
    file = services.keyring.file
    if file.staged or not await _all_servers_have_keys(services):
        return False
    # Until the last server took up the rotation, it went on sealing with the older key.
    if sealing and (await _reseal(services)).busy:
        raise UsageError(
            "A sign-in to an upstream is being renewed. Nothing was retired. Try again in a minute."
        )
    await services.ledger.act({"act": "retire-keys", "by": local_person(), "sealing": sealing})
    # This signs a checkpoint with the current key, to replace any that an older key signed.
    await services.ledger.announce({})
    kept = {
        use: {file.current(use): getattr(file, use)[file.current(use)]}
        for use in ROTATED
        if sealing or use != "seal"
    }
    await _write(services, None, replace(file, **kept))
    return True


async def _reseal(services: Services) -> Resealing:
    """Encrypt the stored data again with the current sealing key."""
    upstreams = (await enforced(services)).settings.upstreams
    urls = {name: each.url for name, each in upstreams.items() if each.url}
    resealing = Resealing(services.keyring, services.keyring.file.current("seal"), urls)
    await resealing.run(services.store)
    return resealing


async def _write(services: Services, act: str | None, file: KeyFile) -> None:
    if act:
        await services.ledger.act({"act": act, "by": local_person()})
    replace_file(
        services.workspace,
        str(services.keyring.path.absolute()),
        msgspec.json.encode(file).decode(),
    )
    services.keyring.refresh()


async def _all_servers_have_keys(services: Services) -> bool:
    """Wait briefly for every server to load the current key file, and return whether all did."""
    own, deadline = services.keyring.revision, time.monotonic() + TIMEOUT
    while any(
        writer.status.get("keys", own) != own
        for writer in await live_writers(services.store, services.proofs)
    ):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.1)
    return True
