"""`pratique serve` and `pratique stdio`."""

import json
import logging
from collections.abc import Coroutine
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from pratique.cli.options import WorkspaceOption, find_workspace
from pratique.cli.output import say
from pratique.manage.mistake import Mistake

PortOption = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="For hosts. 0 is any free port.")]
AdminPortOption = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="For the console and its API.")]
BindOption = Annotated[str, typer.Option(metavar="ADDRESS", help="Any but a loopback address needs auth.")]


def serve(
    port: PortOption = 8750,
    admin_port: AdminPortOption = 8751,
    bind: BindOption = "127.0.0.1",
    admin_bind: Annotated[str, typer.Option(metavar="ADDRESS", help="Any other needs auth.")] = "127.0.0.1",
    peer_url: Annotated[str | None, typer.Option(metavar="URL", help="Where other replicas reach this one.")] = None,
    linger: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="On SIGTERM, serve on while not ready.")] = 0,
    grace: Annotated[float, typer.Option(min=1, max=3600, metavar="SECONDS", help="Then wait for running calls.")] = 5,
    json_logs: Annotated[bool, typer.Option("--json-logs", help="Write the log as lines of JSON.")] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Serve the workspace over HTTP, taking up edits as they are made."""
    import asyncio

    from pratique.manage.passes import new_link
    from pratique.server.listeners import Replica, serving

    folder = find_workspace(workspace)

    async def run() -> None:
        async with serving(folder, bind, port, admin_port, admin_bind, Replica(peer_url, linger, grace)) as served:
            live = served.runtime.live
            if json_logs:  # A log is collected, so it gets no link.
                logging.getLogger("pratique").info("serving %s and the console at %s", served.url, served.admin_url)
                await asyncio.Event().wait()
            console = live.gates.release.settings.console
            link = console.url if console else await new_link(served.runtime.services, served.admin_url)
            mode = "callers need a token" if live.gates.release.settings.auth else "local mode, this machine only"
            say(("pratique", "bold"), f" serves {served.url} ({mode})", err=True)
            for name, gate in live.gates.by_name.items():
                say(f"{live.perimeter.public_url}/{gate.parts.upstream.protocol}/{name}", margin="  ", err=True)
            say(f"{live.perimeter.public_url}/mcp", ("  every MCP server together", "dim"), margin="  ", err=True)
            say(("console", "bold"), f"  {link}", err=True)
            await asyncio.Event().wait()

    _run_until_signalled(run(), _JsonLog() if json_logs else _Log())


def stdio(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="One upstream. By default, all.")] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Serve a host that launches a command."""
    from pratique.manage.naming import find_upstream
    from pratique.server.stdio import serve_stdio
    from pratique.workspace.load import load_settings

    # The current folder is the agent's, and an agent must not be able to choose its own gate.
    if workspace is None:
        raise Mistake("pratique stdio needs --workspace or PRATIQUE_WORKSPACE. It never uses the current folder.")
    folder = find_workspace(workspace)
    if name is not None and find_upstream(load_settings(folder), name).protocol == "a2a":
        raise Mistake(f"{name} is an A2A agent, and A2A has no stdio binding. Run: pratique serve")
    _run_until_signalled(serve_stdio(folder, name), _Log())


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = (f"{record.levelname.lower()}: ", "bold red" if record.levelno >= logging.ERROR else "bold yellow")
        try:
            for line in self.format(record).split("\n"):
                say(line, margin=level if record.levelno >= logging.WARNING else "", err=True)
        except OSError:
            return  # Nobody reads the log any more, which is no reason to stop serving.


class _JsonLog(logging.StreamHandler):  # type: ignore[type-arg]
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat()
        return json.dumps(
            {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": super().format(record)}
        )


def _run_until_signalled(work: Coroutine[Any, Any, None], handler: logging.Handler) -> None:
    import asyncio
    import gc
    import signal

    import uvloop

    logging.basicConfig(level=logging.WARNING, format="%(message)s", handlers=[handler])
    logging.getLogger("pratique").setLevel(logging.INFO)

    gc.freeze()  # What is imported lives for good.
    gc.set_threshold(20_000, 20, 20)

    async def run() -> None:
        task = asyncio.create_task(work)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    uvloop.run(run())
