"""Opens a connection to an upstream in one of its pinned revisions."""

import asyncio
from dataclasses import dataclass

from pratique.core.descriptors import Survey
from pratique.core.exchange import Outdated, Unknown, UpstreamAuth
from pratique.mcp.revisions import SESSION, STATELESS, by_preference, is_stateless
from pratique.mcp.upstream.connection import Connection, ConnectionUsers, RevisionDeclined
from pratique.mcp.upstream.old_sse import SseTransport
from pratique.mcp.upstream.session import SessionConnection
from pratique.mcp.upstream.stateless import StatelessConnection
from pratique.mcp.upstream.stdio import StdioTransport
from pratique.mcp.upstream.streamable import StreamableTransport
from pratique.mcp.upstream.transport import HttpStatusError, Transport
from pratique.net.http import TooLarge, Unreachable
from pratique.workspace.context import UpstreamContext

NO_REVISION = "it takes no MCP revision that pratique knows; check its URL or command"


@dataclass(eq=False)
class Unpinned(Exception):
    """The upstream no longer supports any pinned revision. `intro` says which it does support."""

    intro: Survey


async def connect(
    context: UpstreamContext, users: ConnectionUsers, auth: UpstreamAuth
) -> Connection:
    """Return a connection in the pinned revision that suits the host best.

    If the upstream supports none of them, it is only asked which revision it does support, and
    `Unpinned` is raised so that a finding can be recorded.
    """
    pinned = by_preference(auth.client.revision, auth.revisions)
    unpinned: Survey | None = None
    outage: Unknown | None = None
    for revision in dict.fromkeys([*pinned, SESSION[0], STATELESS]):
        if unpinned and revision not in pinned:
            break
        try:
            connection = await open_connection(
                context, users, auth, revision, context.upstream.startup
            )
        except RevisionDeclined:
            continue
        except Unknown as unknown:
            # Some servers exit, or say nothing, when their first request is not `initialize`.
            if not (context.upstream.command and is_stateless(revision)):
                raise
            outage = unknown
            continue
        if connection.revision in auth.revisions:
            return connection
        unpinned = unpinned or connection.intro
        await connection.close()
    if outage and STATELESS in pinned:
        raise outage
    raise Unpinned(unpinned) if unpinned else Unknown(NO_REVISION)


async def open_connection(
    context: UpstreamContext,
    users: ConnectionUsers,
    auth: UpstreamAuth,
    revision: str,
    timeout: float,
) -> Connection:
    """Open a connection and offer `revision`. A server with sessions may choose another.

    Raises `RevisionDeclined`, `Unknown` or `Refusal`.
    """
    credential = await auth.credential()
    connection_class = StatelessConnection if is_stateless(revision) else SessionConnection

    async def handshake(transport: Transport) -> Connection:
        return await _handshake(connection_class(context, transport, users, auth, revision))

    try:
        async with asyncio.timeout(timeout):
            if context.upstream.command:
                return await handshake(StdioTransport(context, credential))
            try:
                sessions = not is_stateless(revision)
                return await handshake(StreamableTransport(context, sessions=sessions))
            except HttpStatusError as rejected:
                if rejected.status not in (400, 404, 405):
                    raise
            return await handshake(SseTransport(context, credential))
    except HttpStatusError as rejected:
        if rejected.status in (400, 404, 405, 406):
            raise RevisionDeclined() from None
        raise context.rejection(
            rejected.status, rejected.retry_after, auth.credential_failed
        ) from None
    except (Unreachable, TooLarge) as error:
        raise context.unavailable(str(error)) from None
    except TimeoutError:
        raise Unknown(f"it did not introduce itself within {timeout:g} s") from None


async def _handshake(connection: Connection) -> Connection:
    try:
        await connection.transport.open(connection.demultiplexer)
        await connection.handshake()
    except BaseException as failure:
        await connection.close()
        if isinstance(failure, Outdated):
            raise Unknown(connection.cause) from None
        raise
    return connection
