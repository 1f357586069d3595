"""New keys for a running fleet. Every server must accept a key before any uses it."""

import asyncio
import time

import msgspec
from msgspec.structs import replace

from pratique.evidence.writers import live_writers
from pratique.keys.keyring import ROTATED, KeyFile, new_keys
from pratique.manage.acts import local_person
from pratique.runtime.services import Services
from pratique.workspace.files import replace_file

PATIENCE = 5.0


async def rotate(services: Services) -> bool:
    """False while some server has an older copy of the file. The new keys then stay staged, until this is run again."""
    if not services.keyring.file.staged:
        file, new = services.keyring.file, new_keys()
        added = {use: getattr(file, use) | new[use] for use in ROTATED}
        await _write(
            services, "stage-keys", replace(file, **added, staged=tuple(name for each in new.values() for name in each))
        )
    if not await _is_everywhere(services):
        return False
    await _write(services, "rotate-keys", replace(services.keyring.file, staged=()))
    return True


async def retire(services: Services) -> bool:
    """Older signing keys are no longer believed. Older sealing keys stay, because stored data needs them."""
    file = services.keyring.file
    if file.staged or not await _is_everywhere(services):
        return False
    await services.ledger.act({"act": "retire-keys", "by": local_person()})
    await services.ledger.announce({})  # This signs a checkpoint with the current key, in place of any with an older.
    kept = {use: {file.current(use): getattr(file, use)[file.current(use)]} for use in ROTATED if use != "seal"}
    await _write(services, None, replace(file, **kept))
    return True


async def _write(services: Services, act: str | None, file: KeyFile) -> None:
    if act:
        await services.ledger.act({"act": act, "by": local_person()})
    replace_file(services.workspace, str(services.keyring.path.absolute()), msgspec.json.encode(file).decode())
    services.keyring.refresh()


async def _is_everywhere(services: Services) -> bool:
    own, give_up_at = services.keyring.revision, time.monotonic() + PATIENCE
    while any(writer.status.get("keys", own) != own for writer in await live_writers(services.store)):
        if time.monotonic() > give_up_at:
            return False
        await asyncio.sleep(0.1)
    return True
