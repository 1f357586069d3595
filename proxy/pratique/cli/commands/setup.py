"""The `pratique setup` and `pratique disconnect` commands."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from pratique.cli.commands.hosts import print_imported
from pratique.cli.options import FullOption, YesOption
from pratique.cli.output import ask_person, count, exit_if, say, say_lines, warn
from pratique.cli.progress import showing_progress
from pratique.cli.running import warn_of_servers, with_services
from pratique.cli.summary import UpstreamSummary, print_sections
from pratique.cli.workspace import WorkspaceOption, absolute_folder, find_workspace
from pratique.core.errors import UsageError
from pratique.manage.access.acts import local_person
from pratique.manage.review.approve import admit
from pratique.manage.review.reviews import note_shown
from pratique.manage.setup import guarding
from pratique.manage.setup.guarding import SetupProposal
from pratique.manage.setup.hosts import connecting, restoring
from pratique.manage.setup.hosts.changes import Written
from pratique.manage.setup.hosts.importing import GUARDED, found_files
from pratique.manage.setup.hosts.known import HOSTS, host_named
from pratique.manage.setup.hosts.unguarded import setup_command
from pratique.runtime.services import Services
from pratique.workspace.edit import create_workspace
from pratique.workspace.folder import Workspace
from pratique.workspace.personal import enclosing_workspace, personal_workspace
from pratique.workspace.problems import BrokenWorkspace


def setup(
    project: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also take the servers in this project's files."),
    ] = None,
    full: FullOption = False,
    yes: YesOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    project = project and project.expanduser().absolute()
    if project and not project.is_dir():
        raise UsageError(f"{project} is not a folder.")
    folder = Workspace(absolute_folder(workspace)) if workspace else personal_workspace()
    if not folder.settings_file.exists():
        create_workspace(folder.root)
        say(("Made a workspace in ", "green"), (str(folder.root), "bold"))
    offer, is_whole = with_services(folder.root, _show_offer, project, full)
    if offer.imports:
        exit_if(not (yes or ask_person("Go ahead?", "approved or connected")))
        is_whole &= with_services(folder.root, _carry_out, offer)
    if offer.left:
        say(
            (f"Still unguarded: {', '.join(offer.left)}. ", "yellow"),
            "When that is mended, run again: ",
            (setup_command(folder), "cyan"),
        )
        say(("If you delete one from its host instead, also run: pratique remove NAME", "dim"))
    if not workspace and (here := enclosing_workspace()) and here != folder:
        say((f"{here.root} is a workspace too. Commands that you run inside it use it.", "dim"))
    exit_if(offer.left or not is_whole)


def disconnect(
    hosts: Annotated[
        list[str] | None, typer.Argument(metavar="[HOST]...", help="By default, every host.")
    ] = None,
    workspace: WorkspaceOption = None,
) -> None:
    folder = find_workspace(workspace)
    names = [host_named(name).name for name in hosts or HOSTS]
    results = asyncio.run(restoring.disconnect(folder, names))
    for each in results:
        if each.problem:
            warn(f"{each.host} is still connected: {each.problem}")
        else:
            _print_written(each.host, each.written, "put back")
    if not results:
        say(f"No {'such ' * bool(hosts)}host is connected to {folder.root}")
    elif changed := dict.fromkeys(each.host for each in results if each.written.servers):
        say(f"Restart {', '.join(changed)}. The workspace stays in {folder.root}")
    exit_if(any(each.problem or each.written.left for each in results))


async def _show_offer(
    services: Services, project: Path | None, full: bool
) -> tuple[SetupProposal, bool]:
    """Import and review. Return the offer, and whether every host's file could be imported."""
    paths = guarding.host_files(services, project)
    with showing_progress() as progress:
        progress("hosts", "reading their files")
        results, imports = await guarding.import_unguarded(services, paths, project)
    print_imported([each for each in results if GUARDED not in each.notes])
    for path in (path for path in found_files(Path.cwd()) if path not in paths):
        say((f"{path} is a project's file, so it is left out. To take it: --project .", "dim"))
    is_whole = all(each.state != "failed" for each in results)
    if not imports:
        nothing = "No host lists a server yet. Add one to your host, and run this again."
        say("There is no server to take in." if results else nothing)
        return SetupProposal((), {}, ()), is_whole

    with showing_progress() as progress:
        offer = await guarding.offer(services, imports, progress)
    if new := [each for each in offer.proposals if each.terms]:
        say()
        print_sections(
            [UpstreamSummary(it.review, it.entries, it.terms, set(it.entries * full)) for it in new]
        )
    for proposal in new:
        await note_shown(services, proposal.review, proposal.entries)
    for name, cause in offer.left.items():
        say()
        say((name, "bold underline"), (" stays in its host as it is, unguarded.", "yellow"))
        say_lines(cause, margin="  ")
    say()
    await _print_question(services, offer, [each.review.upstream for each in new], full)
    return offer, is_whole


async def _print_question(
    services: Services, offer: SetupProposal, new: Sequence[str], full: bool
) -> None:
    if new:
        say(("To approve: ", "bold"), ", ".join(new))
        if not full:
            say(("To read their whole text first, answer no and add --full.", "dim"))
    for host in dict.fromkeys(each.host for each in offer.imports):
        try:
            plans = await guarding.plans(services, host, offer.imports)
        except (UsageError, BrokenWorkspace) as failure:
            warn(f"{host} can't be connected: {failure}")
            continue
        for plan in plans:
            servers = count(len(plan.entries), "server")
            say(("To connect: ", "bold"), f"{servers} of {host}, in {_from_home(plan.file.path)}")
            for warning in plan.warnings:
                warn(warning)


async def _carry_out(services: Services, offer: SetupProposal) -> bool:
    """Approve and connect, and return whether all of it succeeded."""
    failing, changed, is_whole = {}, [], True
    for proposal in offer.proposals:
        try:
            warn_of_servers(await admit(services, proposal, local_person()))
        except (UsageError, BrokenWorkspace) as failure:
            failing[proposal.review.upstream] = str(failure)
    for host in dict.fromkeys(each.host for each in offer.imports):
        try:
            for plan in await guarding.plans(services, host, offer.imports):
                written = await connecting.write_plan(services.workspace, plan, failing)
                _print_written(host, written, "connected")
                changed += [host] if written.servers and host not in changed else []
                is_whole &= not written.left
        except (UsageError, BrokenWorkspace) as failure:
            warn(f"{host} is not connected: {failure}")
            is_whole = False
    if changed:
        say((f"Restart {', '.join(changed)}", "bold"), " for it to take effect.")
        say("To see what waits for you: ", ("pratique status", "cyan"))
        say("To put the hosts back:     ", ("pratique disconnect", "cyan"))
    return is_whole


def _from_home(path: Path) -> Path:
    return "~" / path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else path


def _print_written(host: str, written: Written, done: str) -> None:
    servers = ", ".join(written.servers) or "nothing"
    say((host, "bold"), (f" {done}: ", "green"), servers)
    say_lines(*written.notes, margin="  ")
    for name, why in written.left.items():
        warn(f"{name} is left as it was in {written.path}. {why}")
