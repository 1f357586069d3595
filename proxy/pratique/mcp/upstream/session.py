"""A connection in a revision with sessions, where the server may send requests of its own."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pratique.core import jsonrpc
from pratique.core.backoff import Backoff
from pratique.core.exchange import (
    Clearance,
    Event,
    Host,
    Outdated,
    Question,
    Unanswered,
    Unknown,
    UpstreamAuth,
)
from pratique.core.jsonrpc import Id, Request, Response, member, without, without_meta
from pratique.core.masking import scrub
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.mcp import methods
from pratique.mcp.headers import VERSION
from pratique.mcp.revisions import LOG_LEVEL, SESSION, is_stateless
from pratique.mcp.upstream.answers import MAX_QUESTIONS, url_elicitations_in
from pratique.mcp.upstream.connection import (
    BACKGROUND_TIMEOUT,
    CLIENT,
    Connection,
    ConnectionUsers,
    RevisionDeclined,
)
from pratique.mcp.upstream.demultiplexer import PendingRequest, Recipient, Scope
from pratique.mcp.upstream.streamable import StreamableTransport
from pratique.mcp.upstream.surveys import introduction
from pratique.mcp.upstream.transport import Headers, HttpStatusError, Transport
from pratique.net.http import TooLarge, Unreachable
from pratique.workspace.context import UpstreamContext

_NOBODY = {
    "code": jsonrpc.INTERNAL_ERROR,
    "message": "pratique can't tell which host this request is for.",
}


class SessionConnection(Connection):
    def __init__(
        self,
        context: UpstreamContext,
        transport: Transport,
        users: ConnectionUsers,
        auth: UpstreamAuth,
        revision: str,
    ) -> None:
        super().__init__(context, transport, users, auth, revision)

        self._questions: dict[Id, asyncio.Task[None]] = {}
        self._introduced = False
        self._serial = itertools.count(1)
        self._logs_everything = False
        self._subscribing = asyncio.Lock()

    async def handshake(self) -> None:
        client = self.auth.client
        # A server keeps the roots that it was given, and one caller's must not apply to another.
        is_shared = self._users.scope is Scope.EVERYONE
        params = {
            "protocolVersion": self.revision,
            "capabilities": without(
                self.declared(client), *(("roots", "tasks") if is_shared else ())
            ),
            "clientInfo": client.info if client.info and not is_shared else CLIENT,
        }
        headers = self.headers(await self.auth.credential())
        response = await self.exchange("initialize", params, headers, probing=True)
        if response.id is None and response.is_error:
            raise Unknown(f"it answered initialize with error {response.code}")
        if response.body.get("protocolVersion") not in SESSION:
            raise RevisionDeclined
        body = scrub(response.body, self.secrets)
        self.revision = body["protocolVersion"]
        self._version = {VERSION: self.revision} if self.revision >= "2025-06-18" else {}
        self.intro = introduction(self.revision, body, member(body, "serverInfo"))
        self._introduced = True
        await self.send_one_way(jsonrpc.notification("notifications/initialized"))

    async def watch(self, opened: Callable[[], None]) -> None:
        if not isinstance(self.transport, StreamableTransport):
            return
        backoff = Backoff()

        on_open = opened
        while True:
            try:
                await self.transport.watch(self.headers(await self.auth.credential()), on_open)
            except HttpStatusError as rejected:
                # Some servers answer 404 where they mean that they have no such stream.
                if on_open is not opened and await self.is_gone(rejected):
                    self.end("it has forgotten the session")
                if rejected.status in (400, 404, 405, 406):
                    return
            except (Unreachable, TooLarge, Refusal):
                pass
            opened()
            on_open = self.reopened
            backoff.fail()
            await asyncio.sleep(backoff.remaining)

    async def request(self, auth: UpstreamAuth, method: str, params: Object) -> Response:
        return await self.exchange(method, params, self.headers(await auth.credential()))

    async def perform(self, clearance: Clearance, host: Host) -> Response:
        operation = clearance.operation
        headers = self.headers(clearance.credential)
        if operation.method is methods.ROOTS_CHANGED.method:
            if self._users.scope is Scope.SESSION:
                await self.send_one_way(jsonrpc.notification(operation.method.name))
            return Response(None, {})
        if LOG_LEVEL in member(operation.params, "_meta"):
            await self._log_everything(headers)
        params = without_meta(operation.params, LOG_LEVEL)
        for _ in range(self.context.limits.rounds):
            response = await self.exchange(operation.method.name, params, headers, host, clearance)
            if not await self._elicit_urls(response, clearance, host):
                break
        return response

    async def follow(self, clearance: Clearance, host: Host) -> Response:
        uri = clearance.operation.name
        subscriber = Recipient(host)
        try:
            async with self._subscribing, asyncio.timeout(self.context.upstream.startup):
                self.demultiplexer.subscribers[subscriber] = uri
                headers = self.headers(clearance.credential)
                response = await self.exchange("resources/subscribe", {"uri": uri}, headers)
            if response.is_error:
                return response
            await host.notify(Event(methods.ACKNOWLEDGED))
            await self.ended.wait()
            raise Unknown(self.cause)
        finally:
            subscriber.leave()
            if self.demultiplexer.subscribers.pop(subscriber, None) and not self.ended.is_set():
                self.background.start(self._unsubscribe(uri))

    async def is_gone(self, rejected: HttpStatusError) -> bool:
        """Send a ping to find out whether the server has forgotten the session.

        The specification says that it then answers 404. Many servers answer 400, which can also
        mean other things.
        """
        if rejected.status not in (400, 404) or not self._introduced:
            return False
        try:
            async with asyncio.timeout(BACKGROUND_TIMEOUT):
                await self.exchange(
                    "ping", {}, self.headers(await self.auth.credential()), probing=True
                )
        except HttpStatusError as again:
            return again.status in (400, 404)
        except (Unknown, Refusal, TimeoutError, Outdated):
            pass
        return self.ended.is_set()

    def needs_cancellation(self) -> bool:
        return self._introduced  # `initialize` may not be cancelled.

    def on_request(self, request: Request, call: PendingRequest | None) -> None:
        if len(self._questions) >= MAX_QUESTIONS or request.id in self._questions:
            self.end("it has too many open requests to the host, or repeats their ids")
            return
        self._questions[request.id] = self.background.start(self._answer(request, call))

    def on_cancelled(self, request_id: Any) -> None:
        if jsonrpc.is_id(request_id) and (task := self._questions.pop(request_id, None)):
            task.cancel()

    async def _answer(self, request: Request, call: PendingRequest | None) -> None:
        try:
            message = jsonrpc.result(request.id, await self._ask(request, call))
        except Unanswered as unanswered:
            message = jsonrpc.error(request.id, unanswered.error)
        except Refusal as refusal:
            # The policy's reasons are for the caller and the evidence, not for the upstream.
            error = {
                "code": jsonrpc.REFUSED,
                "message": f"pratique refused this request: {refusal.type.slug}.",
            }
            message = jsonrpc.error(request.id, error)
        self._questions.pop(request.id, None)
        await self.send_one_way(message)

    async def _ask(self, request: Request, call: PendingRequest | None) -> Object:
        if request.method == "ping":
            return {}
        method = methods.QUESTIONS.get(request.method)
        if method is None or (method.target == "task" and self._users.scope is not Scope.SESSION):
            raise Unanswered({"code": jsonrpc.METHOD_NOT_FOUND, "message": "Method not found"})
        recipient = await self.demultiplexer.whom_to_ask(call)
        if recipient is None or recipient.host is None:
            raise Unanswered(_NOBODY)
        client = recipient.client or self.auth.client
        params = self.bridge(client).question(request.method, scrub(request.params, self.secrets))
        key = f"{method.target}-{next(self._serial)}"
        recipient.asking += 1
        try:
            return (await recipient.host.ask({key: Question(method, params)}))[key]
        finally:
            recipient.asking -= 1

    async def _elicit_urls(self, response: Response, clearance: Clearance, host: Host) -> bool:
        """Ask a stateless host to visit the URLs in an error, and return whether to call again.

        The stateless revision has no error that says "visit these URLs first", so it can't be
        passed on.
        """
        client = clearance.operation.client
        visits = url_elicitations_in(response)
        if not (visits and is_stateless(client.revision)):
            return False
        if not self.bridge(client).allows("url-elicitation"):
            return False
        questions = {
            key: Question(one.method, without(one.params, "elicitationId"))
            for key, one in visits.items()
        }
        with suppress(Unanswered):
            answers = await host.ask(questions)
            if all(answer.get("action") == "accept" for answer in answers.values()):
                return True
        raise Refusal(
            RefusalType.UNANSWERED,
            f"{self.context.name} needs a visit to a page, which was declined.",
            True,
        )

    async def _log_everything(self, headers: Headers) -> None:
        """Ask the server for all log messages.

        A session has one log level, but each request may want another, so the downstream side
        filters the messages.
        """
        if not self._logs_everything and self.capability("logging") is not None:
            with suppress(Unknown, Refusal):
                await self.exchange("logging/setLevel", {"level": "debug"}, headers)
            self._logs_everything = True

    async def _unsubscribe(self, uri: str) -> None:
        with suppress(Unknown, Refusal, Outdated, TimeoutError):
            async with self._subscribing, asyncio.timeout(BACKGROUND_TIMEOUT):
                if uri not in self.demultiplexer.subscribers.values():
                    await self.request(self.auth, "resources/unsubscribe", {"uri": uri})
