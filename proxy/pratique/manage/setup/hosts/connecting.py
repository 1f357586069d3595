"""Builds the entries that point a host at the proxy, writes them to its file, and undoes that."""

import difflib
import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pratique.core import strictjson
from pratique.core.detectors import BUILT_IN
from pratique.core.digests import bytes_digest
from pratique.core.errors import UsageError
from pratique.core.jsonrpc import member, without
from pratique.core.masking import mask
from pratique.core.strictjson import Object
from pratique.manage.lookup import find_upstream
from pratique.manage.review.reviews import Progress, reviews
from pratique.manage.setup.hosts.handover import destinations, return_data, take_data
from pratique.manage.setup.hosts.hostfile import HostFile, Place
from pratique.manage.setup.hosts.importing import is_ours
from pratique.manage.setup.hosts.known import KnownHost, project_of
from pratique.manage.setup.hosts.translation import LAUNCH_KEYS, Translation
from pratique.policy.engine import check_policy
from pratique.runtime.services import Services
from pratique.runtime.survey import public_url
from pratique.workspace.files import normalised, replace_file, write_private
from pratique.workspace.folder import Workspace
from pratique.workspace.journal import Journal, Rewrite, journal_of
from pratique.workspace.load import load_release, load_settings
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import REFERENCE
from pratique.workspace.settings import Settings

_BASIC_VARIABLES = {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"}
"""The variables that every host passes on."""


@dataclass(frozen=True)
class ConnectRequest:
    """Says which host to connect, and optionally to which upstreams and in which file."""

    host: KnownHost
    names: Sequence[str] = ()
    file: Path | None = None
    client_id: str | None = None


@dataclass(frozen=True)
class Plan:
    """Holds the new entries for one host file, and the upstream that each leads to."""

    file: HostFile
    upstreams: Mapping[Place, str]
    entries: Mapping[Place, Object]
    warnings: Sequence[str]


@dataclass(frozen=True)
class Written:
    """Describes a change that was made to one host file."""

    path: Path
    diff: Sequence[str]
    backup: str | None
    left: Mapping[str, str]
    """Maps the name of each server that was not rewritten to the reason."""
    notes: Sequence[str] = ()


async def plans(services: Services, wanted: ConnectRequest) -> list[Plan]:
    """Return the entries for each of the host's files.

    An upstream that was imported from the host keeps its file and name. Others are added if they
    are named, or if nothing was imported.
    """
    settings, host = load_settings(services.workspace), wanted.host
    for name in wanted.names:
        if find_upstream(settings, name).protocol != "mcp":
            raise UsageError(f"{name} is an A2A agent, and a host's file lists only MCP servers.")
    names = wanted.names or [
        name for name, each in settings.upstreams.items() if each.protocol == "mcp"
    ]
    with journal_of(services.workspace) as journal:
        own = [
            each
            for each in journal.imports
            if (each.file == str(wanted.file) if wanted.file else each.host == host.name)
        ]
    files: dict[Path, dict[Place, str]] = {}
    for each in own:
        if each.upstream in names:
            is_personal = settings.auth is None and not wanted.file
            path, place = destinations(each)[-1 if is_personal else 0]
            # A server of the personal scope wins over the project's server of the same name.
            if len(each.place) > 2 or place not in files.get(path, {}):
                files.setdefault(path, {})[place] = each.upstream
    placed = {name for places in files.values() for name in places.values()}
    usual = wanted.file or host.files(Path())[0]
    for name in (name for name in names if name not in placed and (wanted.names or not own)):
        files.setdefault(usual, {})[*HostFile.read(usual, host).section, name] = name
    url = await public_url(services, settings)
    found = []
    for path, upstreams in files.items():
        file = HostFile.read(path, host)
        entries = {
            place: without(member(file.entries.get(place)), *LAUNCH_KEYS)
            | _entry(services.workspace, settings, name, wanted, url)
            for place, name in upstreams.items()
        }
        warnings = list(_warnings(settings, file, upstreams)) if settings.auth is None else []
        found.append(Plan(file, upstreams, entries, warnings))
    return found


async def write(services: Services, wanted: ConnectRequest, progress: Progress) -> list[Written]:
    """Rewrite the host's files.

    An entry that would not work through the proxy is left as it is, so that the host loses no
    server.
    """
    names = {name for plan in await plans(services, wanted) for name in plan.upstreams.values()}
    try:
        release = load_release(services.workspace)
        await check_policy(release.policies)
    except BrokenWorkspace as broken:
        raise UsageError(
            f"Nothing was written, because the workspace does not pass check:\n{broken}"
        ) from None
    failing = {
        each.upstream: each.outage.message.split("\n")[0]
        if each.outage
        else f"It waits for review. Run: pratique approve {each.upstream}"
        for each in await reviews(services, release, sorted(names), progress=progress)
        if each.outage or each.waiting or not each.is_bound
    }
    planned, settings = await plans(services, wanted), load_settings(services.workspace)
    with journal_of(services.workspace) as journal:
        return [
            await _write(services.workspace, journal, settings, plan, failing) for plan in planned
        ]


async def undo(workspace: Workspace, wanted: ConnectRequest) -> list[Written]:
    """Undo the last rewrite of each file.

    If the file has been edited since, only the rewritten entries are put back.
    """
    done = []
    with journal_of(workspace) as journal:
        own = [each for each in journal.rewrites if each.host == wanted.host.name]
        for rewrite in {
            each.file: each for each in own if wanted.file in (None, Path(each.file))
        }.values():
            now = HostFile.read(Path(rewrite.file), wanted.host)
            text = (workspace.root / rewrite.backup).read_bytes().decode() if rewrite.backup else ""
            then = HostFile.of(now.path, text, wanted.host)
            if bytes_digest(now.text.encode()) != rewrite.written:
                then = now.with_entries(
                    {place: then.entries.get(place) for place in rewrite.places}
                )
            notes = await return_data(workspace, journal, rewrite, then)
            if then.text or rewrite.backup:
                replace_file(workspace, rewrite.file, then.text)
            else:
                now.path.unlink(missing_ok=True)
            journal.rewrites.remove(rewrite)
            journal.save(workspace)
            done.append(Written(now.path, _diff(now, then), rewrite.backup, {}, notes))
    return done


async def _write(
    workspace: Workspace,
    journal: Journal,
    settings: Settings,
    plan: Plan,
    failing: Mapping[str, str],
) -> Written:
    file, present = plan.file, plan.file.entries
    imported = {each.place for each in journal.imports if each.file == str(file.path)}
    left = {place: failing[name] for place, name in plan.upstreams.items() if name in failing}
    for place in plan.entries.keys() & present.keys() - imported:
        if not is_ours(member(present[place]), settings) and present[place] != plan.entries[place]:
            left[place] = "The host has another server of this name. Import it first."
    changes = {
        place: entry
        for place, entry in plan.entries.items()
        if place not in left and entry != present.get(place)
    }
    notes = []
    for place in list(changes):
        try:
            said = await take_data(workspace, journal, settings, file, place)
        except UsageError as failure:
            left[place] = str(failure)
            del changes[place]
        else:
            notes += [f"{place[-1]}: {note}" for note in said]
    why = {place[-1]: cause for place, cause in left.items()}
    if not changes:
        return Written(file.path, (), None, why)
    edited = file.with_entries(changes)
    backup = f".pratique/backups/{time.time_ns()}-{file.path.name}" if file.path.exists() else None
    if backup:
        write_private(workspace.root / backup, file.text)
    journal.rewrites.append(
        Rewrite(
            file.host.name,
            str(file.path),
            backup,
            tuple(changes),
            bytes_digest(edited.text.encode()),
        )
    )
    journal.save(workspace)
    try:
        file.path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(workspace, str(file.path), edited.text)
    except Exception:
        journal.rewrites.pop()
        journal.save(workspace)
        raise
    return Written(file.path, _diff(file, edited), backup, why, notes)


def _entry(
    workspace: Workspace, settings: Settings, name: str, wanted: ConnectRequest, url: str
) -> Object:
    """Return the entry by which the host reaches one upstream through the proxy."""
    host = wanted.host
    if settings.auth is None:
        # -P stops Python from importing a fake pratique from the host's working folder, which
        # the agent can write to.
        arguments = ["-P", "-m", "pratique", "stdio", name, "--workspace", str(workspace.root)]
        variables = _variables(settings, name)
        entry = host.local([sys.executable, *arguments])
        entry |= host.passing(variables) if variables else {}
        if own := _own_variables():
            entry[host.env_key] = member(entry, host.env_key) | own
        return entry
    if host.remote is None:
        raise UsageError(
            f"The file of {host.name} can't hold a URL. "
            f"Add {url}/mcp/{name} in its settings, as a connector."
        )
    client_id = wanted.client_id or next(
        (each.host_client_id for each in settings.auth.issuers if each.host_client_id), None
    )
    if wanted.client_id and host.client is None:
        raise UsageError(f"The file of {host.name} has no field for a client id.")
    return host.remote(f"{url}/mcp/{name}") | (
        host.client(client_id) if client_id and host.client else {}
    )


def _variables(settings: Settings, name: str) -> list[str]:
    """Return the environment variables that an upstream's settings refer to."""
    text = strictjson.dumps(settings.upstreams[name].model_dump(mode="json", warnings=False))
    return sorted({each for source, each in REFERENCE.findall(text.decode()) if source == "env"})


def _warnings(settings: Settings, file: HostFile, upstreams: Mapping[Place, str]) -> Iterator[str]:
    """Yield what the user should know before entries that launch pratique are written."""
    host = file.host
    if project_of(file.path, host):
        yield (
            f"{file.path} belongs to a project, and these entries hold paths on your machine. "
            "They won't work for your colleagues, so don't commit them."
        )
    for name in dict.fromkeys(upstreams.values()) if host.withholds else ():
        variables = [each for each in _variables(settings, name) if each not in _BASIC_VARIABLES]
        passed = host.passing(variables)
        if missing := [each for each in variables if each not in member(passed, "env")]:
            cause = (
                f"{host.name} passes on only if it is started from a shell that has it"
                if "env_vars" in passed
                else f"{host.name} does not pass on"
            )
            yield (
                f"{name} needs {', '.join(missing)}, which {cause}. It won't start without that. "
                f"Save the value in a file, and replace ${{env:{missing[0]}}} with ${{file:PATH}} "
                f"in pratique.yaml. Then run: pratique approve {name}"
            )


def _own_variables() -> dict[str, str]:
    """Return pratique's own variables that are set, since a host may not pass them on."""
    opa = os.environ.get("PRATIQUE_OPA")
    paths = {
        "PRATIQUE_OPA": opa and (shutil.which(opa) or opa),
        "PRATIQUE_KEYS": os.environ.get("PRATIQUE_KEYS"),
    }
    return {name: os.path.abspath(path) for name, path in paths.items() if path}


def _diff(before: HostFile, after: HostFile) -> list[str]:
    """Return a diff with every entry's secrets masked, since it is shown in a terminal."""
    secrets: set[str] = set()
    for file in (before, after):
        for entry in file.entries.values():
            translation = Translation(file, Path())
            with suppress(UsageError):
                translation.upstream(member(entry))
            secrets |= {
                form
                for each in translation.secrets.values()
                for form in (each, strictjson.dumps(each)[1:-1].decode())
            }
    old, new = [
        BUILT_IN["secrets"](mask(normalised(file.text), secrets)).split("\n")
        for file in (before, after)
    ]
    return list(difflib.unified_diff(old, new, lineterm="", n=1))[2:]
