"""Streamable HTTP towards hosts, in both eras. The caller has been verified before a request comes here."""

import asyncio
import math
from functools import partial
from typing import Any

from pratique.core import jsonrpc
from pratique.core.caller import Caller
from pratique.core.jsonrpc import Message, Request, member
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.gate.gates import Current
from pratique.mcp import revisions
from pratique.mcp.front.combined import Combined
from pratique.mcp.front.endpoint import Endpoint, Single
from pratique.mcp.front.errors import REFUSAL, RpcError, invalid_request
from pratique.mcp.front.reading import parse, read, refuse_unread
from pratique.mcp.front.rounds import binding
from pratique.mcp.front.seals import Elsewhere, Seals
from pratique.mcp.front.session import INITIALIZE, Session
from pratique.mcp.front.sessions import Sessions
from pratique.mcp.front.stateless import StatelessFront, is_stateless_request
from pratique.mcp.headers import SESSION, VERSION
from pratique.net.asgi import Exchange

_STATUS = {
    jsonrpc.HEADER_MISMATCH: 400,
    jsonrpc.MISSING_CAPABILITY: 400,
    jsonrpc.UNSUPPORTED_VERSION: 400,
    jsonrpc.METHOD_NOT_FOUND: 404,
}


class HttpFront:
    def __init__(self, current: Current, seals: Seals) -> None:
        self._current = current
        self._seals = seals
        self._closing = asyncio.Event()
        self._combined = Combined(current)
        self._stateless = StatelessFront(seals, self._closing)
        self._sessions = Sessions(seals, lambda: current().release.settings.limits)

    async def serve(self, exchange: Exchange, caller: Caller, name: str | None) -> None:
        """A refusal that this raises is for the server to send as a problem document."""
        current = partial(self._current, caller)
        if name is not None and name not in current().servers:
            raise Refusal(RefusalType.NOT_FOUND, "There is no upstream of this name.")
        endpoint = self._combined.seen_by(current) if name is None else Single(current, name)
        if exchange.method == "POST":
            await self._post(exchange, caller, endpoint)
        elif exchange.method not in ("GET", "DELETE") or SESSION not in exchange.headers:
            await exchange.respond(405, headers=[(b"allow", b"POST")])
        elif exchange.method == "GET":
            session = self._session(exchange, caller, endpoint)
            with exchange.while_connected():
                await session.listen(caller, exchange, exchange.begin_stream)
                await exchange.finish(200, None)
        else:
            self._session(exchange, caller, endpoint)
            self._sessions.end(exchange.headers[SESSION])
            await exchange.respond(200)

    def end_streams(self) -> None:
        self._closing.set()

    async def close(self) -> None:
        await self._stateless.close()
        await self._sessions.close()
        await self._combined.close()

    async def _post(self, exchange: Exchange, caller: Caller, endpoint: Endpoint) -> None:
        body = await exchange.json_body(endpoint.gates.release.settings.limits.request_size)
        value = None
        try:
            value = parse(body)
            if isinstance(value, list):
                await self._batch(exchange, caller, endpoint, value)
            else:
                await self._message(exchange, caller, endpoint, read(value))
        except Refusal as refusal:
            if refusal.type is not RefusalType.INVALID_REQUEST:
                raise
            await exchange.finish(400, await refuse_unread(endpoint, caller, value, refusal))

    async def _message(self, exchange: Exchange, caller: Caller, endpoint: Endpoint, message: Message) -> None:
        headers = exchange.headers
        is_new = headers.get(VERSION, revisions.SESSION[0]) not in revisions.SESSION
        if not isinstance(message, Request):
            if SESSION in headers or not is_new:
                await self._session(exchange, caller, endpoint).handle(message, caller, exchange)
            await exchange.respond(202)
        elif is_new or (SESSION not in headers and is_stateless_request(message)):
            with exchange.while_connected():
                await self._answer_stateless(exchange, caller, endpoint, message)
        elif message.method == INITIALIZE:
            await self._initialize(exchange, caller, endpoint, message)
        else:
            session = self._session(exchange, caller, endpoint)
            with exchange.while_connected():
                await _finish(exchange, 200, await session.handle(message, caller, exchange, headers))

    async def _answer_stateless(self, exchange: Exchange, caller: Caller, endpoint: Endpoint, request: Request) -> None:
        if isinstance(state := request.params.get("requestState"), str):
            self._require_here(exchange, "round", state, binding(caller, endpoint.name, request))
        try:
            result = await self._stateless.answer(endpoint, caller, request, exchange, exchange.headers)
        except RpcError as error:
            status = error.status or _STATUS.get(error.body["code"], 200)
            await _finish(exchange, status, jsonrpc.error(request.id, error.body))
        else:
            await _finish(exchange, 200, jsonrpc.result(request.id, result))

    async def _initialize(self, exchange: Exchange, caller: Caller, endpoint: Endpoint, request: Request) -> None:
        try:
            session = Session(endpoint, caller, request.params, self._closing)
        except RpcError as error:
            await exchange.finish(200, jsonrpc.error(request.id, error.body))
            return
        session_id = None
        try:
            with exchange.while_connected():
                response = await session.handle(request, caller, exchange)
                if response and "result" in response:
                    session_id = self._sessions.add(session)
                    exchange.add_header(SESSION, session_id)
                await exchange.finish(200, response)
        finally:
            if session_id is None:
                await session.close()

    async def _batch(self, exchange: Exchange, caller: Caller, endpoint: Endpoint, values: list[Any]) -> None:
        session = self._session(exchange, caller, endpoint)
        with exchange.while_connected():
            responses = await session.handle_batch(values, caller, exchange, exchange.headers)
            if responses or any("id" in value and "method" in value for value in values):
                await exchange.finish(200, responses or None)
            else:
                await exchange.respond(202)

    def _require_here(self, exchange: Exchange, purpose: str, sealed: str, bound_to: str) -> None:
        owner = self._seals.owner(purpose, sealed, bound_to)
        if owner not in ("", self._seals.process) and exchange.may_move:
            raise Elsewhere(owner)

    def _session(self, exchange: Exchange, caller: Caller, endpoint: Endpoint) -> Session:
        if SESSION not in exchange.headers:
            raise invalid_request("it has no Mcp-Session-Id. Begin with initialize, or use revision 2026-07-28")
        session = self._sessions.find(exchange.headers[SESSION], caller, endpoint)
        if session is None:
            self._require_here(exchange, "session", exchange.headers[SESSION], caller.key)
            raise Refusal(RefusalType.NOT_FOUND, "The session has ended. Begin another with initialize.")
        if exchange.headers.get(VERSION, revisions.SESSION[0]) not in revisions.SESSION:
            raise invalid_request("its MCP-Protocol-Version is not one that has sessions")
        return session


async def _finish(exchange: Exchange, status: int, response: Object | None) -> None:
    refusal = member(response, "result", "_meta", REFUSAL) or member(response, "error", "data")
    if (
        "may_have_been_sent" in refusal
        and refusal["type"] == RefusalType.INSUFFICIENT_SCOPE.slug
        and not exchange.has_begun
    ):
        details, operation_id = {"scope": str(refusal.get("scope"))}, refusal.get("operation_id")
        message = f"This needs a token with the scope {details['scope']}."
        raise Refusal(RefusalType.INSUFFICIENT_SCOPE, message, details=details, operation_id=operation_id)
    if type(refusal.get("retry_after")) in (int, float):
        exchange.add_header("retry-after", str(math.ceil(refusal["retry_after"])))
    await exchange.finish(status, response)
