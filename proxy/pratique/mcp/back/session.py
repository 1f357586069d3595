"""A connection in the session era: a handshake, and a server that may ask questions of its own."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pratique.core import jsonrpc
from pratique.core.backoff import Backoff
from pratique.core.descriptors import LISTED
from pratique.core.exchange import Clearance, Credential, Event, Host, Outdated, Question, Unanswered, Unknown, Visit
from pratique.core.jsonrpc import Id, Request, Response, member, without, without_meta
from pratique.core.masking import scrub
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.mcp import methods
from pratique.mcp.back.answers import MAX_QUESTIONS, visits_in
from pratique.mcp.back.calls import Call, Recipient
from pratique.mcp.back.link import ASIDE_TIMEOUT, CLIENT, Declined, Link, Tenancy
from pratique.mcp.back.streamable import StreamableWire
from pratique.mcp.back.surveys import introduction
from pratique.mcp.back.switchboard import Scope
from pratique.mcp.back.wire import Headers, Rejected, Wire
from pratique.mcp.headers import VERSION
from pratique.mcp.revisions import LOG_LEVEL, SESSION, is_stateless
from pratique.net.http import TooLarge, Unreachable
from pratique.workspace.site import Site

_NOBODY = {"code": jsonrpc.INTERNAL_ERROR, "message": "pratique can't tell which host this request is for."}


class SessionLink(Link):
    def __init__(self, site: Site, wire: Wire, tenancy: Tenancy, visit: Visit, revision: str) -> None:
        super().__init__(site, wire, tenancy, visit, revision)
        self._version: dict[str, str] = {}
        self._questions: dict[Id, asyncio.Task[None]] = {}
        self._introduced = False
        self._serial = itertools.count(1)
        self._logs_everything = False
        self._subscribing = asyncio.Lock()

    def headers(self, credential: Credential) -> Headers:
        return {**credential.headers, **self._version}

    async def introduce(self) -> None:
        viewer = self.visit.viewer
        # A server keeps the roots that it was given, and one caller's must not apply to another.
        is_shared = self._tenancy.scope is Scope.EVERYONE
        params = {
            "protocolVersion": self.revision,
            "capabilities": without(self.declared(viewer), *(("roots", "tasks") if is_shared else ())),
            "clientInfo": viewer.info if viewer.info and not is_shared else CLIENT,
        }
        credential = await self.credential(self.visit)
        response = await self.exchange("initialize", params, self.headers(credential), probing=True)
        if response.id is None and response.is_error:
            raise Unknown(f"it answered initialize with error {response.code}")
        if response.body.get("protocolVersion") not in SESSION:
            raise Declined
        body = scrub(response.body, self.secrets)
        self.revision = body["protocolVersion"]
        self._version = {VERSION: self.revision} if self.revision >= "2025-06-18" else {}
        self.intro = introduction(self.revision, body, member(body, "serverInfo"))
        self._introduced = True
        await self.tell(jsonrpc.notification("notifications/initialized"))

    async def watch(self, opened: Callable[[], None]) -> None:
        if not isinstance(self.wire, StreamableWire):
            return
        backoff = Backoff()

        def reopened() -> None:
            opened()
            for kind in LISTED:
                self.changed(kind)

        on_open = opened
        while True:
            try:
                await self.wire.watch(self.headers(await self.credential(self.visit)), on_open)
            except Rejected as rejected:
                # Some servers answer 404 where they mean that they have no such stream.
                if on_open is reopened and await self.is_gone(rejected):
                    self.end("it has forgotten the session")
                if rejected.status in (400, 404, 405, 406):
                    return
            except (Unreachable, TooLarge, Refusal):
                pass
            opened()
            on_open = reopened
            backoff.fail()
            await asyncio.sleep(backoff.remaining)

    async def request(self, visit: Visit, method: str, params: Object) -> Response:
        return await self.exchange(method, params, self.headers(await self.credential(visit)))

    async def perform(self, clearance: Clearance, host: Host) -> Response:
        operation = clearance.operation
        headers = self.headers(self.remember(clearance.credential))
        if operation.method is methods.ROOTS_CHANGED.method:
            if self._tenancy.scope is Scope.SESSION:
                await self.tell(jsonrpc.notification(operation.method.name))
            return Response(None, {})
        if LOG_LEVEL in member(operation.params, "_meta"):
            await self._log_everything(headers)
        params = without_meta(operation.params, LOG_LEVEL)
        for _ in range(self.site.limits.rounds):
            response = await self.exchange(operation.method.name, params, headers, host, clearance)
            if not await self._visited(response, clearance, host):
                break
        return response

    async def follow(self, clearance: Clearance, host: Host) -> Response:
        uri = clearance.operation.name
        subscriber = Recipient(host)
        try:
            async with self._subscribing, asyncio.timeout(self.site.upstream.startup):
                self.switchboard.subscribers[subscriber] = uri
                headers = self.headers(self.remember(clearance.credential))
                response = await self.exchange("resources/subscribe", {"uri": uri}, headers)
            if response.is_error:
                return response
            await host.notify(Event(methods.ACKNOWLEDGED))
            await self.ended.wait()
            raise Unknown(self.cause)
        finally:
            subscriber.leave()
            if self.switchboard.subscribers.pop(subscriber, None) and not self.ended.is_set():
                self.background.start(self._unsubscribe(uri))

    async def is_gone(self, rejected: Rejected) -> bool:
        """The specification says 404, but many servers say 400, which may also mean other things."""
        if rejected.status not in (400, 404) or not self._introduced:
            return False
        try:
            async with asyncio.timeout(ASIDE_TIMEOUT):
                await self.exchange("ping", {}, self.headers(await self.credential(self.visit)), probing=True)
        except Rejected as again:
            return again.status in (400, 404)
        except (Unknown, Refusal, TimeoutError, Outdated):
            pass
        return self.ended.is_set()

    def abandon(self, call: Call) -> None:
        if self._introduced:  # `initialize` may not be cancelled.
            self.cancel(call)

    def asked(self, request: Request, call: Call | None) -> None:
        if len(self._questions) >= MAX_QUESTIONS or request.id in self._questions:
            self.end("it has too many open requests to the host, or repeats their ids")
            return
        self._questions[request.id] = self.background.start(self._answer(request, call))

    def withdrawn(self, request_id: Any) -> None:
        if jsonrpc.is_id(request_id) and (task := self._questions.pop(request_id, None)):
            task.cancel()

    async def _answer(self, request: Request, call: Call | None) -> None:
        try:
            message = jsonrpc.result(request.id, await self._ask(request, call))
        except Unanswered as unanswered:
            message = jsonrpc.error(request.id, unanswered.error)
        except Refusal as refusal:
            # The policy's reasons are for the caller and the evidence, not for the upstream.
            error = {"code": jsonrpc.REFUSED, "message": f"pratique refused this request: {refusal.type.slug}."}
            message = jsonrpc.error(request.id, error)
        self._questions.pop(request.id, None)
        await self.tell(message)

    async def _ask(self, request: Request, call: Call | None) -> Object:
        if request.method == "ping":
            return {}
        method = methods.QUESTIONS.get(request.method)
        if method is None or (method.target == "task" and self._tenancy.scope is not Scope.SESSION):
            raise Unanswered({"code": jsonrpc.METHOD_NOT_FOUND, "message": "Method not found"})
        recipient = await self.switchboard.whom_to_ask(call)
        if recipient is None or recipient.host is None:
            raise Unanswered(_NOBODY)
        viewer = recipient.viewer or self.visit.viewer
        params = self.bridge(viewer).question(request.method, scrub(request.params, self.secrets))
        key = f"{method.target}-{next(self._serial)}"
        recipient.asking += 1
        try:
            return (await recipient.host.ask({key: Question(method, params)}))[key]
        finally:
            recipient.asking -= 1

    async def _visited(self, response: Response, clearance: Clearance, host: Host) -> bool:
        """A stateless host has no error for "visit these URLs first", so it is asked, and the call is repeated."""
        viewer = clearance.operation.viewer
        visits = visits_in(response)
        if not visits or not is_stateless(viewer.revision) or not self.bridge(viewer).allows("url-elicitation"):
            return False
        questions = {key: Question(one.method, without(one.params, "elicitationId")) for key, one in visits.items()}
        with suppress(Unanswered):
            if all(answer.get("action") == "accept" for answer in (await host.ask(questions)).values()):
                return True
        raise Refusal(RefusalType.UNANSWERED, f"{self.site.name} needs a visit to a page, which was declined.", True)

    async def _log_everything(self, headers: Headers) -> None:
        """A session has one level, and its requests may each want another. The front filters."""
        if not self._logs_everything and self.capability("logging") is not None:
            with suppress(Unknown, Refusal):
                await self.exchange("logging/setLevel", {"level": "debug"}, headers)
            self._logs_everything = True

    async def _unsubscribe(self, uri: str) -> None:
        with suppress(Unknown, Refusal, Outdated, TimeoutError):
            async with self._subscribing, asyncio.timeout(ASIDE_TIMEOUT):
                if uri not in self.switchboard.subscribers.values():
                    await self.request(self.visit, "resources/unsubscribe", {"uri": uri})
