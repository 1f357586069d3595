"""`pratique connect`: a host's entries that lead to the proxy, and putting them into its file and out again."""

import difflib
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pratique.core import strictjson
from pratique.core.detectors import BUILT_IN
from pratique.core.digests import bytes_digest
from pratique.core.jsonrpc import member, without
from pratique.core.masking import mask
from pratique.core.strictjson import Object
from pratique.manage.check import check
from pratique.manage.hosts.hostfile import HostFile, Place
from pratique.manage.hosts.importing import is_ours
from pratique.manage.hosts.journal import Journal, Rewrite, journal_of
from pratique.manage.hosts.known import Host
from pratique.manage.hosts.translation import LAUNCH_KEYS, Translation
from pratique.manage.mistake import Mistake
from pratique.manage.naming import find_upstream
from pratique.manage.review import Progress
from pratique.runtime.services import Services
from pratique.runtime.survey import public_url
from pratique.workspace.files import normalised, replace_file, write_private
from pratique.workspace.folder import Workspace
from pratique.workspace.load import load_settings
from pratique.workspace.references import REFERENCE
from pratique.workspace.settings import Settings


@dataclass(frozen=True)
class Wanted:
    host: Host
    names: Sequence[str] = ()
    file: Path | None = None
    client_id: str | None = None


@dataclass(frozen=True)
class Plan:
    file: HostFile
    upstreams: Mapping[Place, str]
    entries: Mapping[Place, Object]


@dataclass(frozen=True)
class Written:
    path: Path
    diff: Sequence[str]
    backup: str | None
    left: Mapping[str, str]
    """The servers that were not rewritten, and why."""


async def plans(services: Services, wanted: Wanted) -> list[Plan]:
    """What was imported from the host keeps its place and name. Other upstreams join if named, or if nothing was."""
    settings, host = load_settings(services.workspace), wanted.host
    for name in wanted.names:
        if find_upstream(settings, name).protocol != "mcp":
            raise Mistake(f"{name} is an A2A agent, and a host's file lists only MCP servers.")
    names = wanted.names or [name for name, each in settings.upstreams.items() if each.protocol == "mcp"]
    with journal_of(services.workspace) as journal:
        own = [
            each
            for each in journal.imports
            if (each.file == str(wanted.file) if wanted.file else each.host == host.name)
        ]
    files: dict[Path, dict[Place, str]] = {}
    for each in own:
        if each.upstream in names:
            files.setdefault(Path(each.file), {})[each.place] = each.upstream
    placed = {name for places in files.values() for name in places.values()}
    usual = wanted.file or host.files(Path())[0]
    for name in (name for name in names if name not in placed and (wanted.names or not own)):
        files.setdefault(usual, {})[host.key, name] = name
    url = await public_url(services, settings)
    found = []
    for path, upstreams in files.items():
        file = HostFile.read(path, host)
        entries = {
            place: without(member(file.entries.get(place)), *LAUNCH_KEYS)
            | _entry(services.workspace, settings, name, wanted, url)
            for place, name in upstreams.items()
        }
        found.append(Plan(file, upstreams, entries))
    return found


async def write(services: Services, wanted: Wanted, progress: Progress) -> list[Written]:
    """An entry that would not work through the proxy stays as it is, so that the host loses nothing."""
    names = {name for plan in await plans(services, wanted) for name in plan.upstreams.values()}
    checked = await check(services, names=names, progress=progress)
    if broken := [
        problem for each in checked.checks if each.subject in ("files", "policy") for problem in each.problems
    ]:
        raise Mistake("\n".join(["Nothing was written, because the workspace does not pass check:", *broken]))
    failing = {each.upstream: each.outage.message.split("\n")[0] for each in checked.reviews if each.outage}
    for each in checked.reviews:
        if each.waiting or not each.is_bound:
            failing.setdefault(each.upstream, f"It waits for review. Run: pratique approve {each.upstream}")
    planned, settings = await plans(services, wanted), load_settings(services.workspace)
    with journal_of(services.workspace) as journal:
        return [_write(services.workspace, journal, settings, plan, failing) for plan in planned]


def undo(workspace: Workspace, wanted: Wanted) -> list[Written]:
    """The last rewrite of each file. If the file has been edited since, only the rewritten entries are put back."""
    done = []
    with journal_of(workspace) as journal:
        own = [each for each in journal.rewrites if each.host == wanted.host.name]
        for rewrite in {each.file: each for each in own if wanted.file in (None, Path(each.file))}.values():
            now = HostFile.read(Path(rewrite.file), wanted.host)
            text = (workspace.root / rewrite.backup).read_bytes().decode() if rewrite.backup else ""
            then = HostFile.of(now.path, text, wanted.host)
            if bytes_digest(now.text.encode()) != rewrite.written:
                then = now.with_entries({place: then.entries.get(place) for place in rewrite.places})
            if then.text or rewrite.backup:
                replace_file(workspace, rewrite.file, then.text)
            else:
                now.path.unlink(missing_ok=True)
            journal.rewrites.remove(rewrite)
            journal.save(workspace)
            done.append(Written(now.path, _diff(now, then), rewrite.backup, {}))
    return done


def _write(
    workspace: Workspace, journal: Journal, settings: Settings, plan: Plan, failing: Mapping[str, str]
) -> Written:
    file, present = plan.file, plan.file.entries
    imported = {each.place for each in journal.imports if each.file == str(file.path)}
    left = {place: failing[name] for place, name in plan.upstreams.items() if name in failing}
    for place in plan.entries.keys() & present.keys() - imported:
        if not is_ours(member(present[place]), settings) and present[place] != plan.entries[place]:
            left[place] = "The host has another server of this name. Import it first."
    changes = {
        place: entry for place, entry in plan.entries.items() if place not in left and entry != present.get(place)
    }
    why = {place[-1]: cause for place, cause in left.items()}
    if not changes:
        return Written(file.path, (), None, why)
    edited = file.with_entries(changes)
    backup = f".pratique/backups/{time.time_ns()}-{file.path.name}" if file.path.exists() else None
    if backup:
        write_private(workspace.root / backup, file.text)
    journal.rewrites.append(
        Rewrite(file.host.name, str(file.path), backup, tuple(changes), bytes_digest(edited.text.encode()))
    )
    journal.save(workspace)
    try:
        file.path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(workspace, str(file.path), edited.text)
    except Exception:
        journal.rewrites.pop()
        journal.save(workspace)
        raise
    return Written(file.path, _diff(file, edited), backup, why)


def _entry(workspace: Workspace, settings: Settings, name: str, wanted: Wanted, url: str) -> Object:
    host = wanted.host
    if settings.auth is None:
        # With -P, nothing in the host's folder, which the agent can write, is imported in place of pratique.
        arguments = ["-P", "-m", "pratique", "stdio", name, "--workspace", str(workspace.root)]
        references = REFERENCE.findall(
            strictjson.dumps(settings.upstreams[name].model_dump(mode="json", warnings=False)).decode()
        )
        variables = sorted({variable for source, variable in references if source == "env"})
        launch = {**({"type": "stdio"} if host.typed else {}), "command": sys.executable, "args": arguments}
        return launch | (host.passing(variables) if variables else {})
    if host.remote is None:
        raise Mistake(
            f"The file of {host.name} can't hold a URL. Add {url}/mcp/{name} in its settings, as a connector."
        )
    client_id = wanted.client_id or next(
        (each.host_client_id for each in settings.auth.issuers if each.host_client_id), None
    )
    if wanted.client_id and host.client is None:
        raise Mistake(f"The file of {host.name} has no field for a client id.")
    return host.remote(f"{url}/mcp/{name}") | (host.client(client_id) if client_id and host.client else {})


def _diff(before: HostFile, after: HostFile) -> list[str]:
    """For a terminal, so the secrets of all its entries are masked."""
    secrets: set[str] = set()
    for file in (before, after):
        for entry in file.entries.values():
            translation = Translation(file.host, Path())
            with suppress(Mistake):
                translation.upstream(member(entry))
            secrets |= {
                form for each in translation.secrets.values() for form in (each, strictjson.dumps(each)[1:-1].decode())
            }
    old, new = [BUILT_IN["secrets"](mask(normalised(file.text), secrets)).split("\n") for file in (before, after)]
    return list(difflib.unified_diff(old, new, lineterm="", n=1))[2:]
