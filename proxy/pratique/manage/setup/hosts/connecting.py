"""Builds the entries that point a host at the proxy, and writes them to its file."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pratique.core import strictjson
from pratique.core.digests import bytes_digest
from pratique.core.errors import UsageError
from pratique.core.jsonrpc import member, without
from pratique.core.strictjson import Object
from pratique.manage.diagnose.names import unmatched
from pratique.manage.lookup import find_upstream
from pratique.manage.review.reviews import Progress, reviews
from pratique.manage.setup.hosts.changes import Written, back_up, diff
from pratique.manage.setup.hosts.handover import destinations, take_data
from pratique.manage.setup.hosts.hostfile import HostFile, Place
from pratique.manage.setup.hosts.importing import is_ours
from pratique.manage.setup.hosts.known import KnownHost, project_of
from pratique.manage.setup.hosts.translation import LAUNCH_KEYS
from pratique.policy.engine import check_policy
from pratique.runtime.services import Services
from pratique.runtime.survey import public_url
from pratique.workspace import keychain
from pratique.workspace.files import replace_file
from pratique.workspace.folder import Workspace
from pratique.workspace.journal import Journal, Rewrite, journal_of
from pratique.workspace.load import load_release, load_settings
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import REFERENCE
from pratique.workspace.release import Release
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


async def plans(services: Services, wanted: ConnectRequest) -> list[Plan]:
    """Return the entries for each of the host's files.

    An upstream that was imported from the host keeps its file and name. Others are added if they
    are named, or if nothing was imported.
    """
    settings, host = load_settings(services.workspace), wanted.host
    for name in wanted.names:
        if name not in settings.toolsets and find_upstream(settings, name).protocol != "mcp":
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
    release = await checked_release(services.workspace)
    toolsets = names & release.settings.toolsets.keys()
    failing = {
        each.upstream: each.outage.message.split("\n")[0]
        if each.outage
        else f"It waits for review. Run: pratique approve {each.upstream}"
        for each in await reviews(services, release, sorted(names - toolsets), progress=progress)
        if each.outage or each.waiting or not each.is_bound
    }
    failing |= {name: fault for name in toolsets for fault in unmatched(release, name)}
    planned = await plans(services, wanted)
    return [await write_plan(services.workspace, plan, failing) for plan in planned]


async def checked_release(workspace: Workspace) -> Release:
    """Return the release, unless the proxy could not serve it."""
    try:
        release = load_release(workspace)
        await check_policy(release.policies)
    except BrokenWorkspace as broken:
        raise UsageError(
            f"Nothing was written, because the workspace does not pass check:\n{broken}"
        ) from None
    return release


async def write_plan(workspace: Workspace, plan: Plan, failing: Mapping[str, str]) -> Written:
    """Rewrite one file. `failing` maps the upstreams whose entries must stay to the reason."""
    with journal_of(workspace) as journal:
        return await _write(workspace, journal, load_settings(workspace), plan, failing)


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
    # Copying data can take seconds, in which the host may have saved its file.
    file = HostFile.read(file.path, file.host)
    edited, backup = file.with_entries(changes), back_up(workspace, file)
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
    return Written(file.path, diff(file, edited), backup, why, notes, [at[-1] for at in changes])


def _entry(
    workspace: Workspace, settings: Settings, name: str, wanted: ConnectRequest, url: str
) -> Object:
    """Return the entry by which the host reaches an upstream or a tool set through the proxy."""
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
    """Return the environment variables that an upstream refers to, or those of a tool set do."""
    toolset = settings.toolsets.get(name)
    text = strictjson.dumps(
        [
            upstream.model_dump(mode="json", warnings=False)
            for each, upstream in settings.upstreams.items()
            if each == name or (toolset and toolset.names(each))
        ]
    )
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
        approving = "pratique approve" + ("" if name in settings.toolsets else f" {name}")
        passed = host.passing(variables)
        if missing := [each for each in variables if each not in member(passed, "env")]:
            cause = (
                f"{host.name} passes on only if it is started from a shell that has it"
                if "env_vars" in passed
                else f"{host.name} does not pass on"
            )
            yield (
                f"{name} needs {', '.join(missing)}, which {cause}. It won't start without that. "
                f"Save the value with `pratique secret set {missing[0]}`, and replace "
                f"${{env:{missing[0]}}} in pratique.yaml with the ${{keyring:NAME}} or "
                f"${{file:PATH}} that it prints. Then run: {approving}"
            )


def _own_variables() -> dict[str, str]:
    """Return pratique's own variables that are set, since a host may not pass them on."""
    opa = os.environ.get("PRATIQUE_OPA")
    paths = {
        "PRATIQUE_OPA": opa and (shutil.which(opa) or opa),
        "PRATIQUE_KEYS": os.environ.get("PRATIQUE_KEYS"),
    }
    own = {name: os.path.abspath(path) for name, path in paths.items() if path}
    return own | keychain.variables_for_hosts()
