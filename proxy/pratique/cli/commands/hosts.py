"""The `pratique import` and `pratique connect` commands."""

import asyncio
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from pratique.cli.options import JsonOption
from pratique.cli.output import count, exit_if, print_report, say, say_lines, warn
from pratique.cli.progress import showing_progress
from pratique.cli.running import warn_of_servers, with_services
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.core.errors import UsageError
from pratique.core.jsonrpc import without
from pratique.manage.diagnose.servers import servers_behind
from pratique.manage.setup.hosts import connecting, restoring
from pratique.manage.setup.hosts.changes import Written
from pratique.manage.setup.hosts.connecting import Plan
from pratique.manage.setup.hosts.hostfile import HostFile
from pratique.manage.setup.hosts.importing import Imported, found_files, import_files
from pratique.manage.setup.hosts.known import host_named
from pratique.runtime.services import Services

_STYLES = {
    "added": "green",
    "known": "dim",
    "skipped": "dim",
    "failed": "bold red",
    "+": "green",
    "-": "red",
}
_HOSTS = "claude-desktop, claude-code, cursor, gemini, vscode, codex, windsurf, zed or opencode."


def import_(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="By default, every one that is found.")
    ] = None,
    project: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to look for project-level files.")
    ] = Path(),
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    async def work(services: Services) -> list[Imported]:
        results = await import_files(services, paths, _absolute(project), is_named=bool(file))
        warn_of_servers(await servers_behind(services))
        return results

    find_workspace(workspace)  # A missing workspace is reported before a missing file.
    paths = [_absolute(file)] if file else found_files(_absolute(project))
    if not paths:
        raise UsageError("No host's configuration was found. Name one: pratique import FILE")
    results = with_services(workspace, work)
    if as_json:
        print_report(servers=[without(asdict(each), "place") for each in results])
    else:
        print_imported(results)
        _print_next_step(results)
    exit_if(any(each.state == "failed" for each in results))


def connect(
    host: Annotated[str, typer.Argument(metavar="HOST", help=_HOSTS)],
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Only these upstreams or tool sets."),
    ] = None,
    write: Annotated[
        bool, typer.Option("--write", help="Rewrite the host's file, keeping a backup.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take back the last --write.")] = False,
    file: Annotated[
        Path | None, typer.Option("--file", metavar="FILE", help="In place of the usual file.")
    ] = None,
    client_id: Annotated[
        str | None, typer.Option(metavar="ID", help="The host's client at your issuer.")
    ] = None,
    workspace: WorkspaceOption = None,
) -> None:

    if write and undo:
        raise UsageError("Give either --write or --undo.")
    folder = find_workspace(workspace)
    wanted = connecting.ConnectRequest(
        host_named(host), names or (), file and _absolute(file), client_id
    )
    plans = [] if undo else with_services(workspace, connecting.plans, wanted)
    for warning in (warning for plan in plans for warning in plan.warnings):
        warn(warning)
    if not (write or undo):
        _print_plans(plans)
        return
    if undo:
        results = asyncio.run(restoring.undo(folder, wanted.host, wanted.file))
    else:
        with showing_progress() as progress:
            results = with_services(workspace, connecting.write, wanted, progress)
    for each in results:
        _print_written(each, "Restored from" if undo else "Rewritten. The backup is")
    if not results:
        say(
            "There is nothing to undo."
            if undo
            else "There is no upstream to connect. Run: pratique import"
        )
    if any(each.diff for each in results):
        say(f"Restart {host} for it to take effect.")
    exit_if(any(each.left for each in results))


def _absolute(path: Path) -> Path:
    return path.expanduser().absolute()


def print_imported(results: list[Imported]) -> None:
    for file, servers in groupby(results, lambda each: each.file):
        say((file, "bold"))
        for each in servers:
            renamed = f" as {each.upstream}" if each.upstream not in (None, each.server) else ""
            say(each.server, renamed, margin=(f"  {each.state:<9}", _STYLES[each.state]))
            for line in (line for note in each.notes for line in note.split("\n")):
                say((line, "dim"), margin=" " * 11)


def _print_next_step(results: list[Imported]) -> None:
    if added := sum(each.state == "added" for each in results):
        say(f"Added {count(added, 'upstream')}. Next: ", ("pratique approve", "cyan"))
    else:
        say("Nothing was added." if results else "It lists no servers.")


def _print_plans(plans: list[Plan]) -> None:

    for plan in plans:
        say((f"For {plan.file.path}:", "dim"), err=True)
        empty = HostFile.of(plan.file.path, "", plan.file.host)
        say_lines(empty.with_entries(plan.entries).text.strip())
    if not plans:
        say("There is no upstream to connect. Run: pratique import", err=True)


def _print_written(written: Written, done: str) -> None:
    say((str(written.path), "bold"))
    for line in written.diff:
        say((line.expandtabs(4), _STYLES.get(line[:1], "dim")), margin="  ")
    if written.diff and written.backup:
        say(f"{done} {written.backup}")
    elif not written.diff:
        say("It is unchanged.")
    for note in written.notes:
        say(note)
    for name, why in written.left.items():
        warn(f"{name} is left as it was. {why}")
