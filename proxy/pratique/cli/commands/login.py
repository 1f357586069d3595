"""The `pratique login` and `pratique logout` commands."""

import threading
import webbrowser
from typing import Annotated

import typer

from pratique.cli.options import AllCallersOption, NameArgument
from pratique.cli.output import count, say
from pratique.cli.running import with_services
from pratique.cli.workspace import WorkspaceOption
from pratique.manage.access import logins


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
