"""`pratique import`: each server of a host's file becomes an upstream, once."""

import asyncio
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

from pratique.core import strictjson
from pratique.core.digests import value_digest
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.credentials.service import challenge_of
from pratique.manage.adding import NewUpstream, add
from pratique.manage.hosts.hostfile import HostFile, Place
from pratique.manage.hosts.journal import Import, Journal, journal_of
from pratique.manage.hosts.known import HOSTS
from pratique.manage.hosts.translation import SECRETS, Translation
from pratique.manage.mistake import Mistake
from pratique.net.http import Unreachable
from pratique.runtime import packages
from pratique.runtime.services import Services
from pratique.runtime.survey import outside_requests
from pratique.workspace.access import OAuthCredential
from pratique.workspace.files import write_private
from pratique.workspace.load import load_settings
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import REFERENCE
from pratique.workspace.settings import Settings, Upstream


@dataclass(frozen=True)
class Imported:
    file: str
    server: str
    """Its name in the host's file. It is empty where the file as a whole failed."""
    state: Literal["added", "known", "skipped", "failed"]
    upstream: str | None = None
    notes: Sequence[str] = ()


def found_files(project: Path) -> list[Path]:
    return list(dict.fromkeys(path for host in HOSTS.values() for path in host.files(project) if path.is_file()))


def is_ours(entry: Object, settings: Settings) -> bool:
    """Whether it leads to a pratique already."""
    words = entry["args"] if isinstance(entry.get("args"), list) else []
    urls = (str(entry.get(key)) for key in ("url", "httpUrl", "serverUrl"))
    is_launched = "stdio" in words and "--workspace" in words
    return is_launched or any(url.startswith(f"{settings.public_url}/mcp") for url in urls)


async def import_files(services: Services, paths: Sequence[Path]) -> list[Imported]:
    """A file or an entry that can't be read does not stop the others."""
    load_settings(services.workspace)
    results = []
    with journal_of(services.workspace) as journal:
        for path in paths:
            try:
                file = HostFile.read(path)
            except BrokenWorkspace as broken:
                results.append(Imported(str(path), "", "failed", notes=[str(broken)]))
                continue
            for place, entry in file.entries.items():
                try:
                    results.append(await _import(services, journal, file, place, entry))
                except (Mistake, BrokenWorkspace, Refusal) as failure:
                    results.append(Imported(str(path), place[-1], "failed", notes=[str(failure)]))
    return results


async def _import(services: Services, journal: Journal, file: HostFile, place: Place, entry: Any) -> Imported:
    settings, result = load_settings(services.workspace), Imported(str(file.path), place[-1], "skipped")
    if not isinstance(entry, dict):
        raise Mistake("it is not an object")
    known = [each for each in journal.imports if each.upstream in settings.upstreams]
    earlier = next((each for each in known if (each.file, each.place) == (result.file, place)), None)
    if is_ours(entry, settings) or (
        earlier and any(place in each.places for each in journal.rewrites if each.file == result.file)
    ):
        return replace(result, notes=["It goes through pratique already."])
    if entry.get("disabled") is True or entry.get("enabled") is False:
        return replace(result, notes=["It is disabled."])

    translation = Translation(file.host, file.project(place))
    new = translation.upstream(entry)
    fingerprint = value_digest([place[-1], asdict(new), translation.secrets])
    if earlier:
        changed = [f"It has changed since it was imported. Edit {earlier.upstream} in pratique.yaml to match."]
        return replace(
            result, state="known", upstream=earlier.upstream, notes=changed * (earlier.fingerprint != fingerprint)
        )
    if twin := next((each.upstream for each in known if each.fingerprint == fingerprint), None):
        result = replace(result, state="known", upstream=twin)
    else:
        name = _free_name(place[-1], file.host.name, settings)
        notes = await _add(services, name, new, translation, file.project(place) or file.path.parent)
        result = replace(result, state="added", upstream=name, notes=notes)
    others = [each for each in journal.imports if (each.file, each.place) != (result.file, place)]
    journal.imports = [*others, Import(file.host.name, result.file, place, result.upstream or "", fingerprint)]
    journal.save(services.workspace)
    return result


async def _add(services: Services, name: str, new: NewUpstream, translation: Translation, here: Path) -> list[str]:
    folder, notes = f".pratique/secrets/{name}", list(translation.notes)
    new = NewUpstream(**strictjson.map_strings(asdict(new), lambda text: text.replace(SECRETS, folder)))
    if new.url and new.oauth is None and not new.headers and await _wants_sign_in(services, new.url):
        new = replace(new, oauth={})
    if new.oauth and "client_secret" in new.oauth:
        new = replace(new, oauth={**new.oauth, "issuer": await _issuer_of(services, name, new.url or "")})
    if new.oauth is not None:
        notes.append(f"It wants you to sign in: pratique login {name}")
    for secret, value in translation.secrets.items():
        path = services.workspace.root / folder / secret
        if value or not path.exists():
            await asyncio.to_thread(write_private, path, value)
        notes.append(
            f"A secret is now in {folder}/{secret}." if value else f"The host asks for {secret}. Put it in {path}"
        )
    added = await add(services, name, new, here=here, waits=False)
    if (package := packages.find(added.origin.get("command", ()))) and package != packages.find(new.command):
        notes.append(f"It is pinned to {package.spelt}.")
    return [*notes, *added.warnings]


async def _issuer_of(services: Services, name: str, url: str) -> str:
    """A client's secret is bound to the issuer that the upstream names today."""
    async with outside_requests(services, load_settings(services.workspace)) as outside:
        service = await outside.oauth.service(name, Upstream(url=url, credential=OAuthCredential(type="oauth")))
    return str(service.metadata["issuer"])


async def _wants_sign_in(services: Services, url: str) -> bool:
    """A host signs in when a server asks it to, and writes nothing of that in its file."""
    with suppress(Unreachable):
        return not REFERENCE.search(url) and await challenge_of(url, services.http) is not None
    return False


def _free_name(server: str, host: str, settings: Settings) -> str:
    plain = unicodedata.normalize("NFKD", server).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", plain).strip("-_.")[:40] or "server"
    taken = {each.lower() for each in settings.upstreams}
    names = (name if n == 0 else f"{name}-{host}" if n == 1 else f"{name}-{host}-{n}" for n in count())
    return next(each for each in names if each.lower() not in taken)
