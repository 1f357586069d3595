"""The `pratique console` command."""

import asyncio
from typing import Annotated, Literal

import typer

from pratique.cli.options import seconds_of
from pratique.cli.output import say
from pratique.cli.running import with_services
from pratique.cli.workspace import WorkspaceOption
from pratique.console import passes
from pratique.core.errors import UsageError
from pratique.manage.access.acts import local_person
from pratique.manage.diagnose.servers import live_servers
from pratique.relay.link import connect
from pratique.runtime.services import Services
from pratique.workspace.load import load_settings


def console(
    token: Annotated[
        bool, typer.Option("--token", help="Print a token for the API, in place of a link.")
    ] = False,
    role: Annotated[
        Literal["viewer", "approver", "maintainer"], typer.Option(help="The token's.")
    ] = "maintainer",
    lifetime: Annotated[str, typer.Option(metavar="DURATION", help="The token's.")] = "8h",
    end_all: Annotated[
        bool, typer.Option("--sign-out-all", help="End every link, session and token.")
    ] = False,
    workspace: WorkspaceOption = None,
) -> None:
    async def work(services: Services) -> str:
        if end_all:
            await passes.end_all(services)
            return "Everybody is signed out of the console."
        if token:
            return await passes.issue(
                services, "token", {"name": local_person(), "role": role.upper()}, seconds
            )
        return await passes.new_link(services, await _console_url(services))

    seconds = min(seconds_of("--lifetime", lifetime), 366 * 86400)
    say(with_services(workspace, work))


async def _console_url(services: Services) -> str:
    """Return the console of `pratique serve`, or else that of the background proxy."""
    for server in reversed(await live_servers(services)):
        if server.url and server.console:
            return server.console
    # The proxy itself is asked, because the store lists one that was killed for a while.
    if load_settings(services.workspace).auth is None:
        hello = {"wants": "console", "is_new": True}
        link = await asyncio.to_thread(connect, str(services.workspace.root), hello)
        link.close()
        if url := link.greeting["console"]:
            return str(url)
    raise UsageError("No server is running. Start one with: pratique serve")
