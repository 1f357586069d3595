"""`pratique import` and `pratique connect`."""

from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pratique.cli.options import JsonOption, WorkspaceOption, find_workspace
from pratique.cli.output import NEEDS_ATTENTION, count, print_json, say, warn
from pratique.cli.progress import showing_progress
from pratique.cli.running import warn_of_servers, with_services
from pratique.manage.mistake import Mistake

if TYPE_CHECKING:
    from pratique.manage.hosts.connecting import Plan, Written
    from pratique.manage.hosts.importing import Imported
    from pratique.runtime.services import Services

_STYLES = {"added": "green", "known": "dim", "skipped": "dim", "failed": "bold red", "+": "green", "-": "red"}
_HOSTS = "claude-desktop, claude-code, cursor, gemini, vscode, codex or windsurf."


def import_(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="By default, every one that is found.")] = None,
    project: Annotated[Path, typer.Option(metavar="DIR", help="Where to look for project-level files.")] = Path(),
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Add the servers of a host's configuration as upstreams. The host's file is not changed."""
    from pratique.manage.hosts.importing import found_files, import_files
    from pratique.manage.reports import report
    from pratique.manage.servers import servers_behind

    async def work(services: "Services") -> list["Imported"]:
        results = await import_files(services, paths)
        warn_of_servers(await servers_behind(services))
        return results

    folder = find_workspace(workspace)
    paths = [_absolute(file)] if file else found_files(_absolute(project))
    if not paths:
        raise Mistake("No host's configuration was found. Name one: pratique import FILE")
    results = with_services(folder, work)
    if as_json:
        print_json(report(servers=[asdict(each) for each in results]))
    else:
        _print_imported(results)
    if any(each.state == "failed" for each in results):
        raise typer.Exit(NEEDS_ATTENTION)


def connect(
    host: Annotated[str, typer.Argument(metavar="HOST", help=_HOSTS)],
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Only these upstreams.")] = None,
    write: Annotated[bool, typer.Option("--write", help="Rewrite the host's file, keeping a backup.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take back the last --write.")] = False,
    file: Annotated[Path | None, typer.Option("--file", metavar="FILE", help="In place of the usual file.")] = None,
    client_id: Annotated[str | None, typer.Option(metavar="ID", help="The host's client at your issuer.")] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Print the entries that point a host at the proxy, or put them in its file."""
    from pratique.manage.hosts import connecting
    from pratique.manage.hosts.known import host_named

    async def rewrite(services: "Services") -> list["Written"]:
        with showing_progress() as progress:
            return await connecting.write(services, wanted, progress)

    if write and undo:
        raise Mistake("Give either --write or --undo.")
    folder = find_workspace(workspace)
    wanted = connecting.Wanted(host_named(host), names or (), file and _absolute(file), client_id)
    if not (write or undo):
        _print_plans(with_services(folder, lambda services: connecting.plans(services, wanted)))
        return
    results = connecting.undo(folder, wanted) if undo else with_services(folder, rewrite)
    for each in results:
        _print_written(each, "Restored from" if undo else "Rewritten. The backup is")
    if not results:
        say("There is nothing to undo." if undo else "There is no upstream to connect. Run: pratique import")
    if any(each.diff for each in results):
        say(f"Restart {host} for it to take effect.")
    if any(each.left for each in results):
        raise typer.Exit(NEEDS_ATTENTION)


def _absolute(path: Path) -> Path:
    return path.expanduser().absolute()


def _print_imported(results: list["Imported"]) -> None:
    for file, servers in groupby(results, lambda each: each.file):
        say((file, "bold"))
        for each in servers:
            renamed = f" as {each.upstream}" if each.upstream not in (None, each.server) else ""
            say(each.server, renamed, margin=(f"  {each.state:<9}", _STYLES[each.state]))
            for line in (line for note in each.notes for line in note.split("\n")):
                say((line, "dim"), margin=" " * 11)
    if added := sum(each.state == "added" for each in results):
        say(f"Added {count(added, 'upstream')}. Next: ", ("pratique approve", "cyan"))
    else:
        say("Nothing was added." if results else "It lists no servers.")


def _print_plans(plans: list["Plan"]) -> None:
    from pratique.manage.hosts.hostfile import HostFile

    for plan in plans:
        say((f"For {plan.file.path}:", "dim"), err=True)
        for line in HostFile.of(plan.file.path, "", plan.file.host).with_entries(plan.entries).text.strip().split("\n"):
            say(line)
    if not plans:
        say("There is no upstream to connect. Run: pratique import", err=True)


def _print_written(written: "Written", done: str) -> None:
    say((str(written.path), "bold"))
    for line in written.diff:
        say((line.expandtabs(4), _STYLES.get(line[:1], "dim")), margin="  ")
    if written.diff and written.backup:
        say(f"{done} {written.backup}")
    elif not written.diff:
        say("It is unchanged.")
    for name, why in written.left.items():
        warn(f"{name} is left as it was. {why}")
