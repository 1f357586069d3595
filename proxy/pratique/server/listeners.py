"""The two listeners, from binding their ports to draining them."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass

import uvicorn

from pratique.core.tasks import cancel
from pratique.identity.perimeter import Perimeter
from pratique.net.asgi import Receive, Scope, Send
from pratique.runtime.runtime import Place, Runtime, running
from pratique.runtime.services import open_services
from pratique.server.management import Management
from pratique.server.routes import Routes
from pratique.workspace.folder import Workspace
from pratique.workspace.load import load_settings

DRAIN = 5
"""Seconds that running calls are given when the server stops."""
KEEP_ALIVE = 75
"""Seconds. A balancer must be the one to close an idle connection, and most do so after 60."""
LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Serving:
    url: str
    admin_url: str
    runtime: Runtime


@asynccontextmanager
async def serving(workspace: Workspace, bind: str, port: int, admin_port: int) -> AsyncIterator[Serving]:
    """Port 0 is any free one. Nothing is accepted until the release has loaded."""
    Perimeter(load_settings(workspace), bind, port)  # An address that local mode refuses is never even bound.
    async with AsyncExitStack() as stack:
        hosts = stack.enter_context(_bound(bind, port, "--port"))
        people = stack.enter_context(_bound(LOOPBACK, admin_port, "--admin-port"))
        services = await stack.enter_async_context(open_services(workspace, "serve"))
        runtime = await stack.enter_async_context(running(services, Place(bind, hosts.getsockname()[1])))
        routes = Routes(runtime)
        stack.push_async_callback(routes.close)
        await stack.enter_async_context(_listening(Management(runtime), people))
        await stack.enter_async_context(_listening(routes, hosts))
        stack.callback(routes.end_streams)
        yield Serving(_url(hosts), _url(people), runtime)


def _bound(address: str, port: int, flag: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=2048)
    except OSError as error:
        cause = (error.strerror or "").partition(" (while")[0]
        raise OSError(f"{address} port {port} can't be served: {cause}. Choose another with {flag}.") from None


def _url(bound: socket.socket) -> str:
    address, port = bound.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command handles signals, for both listeners."""
        yield


@asynccontextmanager
async def _listening(
    app: Callable[[Scope, Receive, Send], Awaitable[None]], bound: socket.socket
) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=DRAIN,
    )
    # Accepted connections inherit it. Without it, a body waits 40 ms behind its headers.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = _Server(config)
    task = asyncio.create_task(server.serve([bound]))
    try:
        yield
    finally:
        while not (server.started or task.done()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        server.should_exit = True
        await task
        await cancel(*server.server_state.tasks)
        for connection in list(server.server_state.connections):
            connection.transport.abort()
