"""The `pratique add` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from pratique.cli.options import JsonOption, NameArgument
from pratique.cli.output import print_report, say, warn
from pratique.cli.running import warn_of_servers, with_services
from pratique.cli.workspace import WorkspaceOption
from pratique.core.errors import UsageError
from pratique.manage.setup.add import NewUpstream, add_upstream


def add(
    name: NameArgument,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="What starts it.")
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Where it is served.")
    ] = None,
    a2a: Annotated[bool, typer.Option("--a2a", help="The URL is an A2A agent's.")] = False,
    oauth: Annotated[
        bool, typer.Option("--oauth", help="Each caller signs in to the URL's service.")
    ] = False,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A variable for the command.")
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option(metavar="'NAME: VALUE'", help="A header for the URL.")
    ] = None,
    cwd: Annotated[
        str | None, typer.Option(metavar="DIR", help="The folder that the command starts in.")
    ] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    if command and command[0].lower().startswith(("http://", "https://")):
        raise typer.BadParameter("That is a URL and no command, so put --url before it.")
    variables, headers = _pairs("--env", env, "="), _pairs("--header", header, ":")
    new = NewUpstream(
        command or (), url, cwd, variables, headers, is_agent=a2a, oauth={} if oauth else None
    )
    added = with_services(workspace, add_upstream, name, new, here=Path.cwd())
    if as_json:
        print_report(upstream=name, origin=added.origin, warnings=added.warnings)
    else:
        say((f"Added {name}: ", "green"), url or shlex.join(added.origin["command"]))
        login = f"pratique login {name} && " if oauth else ""
        say(
            "Nothing of it is served until you approve it: ",
            (f"{login}pratique approve {name}", "cyan"),
        )
    for warning in added.warnings:
        warn(warning)
    warn_of_servers(added.behind)


def _pairs(option: str, given: list[str] | None, separator: str) -> dict[str, str]:
    """Parse repeated name and value options. Errors quote no input, since it may be a secret."""
    pairs: dict[str, str] = {}
    for text in given or ():
        name, found, value = text.partition(separator)
        if not found or not name or any(character.isspace() for character in name):
            raise UsageError(f"Write {option} as 'NAME{separator}VALUE'.")
        if name in pairs:
            raise UsageError(f"Two {option} options have the same name. Keep one.")
        pairs[name] = value.strip() if separator == ":" else value
    return pairs
