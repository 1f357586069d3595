"""The `pratique login` and `pratique logout` commands."""

import sys
import threading
import webbrowser
from typing import Annotated

import typer

from pratique.cli.options import AllCallersOption, NameArgument
from pratique.cli.output import count, say
from pratique.cli.running import with_services
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.manage.access import logins
from pratique.manage.lookup import find_upstream
from pratique.workspace.access import ApiKeySettings
from pratique.workspace.load import load_settings


def login(
    name: NameArgument,
    port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            metavar="N",
            help="The port to which the browser returns: by default that of redirect_url, or 8752.",
        ),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the link, besides printing it.")] = True,
    workspace: WorkspaceOption = None,
) -> None:
    def show(url: str) -> None:
        say(f"To sign in to {name}, open:")
        # The URL is not wrapped, so that it can be copied. It is known to be printable ASCII.
        print(url, flush=True)
        if browser:
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    credential = find_upstream(load_settings(find_workspace(workspace)), name).credential
    if isinstance(credential, ApiKeySettings):
        with_services(workspace, logins.enter_key, name, _read_key(name, credential.help))
    else:
        with_services(workspace, logins.login, name, port, show)
    say((f"Signed in to {name}.", "green"))


def logout(
    name: NameArgument,
    caller: Annotated[
        str | None, typer.Option(metavar="SUBJECT", help="This caller, in place of yourself.")
    ] = None,
    everybody: AllCallersOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    removed = with_services(workspace, logins.logout, name, caller, everybody)
    say(f"Signed {count(removed, 'caller')} out of {name}.")


def _read_key(name: str, advice: str | None) -> str:
    """Read a key without showing it. As an option, it would stay in the shell's history."""
    if not sys.stdin.isatty():
        return sys.stdin.buffer.readline(8192).decode(errors="replace")
    if advice:
        say(advice)
    return str(typer.prompt(f"Your API key for {name}", hide_input=True))
