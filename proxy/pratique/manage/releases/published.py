"""Reads what is published now, and finds a release by the name that a person types."""

from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import msgspec

from pratique.core.descriptors import Pins
from pratique.core.errors import UsageError
from pratique.core.strictjson import Object
from pratique.manage.diagnose.servers import live_servers
from pratique.releases.publications import Publication, PublicationRow, Signed
from pratique.releases.tallies import Tally
from pratique.runtime.services import Services
from pratique.store.releases import bundle_digests, total_tally
from pratique.workspace.bundle import unpack
from pratique.workspace.folder import Workspace
from pratique.workspace.load import load_release, load_settings, release_in
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.release import Release

FOLDER = ".pratique/releases"
ENVELOPE = ".dsse.json"


def trusted_keys(services: Services) -> tuple[str, ...]:
    return load_settings(services.workspace).releases.trusted_keys


async def in_effect(
    services: Services, trusted: tuple[str, ...] | None = None
) -> tuple[PublicationRow, Publication] | None:
    """Return the newest publication that verifies. Servers also ignore later ones that don't."""
    trusted = trusted_keys(services) if trusted is None else trusted
    for entry in await services.publications.newest(100, "effective") if trusted else ():
        with suppress(BrokenWorkspace):
            return entry, entry.verified(trusted)
    return None


async def enforced(services: Services) -> Release:
    """Return the published release, or the one in the files if nothing is published."""
    if current := await in_effect(services):
        signed = await services.publications.signed(current[1].stable)
        return signed.verified(trusted_keys(services), may_have_expired=True)
    return load_release(services.workspace)


async def published_pins(services: Services, name: str) -> list[Pins]:
    """Return an upstream's pins in each release that was ever published."""
    found = []
    for digest in await services.store.read(bundle_digests):
        with suppress(BrokenWorkspace):
            found.append(
                unpack((await services.publications.signed(digest)).bundle)[2].get(name, {})
            )
    return found


async def find_signed(services: Services, word: str) -> Signed:
    """Find a signed bundle by its path, or by the start of its digest.

    Bundles that were created in this workspace come before those in the store.
    """
    if word.endswith(".json"):
        return _read(Path(word))
    start = word.removeprefix("sha256:")
    made = {
        f"sha256:{path.stem}": path
        for path in (services.workspace.root / FOLDER).glob("*.json")
        if not path.name.endswith(ENVELOPE)
    }
    matching = {
        digest
        for digest in (*made, *await services.store.read(bundle_digests))
        if digest[7:].startswith(start)
    }
    if len(start) < 8 or len(matching) != 1:
        raise UsageError(
            f'"{word}" names no single release. '
            "Give 8 or more digits of its digest, or its bundle's path."
        )
    [digest] = matching
    return _read(made[digest]) if digest in made else await services.publications.signed(digest)


async def find_release(services: Services, word: str) -> Release:
    """Return the release named by `files`, `published`, a digest, or a bundle's or folder's path.

    Its signature is not checked, so use it only for reading.
    """
    if word == "published" and await in_effect(services) is None:
        raise UsageError("Nothing is published yet. Name a release by its digest.")
    if word in ("files", "published"):
        return load_release(services.workspace) if word == "files" else await enforced(services)
    if (other := Workspace(Path.cwd() / word)).settings_file.exists():
        return load_release(other)
    return release_in((await find_signed(services, word)).bundle)


async def release_status(services: Services, trusted: tuple[str, ...] | None = None) -> Object:
    """Return the current publication, its history, the canary's counts and the servers as JSON.

    A server gives the keys that it has `trusted`, since its files may be broken by now.
    """
    trusted = trusted_keys(services) if trusted is None else trusted
    current, servers = await in_effect(services, trusted), await live_servers(services)
    found: Object = {"publication": None, "statement": None, "tally": None, "history": []}
    for entry in await services.publications.newest(20, "offered", "effective", "abandoned"):
        row: Object = {"sequence": entry.sequence, "state": "unverified", "halted": entry.halted}
        with suppress(BrokenWorkspace):
            row |= {**msgspec.to_builtins(entry.verified(trusted)), "state": entry.state}
        row["servers"] = sum(server.sequence == entry.sequence for server in servers)
        found["history"].append(row)
    if current:
        entry, publication = current
        found["publication"] = {**msgspec.to_builtins(publication), "halted": entry.halted}
        found["statement"] = (await services.publications.signed(publication.stable)).predicate(
            trusted
        )
        if publication.canary:
            counts = await services.store.read(partial(total_tally, entry.sequence))
            found["tally"] = Tally(counts).to_json()
    return {**found, "servers": [asdict(server) for server in servers]}


def _read(path: Path) -> Signed:
    return Signed(path.read_bytes(), path.with_suffix(ENVELOPE).read_text(errors="replace"))
