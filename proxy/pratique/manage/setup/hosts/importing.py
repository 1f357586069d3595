"""Adds each server in a host's file as an upstream.

A server that was imported before is skipped.
"""

import asyncio
import os
import re
import shlex
import time
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Literal

from pratique.core import strictjson
from pratique.core.digests import value_digest
from pratique.core.errors import UsageError
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.credentials.secrecy import names_a_secret
from pratique.credentials.service import challenge_of
from pratique.manage.setup.add import NewUpstream, add_upstream
from pratique.manage.setup.hosts.disabled import awaits_acceptance, is_disabled
from pratique.manage.setup.hosts.hostfile import UNKNOWN_SHAPE, HostFile, Place
from pratique.manage.setup.hosts.known import HOSTS
from pratique.manage.setup.hosts.routes import relay_words, upstream_behind
from pratique.manage.setup.hosts.translation import Translation, with_secrets
from pratique.manage.setup.remove import remove_upstream
from pratique.manage.setup.secret_storage import FOLDER, save_imported
from pratique.net.http import Unreachable
from pratique.runtime import launchers
from pratique.runtime.packages import Launch
from pratique.runtime.services import Services
from pratique.runtime.survey import outbound_clients
from pratique.workspace.access import OAuthSettings
from pratique.workspace.journal import Import, Journal, journal_of
from pratique.workspace.load import load_settings
from pratique.workspace.pinfile import read_pins
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import REFERENCE
from pratique.workspace.settings import Settings, UpstreamSettings

GUARDED = "It goes through pratique already."

_HARMLESS_KEYS = {"$schema", "inputs"}
_WITHHELD = re.compile(
    r"SSH_AUTH_SOCK|DOCKER_(HOST|CONTEXT|CONFIG)|KUBECONFIG|AWS_(PROFILE|(DEFAULT_)?REGION)"
    r"|GOOGLE_APPLICATION_CREDENTIALS|CLOUDSDK_CONFIG|AZURE_CONFIG_DIR"
)
"""Matches common variables that choose an account or a machine, and that children don't inherit."""


@dataclass(frozen=True)
class Imported:
    """Says what happened to one server of a host's file."""

    file: str
    server: str
    """The server's name in the host's file. It is empty if the whole file failed."""
    state: Literal["added", "known", "skipped", "failed"]
    upstream: str | None = None
    notes: Sequence[str] = ()
    place: Place = ()

    @property
    def key(self) -> tuple[str, Place]:
        return self.file, self.place


def found_files(project: Path) -> list[Path]:
    return list(
        dict.fromkeys(
            path for host in HOSTS.values() for path in host.files(project) if path.is_file()
        )
    )


def is_ours(entry: Object, settings: Settings) -> bool:
    """Return whether a host's entry already leads to pratique."""
    urls = (str(entry.get(key)) for key in ("url", "httpUrl", "serverUrl"))
    is_launched = bool(relay_words(entry))
    return is_launched or any(url.startswith(f"{settings.public_url}/mcp") for url in urls)


async def import_files(
    services: Services,
    paths: Sequence[Path],
    project: Path,
    *,
    is_named: bool,
    renewing: Collection[tuple[str, Place]] = (),
) -> list[Imported]:
    """Import every server. A file or an entry that can't be read does not stop the others.

    `is_named` says that the user chose the files, and so accepts a project's servers. The entries
    in `renewing` are imported again if they have changed.
    """
    load_settings(services.workspace)
    results = []
    with journal_of(services.workspace) as journal:
        for path in paths:
            try:
                file = HostFile.read(path)
            except BrokenWorkspace as broken:
                results.append(Imported(str(path), "", "failed", notes=[str(broken)]))
                continue
            is_only_for_servers = "mcp" in path.name and file.host.key not in file.document
            if is_only_for_servers and not file.entries and file.document.keys() - _HARMLESS_KEYS:
                results.append(Imported(str(path), "", "failed", notes=[f"{path} {UNKNOWN_SHAPE}"]))
            for place in file.entries:
                try:
                    renews = (str(path), place) in renewing
                    results.append(
                        await _import(services, journal, file, place, project, is_named, renews)
                    )
                except (UsageError, BrokenWorkspace, Refusal) as failure:
                    results.append(Imported(str(path), place[-1], "failed", notes=[str(failure)]))
    return results


async def _import(
    services: Services,
    journal: Journal,
    file: HostFile,
    place: Place,
    project: Path,
    is_named: bool,
    renews: bool,
) -> Imported:
    settings, entry = load_settings(services.workspace), file.entries[place]
    result = Imported(str(file.path), place[-1], "skipped", place=place)
    if not isinstance(entry, dict):
        raise UsageError("it is not an object")
    known = [each for each in journal.imports if each.upstream in settings.upstreams]
    earlier = next(
        (each for each in known if (each.file, each.place) == (result.file, place)), None
    )
    if is_ours(entry, settings) or (
        earlier and upstream_behind(services.workspace, journal, file.path, place, entry)
    ):
        return replace(result, notes=[GUARDED])
    if why := _why_skipped(file, place, is_accepted=bool(is_named or earlier)):
        return replace(result, notes=[why])

    translation = Translation(file, file.project(place))
    new = translation.upstream(entry)
    fingerprint = value_digest([place[-1], asdict(new), translation.secrets])
    has_changed = earlier is not None and earlier.fingerprint != fingerprint
    if earlier and not (has_changed and renews):
        note = f"It has changed since it was imported. Edit {earlier.upstream} in pratique.yaml"
        notes = [f"{note} to match."] if has_changed else []
        return replace(result, state="known", upstream=earlier.upstream, notes=notes)
    if earlier:
        translation.notes += await _set_aside(services, journal, earlier, translation)

    def record(name: str) -> None:
        others = [each for each in journal.imports if (each.file, each.place) != result.key]
        imported = Import(file.host.name, result.file, place, name, fingerprint, time.time())
        journal.imports = [*others, imported]
        journal.save(services.workspace)

    alike = (each.upstream for each in known if each.fingerprint == fingerprint)
    twins = (name for name in alike if _starts_alike(new, translation, settings.upstreams[name]))
    if twin := next(twins, None):
        record(twin)
        return replace(result, state="known", upstream=twin)
    name = _free_name(place[-1], file.host.name, load_settings(services.workspace))
    if file.host.project_file and _needs_project(services, new, project):
        new = replace(new, cwd=str(project))
        translation.notes.append(f"Its program is installed in {project}, so it starts there.")
    try:
        notes = await _add(services, name, new, translation, entry.get("oauth") is not False)
    finally:
        # Without the record, a run that was interrupted would add the server again.
        if name in load_settings(services.workspace).upstreams:
            record(name)
    return replace(result, state="added", upstream=name, notes=notes)


def _starts_alike(new: NewUpstream, translation: Translation, other: UpstreamSettings) -> bool:
    """The same relative `cwd` in two files may be two folders."""
    folder = _anchored(new, translation)[0].cwd
    return folder == new.cwd or other.cwd == os.path.realpath(folder or "")


def _why_skipped(file: HostFile, place: Place, *, is_accepted: bool) -> str | None:
    if is_disabled(file, place):
        return "It is disabled."
    if not is_accepted and awaits_acceptance(file, place):
        return (
            "You have not accepted it in Claude Code. "
            f"If you trust this file's servers, run: pratique import {shlex.quote(str(file.path))}"
        )
    if file.host.name == "zed" and not file.entries[place].keys() & {"command", "url"}:
        return "An extension of Zed starts it, so its command is not known."
    return None


async def _set_aside(
    services: Services, journal: Journal, earlier: Import, translation: Translation
) -> list[str]:
    """Remove the upstream that a changed entry once became, if nothing has come to depend on it.

    The secrets that a person had to fill in stay, because no host's file has them.
    """
    name = earlier.upstream
    is_shared = sum(each.upstream == name for each in journal.imports) > 1
    if is_shared or read_pins(services.workspace, name):
        return [f"It has changed since it became {name}. To drop that one: pratique remove {name}"]
    asked_for = (secret for secret, value in translation.secrets.items() if not value)
    kept = [f"${{file:{FOLDER}/{name}/{secret}}}" for secret in asked_for]
    return list((await remove_upstream(services, journal, name, kept)).warnings)


def _needs_project(services: Services, new: NewUpstream, project: Path) -> bool:
    """Return whether a command with no folder would download a namesake of a project's program."""
    anywhere = Launch(new.command, new.env, None, services.references)
    return bool(
        not new.cwd and anywhere.package and not replace(anywhere, cwd=str(project)).package
    )


async def _add(
    services: Services, name: str, new: NewUpstream, translation: Translation, may_sign_in: bool
) -> list[str]:
    workspace, notes = services.workspace, list(translation.notes)
    is_local = load_settings(workspace).auth is None
    saved = {}
    for secret, value in translation.secrets.items():
        saved[secret] = await asyncio.to_thread(
            save_imported, workspace, f"{name}/{secret}", value, is_local=is_local
        )
        path = f"{FOLDER}/{name}/{secret}"
        if not value:
            notes.append(f"The host asks for {secret}. Put it in {workspace.root / path}")
        elif path in saved[secret]:
            notes.append(f"A secret is now in {path}.")
        else:
            notes.append(f"The secret {secret} is now in the system's keychain.")
    new = NewUpstream(
        **strictjson.map_strings(asdict(new), lambda text: with_secrets(text, saved.__getitem__))
    )
    if may_sign_in and new.oauth is None and await _wants_sign_in(services, new):
        new = replace(new, oauth={})
    oauth = new.oauth or {}
    if "client_secret" in oauth and not oauth.keys() & {"issuer", "token_url"}:
        issuer = await _issuer_of(services, name, new.url or "")
        new = replace(new, oauth={**oauth, "issuer": issuer})
    if new.oauth is not None:
        notes.append(f"It wants you to sign in: pratique login {name}")
    withheld = sorted(set(filter(_WITHHELD.fullmatch, os.environ)) - new.env.keys())
    if new.command and withheld:
        notes.append(
            f"It does not inherit {', '.join(withheld)}. If it needs one, add it to its env in "
            f"pratique.yaml, as in {withheld[0]}: ${{env:{withheld[0]}}}"
        )
    new, here = _anchored(new, translation)
    added = await add_upstream(services, name, new, here=here, waits=False)
    package, written = map(launchers.find, (added.origin.get("command", ()), new.command))
    if package and written and package.spec != written.spec:
        notes.append(f"It is pinned to {package.spec}.")
    return [*notes, *added.warnings]


def _anchored(new: NewUpstream, translation: Translation) -> tuple[NewUpstream, Path | None]:
    """Return the upstream with an absolute `cwd`, and the folder that its other paths start from.

    A server in a user's file starts in whichever folder the host is in, so its paths stay relative.
    """
    file = translation.file
    base = translation.project or file.path.parent
    if not new.cwd:
        return new, None if file.path == file.host.files(Path())[0] else base
    if REFERENCE.search(new.cwd):
        return new, None
    folder = base / os.path.expanduser(new.cwd)
    return replace(new, cwd=str(folder)), folder


async def _issuer_of(services: Services, name: str, url: str) -> str:
    """Return the issuer that the upstream names now, so that a client secret can be bound to it."""
    async with outbound_clients(services, load_settings(services.workspace)) as clients:
        service = await clients.oauth.service(
            name, UpstreamSettings(url=url, credential=OAuthSettings(type="oauth"))
        )
    return str(service.metadata["issuer"])


async def _wants_sign_in(services: Services, new: NewUpstream) -> bool:
    """Ask the server whether it needs OAuth. Hosts sign in on demand, so their files don't say.

    A server that is sent a secret already is not asked.
    """
    if new.url is None or any(map(names_a_secret, new.headers)):
        return False
    with suppress(Unreachable, ValueError):
        if not any(map(REFERENCE.search, (new.url, *new.headers.values()))):
            return await challenge_of(new.url, services.http, new.headers) is not None
    return False


def _free_name(server: str, host: str, settings: Settings) -> str:
    """Return a valid upstream name that resembles `server` and is not taken."""
    plain = unicodedata.normalize("NFKD", server).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", plain).strip("-_.")[:40] or "server"
    taken = {each.lower() for each in (*settings.upstreams, *settings.toolsets)}
    names = (
        name if n == 0 else f"{name}-{host}" if n == 1 else f"{name}-{host}-{n}" for n in count()
    )
    return next(each for each in names if each.lower() not in taken)
