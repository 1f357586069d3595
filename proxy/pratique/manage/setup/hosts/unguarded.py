"""Finds the servers that a host starts or calls itself, and not through pratique."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pratique.core.jsonrpc import member
from pratique.core.text import one_line
from pratique.manage.setup.hosts.disabled import awaits_acceptance, is_disabled
from pratique.manage.setup.hosts.hostfile import HostFile, Place
from pratique.manage.setup.hosts.importing import is_ours
from pratique.manage.setup.hosts.known import HOSTS
from pratique.manage.setup.hosts.routes import upstream_behind
from pratique.workspace.folder import Workspace
from pratique.workspace.journal import Journal, read_journal
from pratique.workspace.personal import personal_workspace
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.settings import Settings


@dataclass(frozen=True)
class Unguarded:
    """Names a server in a connected host's file that does not go through pratique."""

    host: str
    file: str
    server: str | None
    """The server's name in the file, or None if the file can't be read."""
    message: str
    """A sentence for a person, with the next step."""


def unguarded_servers(workspace: Workspace, settings: Settings) -> list[Unguarded]:
    """Return the unguarded servers of the connected hosts. This only reads files."""
    try:
        journal = read_journal(workspace)
    except BrokenWorkspace as broken:
        return [Unguarded("", "", None, f"The hosts can't be checked: {broken}")]
    connected = {each.host for each in journal.rewrites}
    hosts = {each.file: each.host for each in journal.imports if each.host in connected}
    hosts |= {each.file: each.host for each in journal.rewrites}
    advice, found = f"Run: {setup_command(workspace)}", []
    for path, host in hosts.items():
        try:
            file = HostFile.read(Path(path), HOSTS[host])
            names = [place[-1] for place in unguarded_in(workspace, journal, settings, file)]
        except BrokenWorkspace as broken:
            found.append(Unguarded(host, path, None, f"{host} can't be checked: {broken}"))
            continue
        found += [
            Unguarded(host, path, name, f"{one_line(name)} runs unguarded in {host}. {advice}")
            for name in names
        ]
    return found


def unguarded_in(
    workspace: Workspace, journal: Journal, settings: Settings, file: HostFile
) -> Iterator[Place]:
    """Yield the place of each server in the file that the host would use directly."""
    for place, entry in file.entries.items():
        if not (
            not isinstance(entry, dict)
            or is_ours(entry, settings)
            or upstream_behind(workspace, journal, file.path, place, entry)
            or is_disabled(file, place)
            or awaits_acceptance(file, place)
            or _is_overridden(file, place, settings)
            or (file.host.name == "zed" and not entry.keys() & {"command", "url"})
        ):
            yield place


def setup_command(workspace: Workspace) -> str:
    if workspace == personal_workspace():
        return "pratique setup"
    return f"pratique setup --workspace {shlex.quote(str(workspace.root))}"


def _is_overridden(file: HostFile, place: Place, settings: Settings) -> bool:
    """Return whether the user's own file of Claude Code leads a project's server to pratique."""
    project = file.project(place)
    if file.host.name != "claude-code" or project is None or len(place) != 2:
        return False
    own = HostFile.read(file.host.files(Path())[0], file.host)
    return is_ours(member(own.document, "projects", str(project), *place), settings)
