"""Takes pratique's entries out of hosts' files again."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pratique.core.digests import bytes_digest
from pratique.core.jsonrpc import member, without
from pratique.manage.setup.hosts.changes import Written, back_up, diff
from pratique.manage.setup.hosts.handover import return_data
from pratique.manage.setup.hosts.hostfile import HostFile, Place
from pratique.manage.setup.hosts.known import HOSTS, KnownHost
from pratique.manage.setup.hosts.routes import upstream_behind
from pratique.manage.setup.hosts.translation import LAUNCH_KEYS
from pratique.workspace.files import read_verbatim, replace_file
from pratique.workspace.folder import Workspace
from pratique.workspace.journal import Journal, Rewrite, journal_of
from pratique.workspace.problems import BrokenWorkspace


@dataclass(frozen=True)
class RestoredFile:
    """Says what happened to one host's file. If it could not be restored, `problem` says why."""

    host: str
    written: Written
    problem: str | None = None


async def undo(workspace: Workspace, host: KnownHost, only: Path | None = None) -> list[Written]:
    """Undo the last rewrite of each of the host's files, or of `only`."""
    with journal_of(workspace) as journal:
        return [
            await _restore(workspace, journal, rewrites[-1:])
            for path, rewrites in _by_file(journal, [host.name]).items()
            if only in (None, path)
        ]


async def disconnect(workspace: Workspace, hosts: Sequence[str]) -> list[RestoredFile]:
    """Undo every rewrite of these hosts' files. A file that fails does not stop the others."""
    results = []
    with journal_of(workspace) as journal:
        for path, rewrites in _by_file(journal, hosts).items():
            host = rewrites[-1].host
            try:
                results.append(RestoredFile(host, await _restore(workspace, journal, rewrites)))
            except BrokenWorkspace as broken:
                results.append(RestoredFile(host, Written(path, (), None, {}), str(broken)))
    return results


def entries_of(workspace: Workspace, journal: Journal, name: str) -> list[tuple[HostFile, Place]]:
    """Return the entries that lead to an upstream, in every host's file that the journal names."""
    hosts = {each.file: each.host for each in journal.imports}
    hosts |= {each.file: each.host for each in journal.rewrites}
    return [
        (file, place)
        for file in (HostFile.read(Path(path), HOSTS[host]) for path, host in hosts.items())
        for place, entry in file.entries.items()
        if upstream_behind(workspace, journal, file.path, place, entry) == name
    ]


def delete_entries(workspace: Workspace, journal: Journal, name: str) -> None:
    """Delete the entries that lead to an upstream.

    This is not recorded as a rewrite. It is the person's own edit, which `disconnect` keeps.
    """
    for found, place in entries_of(workspace, journal, name):
        file = HostFile.read(found.path, found.host)
        back_up(workspace, file)
        replace_file(workspace, str(file.path), file.with_entries({place: None}).text)


def _by_file(journal: Journal, hosts: Sequence[str]) -> dict[Path, list[Rewrite]]:
    files: dict[Path, list[Rewrite]] = {}
    for rewrite in journal.rewrites:
        if rewrite.host in hosts:
            files.setdefault(Path(rewrite.file), []).append(rewrite)
    return files


async def _restore(workspace: Workspace, journal: Journal, rewrites: list[Rewrite]) -> Written:
    """Undo these rewrites of one file, with a single write."""
    now, then = _before(workspace, journal, rewrites)
    places = tuple(place for place in now.entries if now.entries[place] != then.entries.get(place))
    notes = await return_data(workspace, journal, replace(rewrites[0], places=places), then)
    # Copying data can take seconds, in which the host may have saved its file.
    now, then = _before(workspace, journal, rewrites)
    if not then.text and not rewrites[0].backup:
        now.path.unlink(missing_ok=True)
    elif then.text != now.text:
        replace_file(workspace, str(now.path), then.text)
    journal.rewrites = [each for each in journal.rewrites if each not in rewrites]
    journal.save(workspace)
    is_last = all(each.file != str(now.path) for each in journal.rewrites)
    left = {
        place[-1]: "It leads to pratique, but was renamed or added by hand. Edit it yourself."
        for place, entry in then.entries.items()
        if is_last and upstream_behind(workspace, journal, then.path, place, entry)
    }
    servers = [place[-1] for place in places]
    return Written(now.path, diff(now, then), rewrites[0].backup, left, notes, servers)


def _before(
    workspace: Workspace, journal: Journal, rewrites: list[Rewrite]
) -> tuple[HostFile, HostFile]:
    """Return the file as it is, and as it would be without these rewrites."""
    now = file = HostFile.read(Path(rewrites[0].file), HOSTS[rewrites[0].host])
    for rewrite in reversed(rewrites):
        text = read_verbatim(workspace, rewrite.backup) if rewrite.backup else ""
        backup = HostFile.of(file.path, text, file.host)
        if bytes_digest(file.text.encode()) == rewrite.written:
            file = backup
            continue
        # An entry that the person has deleted or replaced since stays as they left it.
        for place in rewrite.places:
            if upstream_behind(workspace, journal, file.path, place, file.entries.get(place)):
                file = _with_original(file, place, backup)
    return now, file


def _with_original(file: HostFile, place: Place, backup: HostFile) -> HostFile:
    """Put back how a server is reached. Later edits to its other keys, such as a timeout, stay."""
    if place not in backup.entries:
        return file.with_entries({place: None})
    original = member(backup.entries[place])
    others = without(file.entries[place], *LAUNCH_KEYS)
    wanted = {key: original[key] for key in original if key in LAUNCH_KEYS} | others
    file = file.with_entry_of(backup, place)
    return file if wanted == original else file.with_entries({place: wanted})
