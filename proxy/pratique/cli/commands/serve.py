"""The `pratique serve` command."""

import asyncio
import logging
from typing import Annotated

import typer

from pratique.cli.output import say
from pratique.cli.serving import JsonLog, TextLog, run_until_signalled
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.console.passes import new_link
from pratique.server.listeners import serving


def serve(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="For hosts. 0 is any free port.")
    ] = 8750,
    admin_port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="For the console and its API.")
    ] = 8751,
    bind: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but a loopback address needs auth.")
    ] = "127.0.0.1",
    admin_bind: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any other needs auth.")
    ] = "127.0.0.1",
    peer_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where other replicas reach this one.")
    ] = None,
    linger: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="On SIGTERM, serve on while not ready.")
    ] = 0,
    grace: Annotated[
        float, typer.Option(min=1, max=3600, metavar="SECONDS", help="Then wait for running calls.")
    ] = 5,
    json_logs: Annotated[
        bool, typer.Option("--json-logs", help="Write the log as lines of JSON.")
    ] = False,
    workspace: WorkspaceOption = None,
) -> None:
    folder = find_workspace(workspace)

    async def run() -> None:
        async with serving(
            folder,
            bind,
            port,
            admin_port,
            admin_bind,
            peer_url=peer_url,
            linger=linger,
            grace=grace,
        ) as served:
            live = served.runtime.live
            if json_logs:  # Logs are collected elsewhere, so they must hold no sign-in link.
                logging.getLogger("pratique").info(
                    "serving %s and the console at %s", served.url, served.admin_url
                )
                await asyncio.Event().wait()
            console = live.release.settings.console
            link = (
                console.url
                if console
                else await new_link(served.runtime.services, served.admin_url)
            )
            mode = (
                "callers need a token"
                if live.release.settings.auth
                else "local mode, this machine only"
            )
            say(("pratique", "bold"), f" serves {served.url} ({mode})", err=True)
            for name, upstream in live.release.settings.upstreams.items():
                say(
                    f"{live.perimeter.public_url}/{upstream.protocol}/{name}",
                    margin="  ",
                    err=True,
                )
            for name in live.release.settings.toolsets:
                url = f"{live.perimeter.public_url}/mcp/{name}"
                say(url, ("  a tool set", "dim"), margin="  ", err=True)
            say(
                f"{live.perimeter.public_url}/mcp",
                ("  every MCP server together", "dim"),
                margin="  ",
                err=True,
            )
            say(("console", "bold"), f"  {link}", err=True)
            await asyncio.Event().wait()

    run_until_signalled(run(), JsonLog() if json_logs else TextLog())
