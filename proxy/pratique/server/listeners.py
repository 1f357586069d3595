"""The two listeners, from binding their ports to draining them."""

import asyncio
import math
import socket
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

import uvicorn

from pratique.core.tasks import cancel
from pratique.identity.perimeter import Perimeter
from pratique.runtime.building import Place
from pratique.runtime.runtime import Runtime, running
from pratique.runtime.services import open_services
from pratique.server.handover import App
from pratique.server.heads import BoundedHeads
from pratique.server.management import Management
from pratique.server.routes import Routes
from pratique.workspace.folder import Workspace
from pratique.workspace.load import load_settings
from pratique.workspace.problems import BrokenWorkspace, Problem
from pratique.workspace.references import References
from pratique.workspace.settings import Settings

KEEP_ALIVE = 75
"""Seconds. A balancer must be the one to close an idle connection, and most do so after 60."""
LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Replica:
    peer_url: str | None = None
    """By default the bound address, or this machine's own where all are bound."""
    linger: float = 0
    """Seconds for which a stopping server goes on serving with `/readyz` failing, so that a balancer can notice."""
    grace: float = 5
    """Seconds that running calls are then given."""


@dataclass(frozen=True)
class Serving:
    url: str
    admin_url: str
    runtime: Runtime


@asynccontextmanager
async def serving(
    workspace: Workspace,
    bind: str,
    port: int,
    admin_port: int,
    admin_bind: str = LOOPBACK,
    replica: Replica = Replica(),
) -> AsyncIterator[Serving]:
    """Port 0 is any free one. Nothing is accepted until the release has loaded."""
    settings = load_settings(workspace)
    Perimeter(settings, bind, port)  # An address that local mode refuses is never even bound.
    if admin_bind != LOOPBACK and settings.auth is None:
        raise BrokenWorkspace(
            Problem("pratique.yaml", None, "without auth, only loopback is served. Add auth, or leave out --admin-bind")
        )
    tls = _tls(settings, References(workspace.root))
    async with AsyncExitStack() as stack:
        hosts = stack.enter_context(_bound(bind, port, "--port"))
        people = stack.enter_context(_bound(admin_bind, admin_port, "--admin-port"))
        services = await stack.enter_async_context(open_services(workspace, "serve"))
        place = Place(
            bind, hosts.getsockname()[1], console=_url(people, tls), peer=replica.peer_url or _peer_url(hosts, tls)
        )
        runtime = await stack.enter_async_context(running(services, place))
        routes = Routes(runtime)
        stack.push_async_callback(routes.close)
        await stack.enter_async_context(_listening({people: Management(runtime), hosts: routes}, tls, replica.grace))
        stack.callback(routes.end_streams)
        stack.push_async_callback(_linger, runtime, replica.linger)
        yield Serving(_url(hosts, tls), _url(people, tls), runtime)


async def _linger(runtime: Runtime, seconds: float) -> None:
    runtime.is_draining = True
    await asyncio.sleep(seconds)


def _peer_url(bound: socket.socket, tls: ssl.SSLContext | None) -> str:
    address, port = bound.getsockname()[:2]
    if address in ("0.0.0.0", "::"):
        with suppress(OSError):
            return f"{'https' if tls else 'http'}://{socket.gethostbyname(socket.gethostname())}:{port}"
    return _url(bound, tls)


def _bound(address: str, port: int, flag: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=2048)
    except OSError as error:
        cause = (error.strerror or "").partition(" (while")[0]
        raise OSError(f"{address} port {port} can't be served: {cause}. Choose another with {flag}.") from None


def _tls(settings: Settings, references: References) -> ssl.SSLContext | None:
    if settings.tls is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate, key = settings.tls.certificate, settings.tls.key
    try:
        context.load_cert_chain(references.path(certificate), key and references.path(key), password="")
    except OSError:
        cause = "the files of tls must exist, be PEM with no password, and fit together"
        raise BrokenWorkspace(Problem("pratique.yaml", None, cause)) from None
    return context


def _url(bound: socket.socket, tls: ssl.SSLContext | None) -> str:
    address, port = bound.getsockname()[:2]
    address = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(address, address)
    return f"{'https' if tls else 'http'}://{f'[{address}]' if ':' in address else address}:{port}"


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stopping = asyncio.Event()

    async def main_loop(self) -> None:
        """Uvicorn's own wakes ten times a second to see whether it should stop. The tick only sets the date header."""
        while not await self.on_tick(0):
            with suppress(TimeoutError):
                await asyncio.wait_for(self.stopping.wait(), 1)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command handles signals, for both listeners."""
        yield


@asynccontextmanager
async def _listening(
    apps: Mapping[socket.socket, App], tls: ssl.SSLContext | None, grace: float
) -> AsyncIterator[None]:
    servers = [_server(app, bound, tls, grace) for bound, app in apps.items()]
    tasks = [asyncio.create_task(server.serve([bound])) for server, bound in zip(servers, apps, strict=True)]
    try:
        yield
    finally:
        await asyncio.gather(*map(_stop, servers, tasks))


def _server(app: App, bound: socket.socket, tls: ssl.SSLContext | None, grace: float) -> _Server:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=BoundedHeads,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=math.ceil(grace),
    )
    # Accepted connections inherit it. Without it, a body waits 40 ms behind its headers.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config.load()
    config.ssl = tls
    return _Server(config)


async def _stop(server: _Server, task: asyncio.Task[None]) -> None:
    while not (server.started or task.done()):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    server.should_exit = True
    server.stopping.set()
    await task
    await cancel(*server.server_state.tasks)
    for connection in list(server.server_state.connections):
        connection.transport.abort()
