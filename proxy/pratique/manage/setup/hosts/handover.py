"""Matches a host's entries to their imports, and moves data between a server and its upstream."""

import os
import re
import time
from pathlib import Path

from msgspec.structs import replace

from pratique.core.errors import UsageError
from pratique.core.jsonrpc import member
from pratique.manage.setup.hosts.hostfile import HostFile, Place
from pratique.manage.setup.hosts.importing import is_ours
from pratique.manage.setup.hosts.known import HOSTS, project_of
from pratique.manage.setup.hosts.translation import Translation, with_secrets
from pratique.manage.setup.package_data import SANDBOXED, carry_data, upstreams_sharing
from pratique.manage.setup.secret_storage import imported_reference
from pratique.runtime.packages import Launch
from pratique.workspace.folder import Workspace
from pratique.workspace.journal import Import, Journal, Rewrite
from pratique.workspace.load import load_settings
from pratique.workspace.pinfile import read_pins
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import References
from pratique.workspace.settings import Settings

_CACHE_VARIABLE = re.compile(r"(?i:npm_config_cache)|UV_CACHE_DIR")


def destinations(imported: Import) -> list[tuple[Path, Place]]:
    """Return the place that a server was imported from, and last, the best place for its entry.

    Claude Code's `.mcp.json` is shared by a team, so an entry with one person's paths belongs in
    that person's own file, where it takes precedence.
    """
    path, host = Path(imported.file), HOSTS[imported.host]
    places = [(path, imported.place)]
    project = project_of(path, host)
    if project and host.name == "claude-code" and len(imported.place) == 2:
        places.append((host.files(Path())[0], ("projects", str(project), *imported.place)))
    return places


def _imports_at(journal: Journal, path: Path, place: Place) -> list[Import]:
    """Return the imports that an entry may stand for, with the host's preferred one first."""
    found = [each for each in journal.imports if (path, place) in destinations(each)]
    return sorted(found, key=lambda each: each.file != str(path))


def _direct_launch(workspace: Workspace, imported: Import, file: HostFile) -> Launch | None:
    """Return how the host itself starts an imported server, or None if it does not."""
    if imported.file != str(file.path):
        file = HostFile.read(Path(imported.file), file.host)
    entry = member(file.entries.get(imported.place))
    translation = Translation(file, file.project(imported.place))
    try:
        new = translation.upstream(entry)
    except UsageError:
        return None
    # The host passes on these variables, which move the launcher's cache. The proxy does not.
    caches = {name: os.environ[name] for name in os.environ if _CACHE_VARIABLE.fullmatch(name)}

    def saved(secret: str) -> str:
        return imported_reference(workspace, f"{imported.upstream}/{secret}")

    command = [with_secrets(word, saved) for word in new.command]
    env = {name: with_secrets(value, saved) for name, value in new.env.items()}
    cwd = new.cwd and str((translation.project or file.path.parent) / os.path.expanduser(new.cwd))
    return Launch(command, caches | env, cwd or None, References(workspace.root))


async def take_data(
    workspace: Workspace, journal: Journal, settings: Settings, file: HostFile, place: Place
) -> list[str]:
    """Give the upstream the data that its server has when the host starts it."""
    imported = next(iter(_imports_at(journal, file.path, place)), None)
    if imported is None or imported.upstream not in settings.upstreams:
        return []
    upstream = settings.upstreams[imported.upstream]
    direct = _direct_launch(workspace, imported, file)
    if not (direct and direct.command) or is_ours(member(file.entries.get(place)), settings):
        return []
    if upstream.sandbox:
        return [SANDBOXED]
    sharing = upstreams_sharing(settings, upstream.command or ())
    is_in_use = any(
        each.upstream in sharing
        for rewrite in journal.rewrites
        for other in rewrite.places
        for each in _imports_at(journal, Path(rewrite.file), other)
    )
    proxied = Launch.of(upstream, direct.references, read_pins(workspace, imported.upstream))
    notes = await carry_data(direct, proxied, is_in_use=is_in_use, since=imported.since)
    if settings.auth and upstream.cwd is None:
        notes.append("It now starts in a temporary folder. If it keeps files there, give it a cwd.")
    return notes


async def return_data(
    workspace: Workspace, journal: Journal, rewrite: Rewrite, restored: HostFile
) -> list[str]:
    """Give the host's own commands the data that their upstreams have now."""
    notes = []
    for place in rewrite.places:
        for imported in _imports_at(journal, restored.path, place)[:1]:
            try:
                settings = load_settings(workspace)
                upstream = settings.upstreams.get(imported.upstream)
                direct = _direct_launch(workspace, imported, restored)
                if upstream and direct and not upstream.sandbox:
                    others = upstreams_sharing(settings, direct.command) - {imported.upstream}
                    pins = read_pins(workspace, imported.upstream)
                    proxied = Launch.of(upstream, direct.references, pins)
                    said = await carry_data(proxied, direct, is_in_use=bool(others))
                    notes += [f"{place[-1]}: {note}" for note in said]
            except (UsageError, BrokenWorkspace) as failure:
                notes.append(f"{place[-1]} may lack the data that it had under pratique. {failure}")
            journal.imports[journal.imports.index(imported)] = replace(imported, since=time.time())
    return notes
