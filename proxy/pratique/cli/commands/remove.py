"""The `pratique remove` command."""

import shlex
from pathlib import Path

from pratique.cli.options import NameArgument, YesOption
from pratique.cli.output import ask_person, exit_if, say, warn
from pratique.cli.running import warn_of_servers, with_services
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.manage.lookup import find_upstream
from pratique.manage.setup import secret_storage
from pratique.manage.setup.hosts.hostfile import HostFile
from pratique.manage.setup.hosts.known import HOSTS
from pratique.manage.setup.hosts.restoring import delete_entries, entries_of
from pratique.manage.setup.remove import Removed, remove_upstream, secrets_only_of
from pratique.runtime.services import Services
from pratique.workspace import edit
from pratique.workspace.journal import journal_of, read_journal
from pratique.workspace.load import load_settings


def remove(name: NameArgument, yes: YesOption = False, workspace: WorkspaceOption = None) -> None:
    async def work(services: Services) -> Removed:
        with journal_of(folder) as journal:
            delete_entries(folder, journal, name)
            return await remove_upstream(services, journal, name)

    folder = find_workspace(workspace)
    upstream = find_upstream(load_settings(folder), name)
    edit.without_upstream(folder, name)  # If this fails, it does so before anything is changed.
    before = read_journal(folder)
    entries = entries_of(folder, before, name)
    secrets = {each: secret_storage.is_own(folder, each) for each in secrets_only_of(folder, name)}

    say((name, "bold"), "  ", (upstream.url or shlex.join(upstream.command or ()), "dim"))
    say("This removes its settings, pins, findings, allowances and sign-ins. Its evidence stays.")
    for file, place in entries:
        say(f"It deletes the entry {place[-1]} from {file.path}")
    for reference, is_own in secrets.items():
        say(f"It {'deletes' if is_own else 'leaves'} the secret {reference}")
    exit_if(not (yes or ask_person(f"Remove {name}?", "removed")))

    removed = with_services(folder.root, work)
    say((f"Removed {name}.", "green"))
    if hosts := ", ".join(dict.fromkeys(file.host.name for file, _ in entries)):
        say(f"Restart {hosts} for it to take effect.")
    for each in (each for each in before.imports if each.upstream == name):
        if each.place in HostFile.read(Path(each.file), HOSTS[each.host]).entries:
            warn(f"{each.file} still lists {each.place[-1]}, and not through pratique.")
    for warning in removed.warnings:
        warn(warning)
    warn_of_servers(removed.behind)
    exit_if(removed.warnings)
