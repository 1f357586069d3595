"""A connection in the stateless revision, which has no handshake.

Every request carries the client's capabilities. A server that has a question returns it as a
result, and the request is sent again with the answer.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import structs

from pratique.core import jsonrpc, strictjson
from pratique.core.backoff import Backoff
from pratique.core.descriptors import Key, Kind, Survey
from pratique.core.exchange import (
    Clearance,
    ClientContext,
    Credential,
    Event,
    Host,
    Outdated,
    SilentHost,
    Unanswered,
    Unknown,
    UpstreamAuth,
)
from pratique.core.jsonrpc import Request, Response, member, with_meta, without
from pratique.core.masking import scrub
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.mcp import methods, revisions
from pratique.mcp.headers import routing
from pratique.mcp.upstream.answers import invalid, questions_in
from pratique.mcp.upstream.connection import (
    BACKGROUND_TIMEOUT,
    CLIENT,
    Connection,
    RevisionDeclined,
)
from pratique.mcp.upstream.demultiplexer import PendingRequest
from pratique.mcp.upstream.streamable import StreamableTransport
from pratique.mcp.upstream.surveys import introduction
from pratique.mcp.upstream.transport import Headers, HttpStatusError

_TASKS = Key(Kind.CAPABILITY, f"extensions/{revisions.TASKS_EXTENSION}")

_STILL_THERE = (jsonrpc.HEADER_MISMATCH, jsonrpc.MISSING_CAPABILITY)


class StatelessConnection(Connection):
    def variant(self, client: ClientContext) -> bytes:
        return strictjson.dumps(self.declared(client)) if client.capabilities else b"{}"

    async def handshake(self) -> None:
        try:
            self.intro = await self._discover(self.auth)
        except HttpStatusError:
            raise RevisionDeclined from None

    async def current_intro(self, auth: UpstreamAuth) -> Survey:
        try:
            self.intro = await self._discover(auth)
        except (RevisionDeclined, HttpStatusError):
            self.end("it no longer takes its revision")
            raise Outdated from None
        return self.intro

    async def watch(self, opened: Callable[[], None]) -> None:
        wanted = {
            each.flag: True
            for each in methods.LISTINGS.values()
            if member(self.capability(each.method.capability or "")).get("listChanged")
        }
        backoff = Backoff()
        watcher = _Follower(lambda granted: opened())
        while wanted and not self.ended.is_set():
            with suppress(Unknown, Refusal, Outdated):
                credential = await self.auth.credential()
                params = self._with_client_meta({"notifications": wanted}, self.auth.client)
                response = await self.exchange(
                    methods.LISTEN, params, self._routed(credential, methods.LISTEN), watcher
                )
                if response.code == jsonrpc.METHOD_NOT_FOUND:
                    return
            opened()
            watcher = _Follower(lambda granted: self.reopened())
            backoff.fail()
            await asyncio.sleep(backoff.remaining)

    async def request(self, auth: UpstreamAuth, method: str, params: Object) -> Response:
        headers = self._routed(await auth.credential(), method, params)
        return self._checked(
            await self.exchange(method, self._with_client_meta(params, auth.client), headers)
        )

    async def perform(self, clearance: Clearance, host: Host) -> Response:
        operation = clearance.operation
        method = operation.method.name
        if operation.method is methods.ROOTS_CHANGED.method:
            return Response(None, {})
        params = self._with_client_meta(
            operation.params, operation.client, tasks=_TASKS in clearance.offer.served
        )
        if operation.client.session and revisions.LOG_LEVEL not in params["_meta"]:
            params["_meta"][revisions.LOG_LEVEL] = "debug"
        tool = clearance.descriptor if operation.method is methods.CALL.method else None
        routed = routing(method, params, tool)

        headers = {**self.headers(clearance.credential), **routed}
        response = self._checked(await self.exchange(method, params, headers, host, clearance))
        for _ in range(self.context.limits.rounds):
            if response.is_error or response.body.get("resultType") != "input_required":
                return response
            retry = await self._answer(response.body, clearance, host)
            try:
                headers = {**self.headers(await clearance.auth.credential()), **routed}
                response = await self.exchange(
                    method, {**params, **retry}, headers, host, clearance
                )
            except Outdated:
                raise Unknown("its connection ended between two rounds") from None
            except Refusal as refusal:
                raise replace(refusal, sent=True) from None
        if response.body.get("resultType") == "input_required":
            raise Refusal(
                RefusalType.UNANSWERED,
                f"{self.context.name} asked for input more than limits.rounds allows.",
                True,
            )
        return response

    async def follow(self, clearance: Clearance, host: Host) -> Response:
        operation = clearance.operation
        key = (
            "taskIds" if operation.method is methods.FOLLOW_TASK.method else "resourceSubscriptions"
        )

        def require_granted(granted: Object) -> None:
            if not isinstance(granted.get(key), list) or operation.name not in granted[key]:
                raise Refusal(
                    RefusalType.UNSUPPORTED,
                    f"{self.context.name} does not offer this subscription.",
                    sent=True,
                )

        params = self._with_client_meta(
            {"notifications": {key: [operation.name]}}, operation.client
        )
        headers = self._routed(clearance.credential, methods.LISTEN)
        return await self.exchange(
            methods.LISTEN, params, headers, _Follower(require_granted, host), clearance
        )

    async def is_gone(self, rejected: HttpStatusError) -> bool:
        if rejected.status not in (400, 404) or member(rejected.error).get("code") in _STILL_THERE:
            return False
        try:
            async with asyncio.timeout(BACKGROUND_TIMEOUT):
                await self._discover(self.auth)
        except (RevisionDeclined, HttpStatusError):
            return True
        except (Unknown, Refusal, TimeoutError, Outdated):
            pass
        return False

    def needs_cancellation(self) -> bool:
        # Over HTTP, closing the request's stream has already cancelled it.
        return not isinstance(self.transport, StreamableTransport)

    def on_request(self, request: Request, call: PendingRequest | None) -> None:
        """Ignore the request, because a stateless server may not send any."""

    def on_cancelled(self, request_id: Any) -> None:
        """Ignore the cancellation, because no request of the server's is ever open."""

    async def _discover(self, auth: UpstreamAuth) -> Survey:
        method = methods.INTRODUCE.name
        headers = self._routed(await auth.credential(), method)
        response = await self.exchange(
            method, self._with_client_meta({}, auth.client), headers, probing=True
        )
        if response.id is None and response.is_error:
            raise Unknown(f"it answered {method} with error {response.code}")
        versions = response.body.get("supportedVersions")
        if not isinstance(versions, list) or self.revision not in versions:
            raise RevisionDeclined
        body = scrub(response.body, self.secrets)
        return introduction(self.revision, body, member(body, "_meta", revisions.SERVER_INFO))

    async def _answer(self, body: Object, clearance: Clearance, host: Host) -> Object:
        """Ask the host the server's questions, and return the fields to add to the next request."""
        row = methods.REQUESTS[clearance.operation.method.name]
        questions = questions_in(body)
        if not row.rounds or not (questions or "requestState" in body):
            raise invalid(
                "it answered input_required where that is not allowed, or with nothing to do"
            )
        retry = (
            {"requestState": body["requestState"]} if body.get("requestState") is not None else {}
        )
        if not questions:
            await asyncio.sleep(0.05)
            return retry
        bridge = self.bridge(clearance.operation.client)
        try:
            asking = {
                key: structs.replace(q, params=bridge.question(q.method.name, q.params))
                for key, q in questions.items()
            }
            return {**retry, "inputResponses": dict(await host.ask(asking))}
        except Refusal as refusal:
            raise replace(refusal, sent=True) from None
        except Unanswered:
            message = (
                f"{self.context.name} asked the host a question, and the host could not answer it."
            )
            raise Refusal(RefusalType.UNANSWERED, message, sent=True) from None

    def _with_client_meta(
        self, params: Object, client: ClientContext, *, tasks: bool = True
    ) -> Object:
        declared = self.declared(client) if client.capabilities else {}
        if not tasks and member(declared, "extensions"):
            declared["extensions"] = without(declared["extensions"], revisions.TASKS_EXTENSION)
        meta = {
            revisions.VERSION: self.revision,
            revisions.CAPABILITIES: declared,
            revisions.CLIENT_INFO: client.info or CLIENT,
        }
        return with_meta(params, meta)

    def _routed(self, credential: Credential, method: str, params: Object | None = None) -> Headers:
        return {**self.headers(credential), **routing(method, params or {})}

    def _checked(self, response: Response) -> Response:
        if response.code == jsonrpc.UNSUPPORTED_VERSION:
            self.end("it no longer takes its revision")
            raise Outdated
        if response.code == jsonrpc.HEADER_MISMATCH:
            # The headers were made from a tool's schema, which may have changed.
            self.surveys.invalidate(Kind.TOOL)
        return response


@dataclass(frozen=True)
class _Follower(SilentHost):
    """Stands in for the host of a `subscriptions/listen`, to see what the server granted."""

    acknowledged: Callable[[Object], None]
    host: Host = field(default_factory=SilentHost)

    async def notify(self, event: Event) -> None:
        if event.method == methods.ACKNOWLEDGED:
            self.acknowledged(member(event.params, "notifications"))
        await self.host.notify(event)
