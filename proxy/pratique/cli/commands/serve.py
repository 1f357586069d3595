"""The `pratique serve` command."""

import asyncio
import logging
import socket
from contextlib import AsyncExitStack
from typing import Annotated

import typer

from pratique.cli.output import say
from pratique.cli.serving import JsonLog, TextLog, run_until_signalled
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.console.passes import new_link
from pratique.server.listeners import Serving, serving
from pratique.server.workers import Inherited, Workers, until_dismissed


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
    workers: Annotated[
        int, typer.Option(min=1, max=64, metavar="N", help="How many processes serve hosts.")
    ] = 1,
    worker: Annotated[tuple[int, str] | None, typer.Option(hidden=True)] = None,
    workspace: WorkspaceOption = None,
) -> None:
    folder = find_workspace(workspace)
    if workers > 1 and peer_url:
        raise typer.BadParameter("Each worker has its own address, so leave out --peer-url.")
    inherited = Inherited(socket.socket(fileno=worker[0]), worker[1]) if worker else None
    options = [f"--workspace={folder.root}", f"--bind={bind}", f"--linger={linger}"]
    options += [f"--grace={grace}", *(["--json-logs"] if json_logs else [])]

    async def run() -> None:
        # Workers drain while this process does, and it ends only after them.
        async with (
            AsyncExitStack() as last,
            serving(
                folder,
                bind,
                port,
                admin_port,
                admin_bind,
                peer_url=peer_url,
                linger=linger,
                grace=grace,
                has_workers=workers > 1 or bool(inherited),
                inherited=inherited,
            ) as served,
            AsyncExitStack() as first,
        ):
            if inherited:
                await until_dismissed()
                return
            others = Workers(workers - 1, options, Inherited(served.hosts, served.admin_url))
            first.push_async_callback(others.stop)
            last.push_async_callback(others.ended)
            if json_logs:  # Logs are collected elsewhere, so they must hold no sign-in link.
                logging.getLogger("pratique").info(
                    "serving %s and the console at %s", served.url, served.admin_url
                )
            else:
                await _say_addresses(served)
            await asyncio.Event().wait()

    run_until_signalled(run(), JsonLog() if json_logs else TextLog())


async def _say_addresses(served: Serving) -> None:
    live = served.runtime.live
    console = live.release.settings.console
    link = console.url if console else await new_link(served.runtime.services, served.admin_url)
    mode = "callers need a token" if live.release.settings.auth else "local mode, this machine only"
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
