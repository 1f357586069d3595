"""`pratique init` and `pratique add`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from pratique.cli.options import JsonOption, NameArgument, WorkspaceOption, find_workspace, folder
from pratique.cli.output import print_json, say, warn
from pratique.cli.running import warn_of_servers, with_services
from pratique.manage.mistake import Mistake


def init(
    directory: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="By default, the workspace.")] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Make a workspace with the starter policy. Files that exist are left alone."""
    from pratique.workspace.edit import create_workspace

    root = folder(directory or workspace)
    existed = (root / "pratique.yaml").exists()
    create_workspace(root)
    if existed:
        say(f"{root} is a workspace already.")
        return
    say(("Made a workspace in ", "green"), (str(root), "bold"))
    say(("pratique.yaml  ", "cyan"), "the upstreams, and who may call them", margin="  ")
    say(("policies/      ", "cyan"), "what is allowed, in Rego", margin="  ")
    say(("registry/      ", "cyan"), "the descriptors that you approve", margin="  ")
    say()
    move = "" if root == folder(None) else f"cd {shlex.quote(str(root))} && "
    say("Next: ", (f"{move}pratique import", "cyan"), "  or  ", ("pratique add NAME -- COMMAND…", "cyan"))


def add(
    name: NameArgument,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="What starts it.")] = None,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="Where it is served.")] = None,
    a2a: Annotated[bool, typer.Option("--a2a", help="The URL is an A2A agent's.")] = False,
    oauth: Annotated[bool, typer.Option("--oauth", help="Each caller signs in to the URL's service.")] = False,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A variable for the command.")] = None,
    header: Annotated[list[str] | None, typer.Option(metavar="'NAME: VALUE'", help="A header for the URL.")] = None,
    cwd: Annotated[str | None, typer.Option(metavar="DIR", help="The folder that the command starts in.")] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Add an upstream. Give a secret as '${env:NAME}' or '${file:PATH}', in single quotes."""
    from pratique.manage import adding
    from pratique.manage.reports import report

    variables, headers = _pairs("--env", env, "="), _pairs("--header", header, ":")
    new = adding.NewUpstream(command or (), url, cwd, variables, headers, is_agent=a2a, oauth={} if oauth else None)
    added = with_services(find_workspace(workspace), lambda services: adding.add(services, name, new, here=Path.cwd()))
    if as_json:
        print_json(report(upstream=name, origin=added.origin, warnings=added.warnings))
    else:
        say((f"Added {name}: ", "green"), url or shlex.join(added.origin["command"]))
        login = f"pratique login {name} && " if oauth else ""
        say("Nothing of it is served until you approve it: ", (f"{login}pratique approve {name}", "cyan"))
    for warning in added.warnings:
        warn(warning)
    warn_of_servers(added.behind)


def _pairs(option: str, given: list[str] | None, separator: str) -> dict[str, str]:
    """The messages quote nothing that was given, since any of it may be a secret."""
    pairs: dict[str, str] = {}
    for text in given or ():
        name, found, value = text.partition(separator)
        if not found or not name or any(character.isspace() for character in name):
            raise Mistake(f"Write {option} as 'NAME{separator}VALUE'.")
        if name in pairs:
            raise Mistake(f"Two {option} options have the same name. Keep one.")
        pairs[name] = value.strip() if separator == ":" else value
    return pairs
