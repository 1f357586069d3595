"""Binds, runs and drains the two listeners: one for hosts, and one for the console."""

import asyncio
import logging
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from pratique.console.passes import new_link
from pratique.identity.perimeter import Perimeter
from pratique.net.accounts import can_tell_accounts
from pratique.outbox.desktop import Desktop
from pratique.runtime.building import ListenConfig
from pratique.runtime.runtime import Runtime, running
from pratique.runtime.services import open_services
from pratique.server.health import ManagementApp
from pratique.server.http import LOOPBACK, HttpServer
from pratique.server.routes import Routes
from pratique.server.workers import Inherited
from pratique.workspace.folder import Workspace
from pratique.workspace.load import load_settings
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import References
from pratique.workspace.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Serving:
    """Describes a server that is running."""

    url: str
    admin_url: str
    runtime: Runtime
    hosts: socket.socket


@asynccontextmanager
async def serving(
    workspace: Workspace,
    bind: str,
    port: int,
    admin_port: int,
    admin_bind: str = LOOPBACK,
    *,
    peer_url: str | None = None,
    linger: float = 0,
    grace: float = 5,
    has_workers: bool = False,
    inherited: Inherited | None = None,
) -> AsyncIterator[Serving]:
    """Serve the workspace until the block ends. Port 0 stands for any free port.

    No connection is accepted until the release has loaded. `peer_url` is where other replicas reach
    this one. A stopping server goes on serving for `linger` seconds while `/readyz` fails, so that
    a load balancer can notice, and then gives the running calls `grace` seconds to finish.

    A worker serves the socket that it has `inherited`, and no console.
    """
    settings = load_settings(workspace)
    Perimeter(settings, bind, port)  # An address that local mode refuses is never even bound.
    if admin_bind != LOOPBACK and settings.auth is None:
        raise BrokenWorkspace.at(
            "pratique.yaml",
            "without auth, only loopback is served. Add auth, or leave out --admin-bind",
        )
    if has_workers and settings.telemetry.metrics:
        cause = "telemetry.metrics counts one process, so run replicas instead of --workers"
        raise BrokenWorkspace.at("pratique.yaml", cause)
    # This is tried at the start, so that an error in it stops the server and lets nobody in.
    if not can_tell_accounts() and settings.auth is None:
        log.warning(
            "This system can't tell whose a connection is, so any account on it can call. "
            "Consider auth."
        )
    tls = _tls(settings, References(workspace.root))
    async with AsyncExitStack() as stack:
        people = None
        if inherited:
            hosts, console = inherited
        else:
            hosts = stack.enter_context(_bound(bind, port, "--port"))
            people = stack.enter_context(_bound(admin_bind, admin_port, "--admin-port"))
            console = _url(people.getsockname(), tls)
        # Any worker may accept a connection to `hosts`, so each needs a port of its own for peers.
        peers = hosts
        if has_workers:
            peers = stack.enter_context(
                _bound(bind if settings.store.url else LOOPBACK, 0, "--bind")
            )
        services = await stack.enter_async_context(open_services(workspace, "serve"))
        desktop = Desktop(partial(new_link, services, console))
        stack.push_async_callback(desktop.close)
        place = ListenConfig(
            bind,
            hosts.getsockname()[1],
            console=console,
            desktop=desktop,
            peer=peer_url or _peer_url(peers, tls),
            has_workers=has_workers,
        )
        runtime = await stack.enter_async_context(running(services, place))
        routes = Routes(runtime)
        stack.push_async_callback(routes.close)
        servers = [HttpServer(routes, each, tls, grace) for each in {hosts, peers}]
        if people:
            servers.append(HttpServer(ManagementApp(runtime), people, tls, grace))
        stack.push_async_callback(lambda: asyncio.gather(*(each.stop() for each in servers)))
        stack.callback(routes.end_streams)
        stack.push_async_callback(_linger, runtime, linger)
        yield Serving(_url(hosts.getsockname(), tls), console, runtime, hosts)


async def _linger(runtime: Runtime, seconds: float) -> None:
    runtime.is_draining = True
    await asyncio.sleep(seconds)


def _peer_url(bound: socket.socket, tls: ssl.SSLContext | None) -> str:
    address, port = bound.getsockname()[:2]
    if address in ("0.0.0.0", "::"):
        with suppress(OSError):
            address = socket.gethostbyname(socket.gethostname())
    return _url((address, port), tls)


def _bound(address: str, port: int, flag: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=2048)
    except OSError as error:
        cause = (error.strerror or "").partition(" (while")[0]
        raise OSError(
            f"{address} port {port} can't be served: {cause}. Choose another with {flag}."
        ) from None


def _tls(settings: Settings, references: References) -> ssl.SSLContext | None:
    if settings.tls is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate, key = settings.tls.certificate, settings.tls.key
    try:
        context.load_cert_chain(
            references.path(certificate), key and references.path(key), password=""
        )
    except OSError:
        cause = "the files of tls must exist, be PEM with no password, and fit together"
        raise BrokenWorkspace.at("pratique.yaml", cause) from None
    return context


def _url(bound: tuple[Any, ...], tls: ssl.SSLContext | None) -> str:
    address, port = bound[:2]
    address = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(address, address)
    return f"{'https' if tls else 'http'}://{f'[{address}]' if ':' in address else address}:{port}"
