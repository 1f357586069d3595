"""Serves MCP hosts over Streamable HTTP, in both eras. The caller has been verified by then."""

import asyncio
import math
from functools import partial
from typing import Any

from pratique.core import jsonrpc
from pratique.core.caller import Caller
from pratique.core.jsonrpc import Message, Request, member
from pratique.core.refusals import Refusal, RefusalType, invalid_request
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet
from pratique.gate.gateway import Gateway
from pratique.mcp import revisions
from pratique.mcp.catalog import Catalog
from pratique.mcp.downstream.combined import Combined
from pratique.mcp.downstream.endpoint import Endpoint, Single
from pratique.mcp.downstream.errors import REFUSAL, refusal_error
from pratique.mcp.downstream.reading import read, refuse_unread
from pratique.mcp.downstream.rounds import binding
from pratique.mcp.downstream.seals import HeldElsewhere, Seals
from pratique.mcp.downstream.session import INITIALIZE
from pratique.mcp.downstream.sessions import HttpSession, Sessions
from pratique.mcp.downstream.stateless import StatelessServer, has_envelope, is_stateless_request
from pratique.mcp.downstream.streams import PROCESS_BYTES, ReplayBuffer
from pratique.mcp.headers import SESSION, VERSION
from pratique.net.asgi import Exchange
from pratique.registry.revocations import Revocations

_STATUS = {
    jsonrpc.HEADER_MISMATCH: 400,
    jsonrpc.MISSING_CAPABILITY: 400,
    jsonrpc.UNSUPPORTED_VERSION: 400,
    jsonrpc.METHOD_NOT_FOUND: 404,
}


class McpHttp:
    def __init__(
        self, gateway: Gateway, seals: Seals, revocations: Revocations, background: TaskSet
    ) -> None:
        self._gateway = gateway
        self._seals = seals
        self._revocations = revocations
        self._kept = ReplayBuffer(PROCESS_BYTES)
        self._closing = asyncio.Event()
        self._catalog = Catalog(gateway, background)
        self._stateless = StatelessServer(seals, self._closing)
        self._sessions = Sessions(seals, lambda: gateway.release().settings.limits)

    async def serve(self, exchange: Exchange, caller: Caller, name: str | None) -> None:
        """Answer one request. The server sends a refusal that this raises as a problem document."""
        endpoint: Endpoint
        settings = self._gateway.release(caller).settings
        if name is None or name in settings.toolsets:
            endpoint = Combined(self._catalog, caller, name)
        else:
            upstream = settings.upstreams.get(name)
            if upstream is None or upstream.protocol != "mcp":
                raise Refusal(RefusalType.NOT_FOUND, "No upstream or tool set has this name.")
            endpoint = Single(self._gateway, caller, name)
        if exchange.method != "POST":
            await self._stream_or_end(exchange, caller, endpoint)
            return
        body, value = await exchange.json_body(endpoint.release.settings.limits.request_size), None
        try:
            value = jsonrpc.parse_request(body)
            message = value if isinstance(value, list) else read(value)
            if isinstance(message, Request) and _is_stateless(exchange, message):
                if isinstance(state := message.params.get("requestState"), str):
                    self._require_here(exchange, "round", state, binding(caller, name, message))
                with exchange.while_connected():
                    response = await self._stateless.respond(
                        endpoint, message, exchange, exchange.headers
                    )
                    _add_challenge_or_delay(exchange, response)
                    await exchange.finish(_status(message, response), response)
            else:
                await self._answer_in_session(exchange, caller, endpoint, message)
        except Refusal as refusal:
            if refusal.type is not RefusalType.INVALID_REQUEST:
                raise
            await exchange.finish(400, await refuse_unread(endpoint, caller, value, refusal))

    def end_session(self, exchange: Exchange, caller: Caller) -> None:
        """End the request's session, if it has one.

        Its calls would otherwise outlive their requests.
        """
        self._sessions.end_own(exchange.headers.get(SESSION, ""), caller)

    def end_streams(self) -> None:
        self._closing.set()

    async def close(self) -> None:
        await self._stateless.close()
        await self._sessions.close()

    async def _stream_or_end(self, exchange: Exchange, caller: Caller, endpoint: Endpoint) -> None:
        """Serve a session's GET, which opens or resumes a stream, or its DELETE, which ends it."""
        if exchange.method not in ("GET", "DELETE") or SESSION not in exchange.headers:
            await exchange.respond(405, headers={"allow": "POST"})
            return
        session = self._session(exchange, caller, endpoint)
        if exchange.method == "DELETE":
            self._sessions.end(exchange.headers[SESSION])
            await exchange.respond(200)
            return
        if "last-event-id" in exchange.headers:
            await self._revocations.require_not_barred(caller)
        stream, after = session.streams.find(exchange.headers.get("last-event-id", ""))
        with exchange.while_connected(), stream.carried_by(exchange):
            if stream is session.streams.own or after is None:
                await session.listen(caller, stream, partial(stream.attach, exchange, after))
                await exchange.finish(200, None)
            else:
                with self._gateway.throttles.stream_slot(caller):
                    await stream.resume(exchange, after)

    async def _answer_in_session(
        self, exchange: Exchange, caller: Caller, endpoint: Endpoint, message: Message | list[Any]
    ) -> None:
        if isinstance(message, list):
            await self._batch(exchange, caller, endpoint, message)
        elif not isinstance(message, Request):
            if SESSION in exchange.headers or _names_session_era(exchange):
                await self._session(exchange, caller, endpoint).handle(message, caller, exchange)
            await exchange.respond(202)
        elif message.method == INITIALIZE:
            await self._initialize(exchange, caller, endpoint, message)
        else:
            session = self._session(exchange, caller, endpoint)
            stream = session.streams.for_request()
            exchange.refusal_event = lambda why: jsonrpc.error(message.id, refusal_error(why))
            with exchange.while_connected(), stream.carried_by(exchange):
                response = await stream.answer(
                    exchange, partial(session.handle, message, caller, stream, exchange.headers)
                )
                _add_challenge_or_delay(exchange, response)
                if response and stream.is_preferred:
                    await stream.send(response)
                    response = None
                await exchange.finish(200, response)

    async def _initialize(
        self, exchange: Exchange, caller: Caller, endpoint: Endpoint, request: Request
    ) -> None:
        session = HttpSession(endpoint, caller, request.params, self._closing, self._kept)
        session_id = None
        try:
            with exchange.while_connected():
                response = await session.handle(request, caller, exchange)
                if response and "result" in response:
                    session_id = self._sessions.add(session)
                    exchange.extra_headers[SESSION] = session_id
                await exchange.finish(200, response)
        finally:
            if session_id is None:
                await session.close()

    async def _batch(
        self, exchange: Exchange, caller: Caller, endpoint: Endpoint, values: list[Any]
    ) -> None:
        session = self._session(exchange, caller, endpoint)
        stream = session.streams.for_request()
        with exchange.while_connected(), stream.carried_by(exchange):
            responses = await stream.answer(
                exchange, partial(session.handle_batch, values, caller, stream, exchange.headers)
            )
            if responses or any("id" in value and "method" in value for value in values):
                await exchange.finish(200, responses or None)
            else:
                await exchange.respond(202)

    def _require_here(self, exchange: Exchange, purpose: str, sealed: str, bound_to: str) -> None:
        owner, _ = self._seals.open(purpose, sealed, bound_to)
        if owner not in ("", self._seals.process) and exchange.may_move:
            raise HeldElsewhere(owner)

    def _session(self, exchange: Exchange, caller: Caller, endpoint: Endpoint) -> HttpSession:
        if SESSION not in exchange.headers:
            raise invalid_request(
                "it has no Mcp-Session-Id. Begin with initialize, or use revision 2026-07-28"
            )
        session = self._sessions.find(exchange.headers[SESSION], caller, endpoint)
        if session is None:
            self._require_here(exchange, "session", exchange.headers[SESSION], caller.key)
            raise Refusal(
                RefusalType.NOT_FOUND, "The session has ended. Begin another with initialize."
            )
        if not _names_session_era(exchange):
            raise invalid_request("its MCP-Protocol-Version is not one that has sessions")
        return session


def _names_session_era(exchange: Exchange) -> bool:
    return exchange.headers.get(VERSION, revisions.SESSION[0]) in revisions.SESSION


def _is_stateless(exchange: Exchange, request: Request) -> bool:
    if not _names_session_era(exchange):
        return True
    return SESSION not in exchange.headers and is_stateless_request(request)


def _status(request: Request, response: Object) -> int:
    """Return the HTTP status of a response in the stateless era."""
    if "error" not in response:
        return 200
    return _STATUS.get(response["error"]["code"], 200) if has_envelope(request) else 400


def _add_challenge_or_delay(exchange: Exchange, response: Object | None) -> None:
    """Raise a response's refusal if it needs an HTTP challenge, or add its `Retry-After` header."""
    refusal = member(response, "result", "_meta", REFUSAL) or member(response, "error", "data")
    if (
        "may_have_been_sent" in refusal
        and refusal["type"] == RefusalType.INSUFFICIENT_SCOPE.slug
        and not exchange.has_begun
    ):
        details, operation_id = {"scope": str(refusal.get("scope"))}, refusal.get("operation_id")
        message = f"This needs a token with the scope {details['scope']}."
        raise Refusal(
            RefusalType.INSUFFICIENT_SCOPE, message, details=details, operation_id=operation_id
        )
    if type(refusal.get("retry_after")) in (int, float):
        exchange.extra_headers["retry-after"] = str(math.ceil(refusal["retry_after"]))
