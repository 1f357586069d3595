"""The `pratique console` command."""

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
from pratique.runtime.services import Services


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
        urls = [server.console for server in await live_servers(services) if server.console]
        if not urls:
            raise UsageError("No server is running. Start one with: pratique serve")
        return await passes.new_link(services, urls[-1])

    seconds = min(seconds_of("--lifetime", lifetime), 366 * 86400)
    say(with_services(workspace, work))
