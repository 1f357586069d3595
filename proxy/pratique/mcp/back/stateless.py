"""A connection in the stateless era: every request says who asks, and a question is a result."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from pratique.core import jsonrpc, strictjson
from pratique.core.backoff import Backoff
from pratique.core.descriptors import LISTED, Key, Kind, Survey
from pratique.core.exchange import (
    Answers,
    Clearance,
    Credential,
    Event,
    Host,
    Outdated,
    Questions,
    Unanswered,
    Unknown,
    Viewer,
    Visit,
)
from pratique.core.jsonrpc import Request, Response, member, with_meta, without
from pratique.core.masking import scrub
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.mcp import methods, revisions
from pratique.mcp.back.answers import invalid, questions_in
from pratique.mcp.back.calls import Call
from pratique.mcp.back.link import ASIDE_TIMEOUT, CLIENT, Declined, Link
from pratique.mcp.back.streamable import StreamableWire
from pratique.mcp.back.surveys import introduction
from pratique.mcp.back.wire import Headers, Rejected
from pratique.mcp.headers import VERSION, routing

_TASKS = Key(Kind.CAPABILITY, f"extensions/{revisions.TASKS_EXTENSION}")
_STILL_THERE = (jsonrpc.HEADER_MISMATCH, jsonrpc.MISSING_CAPABILITY)


class StatelessLink(Link):
    def headers(self, credential: Credential) -> Headers:
        return {**credential.headers, VERSION: self.revision}

    def variant(self, viewer: Viewer) -> bytes:
        return strictjson.dumps(self.declared(viewer)) if viewer.capabilities else b"{}"

    async def introduce(self) -> None:
        try:
            self.intro = await self._discover(self.visit)
        except Rejected:
            raise Declined from None

    async def current_intro(self, visit: Visit) -> Survey:
        try:
            self.intro = await self._discover(visit)
        except (Declined, Rejected):
            self.end("it no longer takes its revision")
            raise Outdated from None
        return self.intro

    async def watch(self, opened: Callable[[], None]) -> None:
        listings = methods.LISTINGS.values()
        wanted = {each.flag: True for each in listings if self._announces_changes(each.method.capability)}
        backoff = Backoff()

        def reopened(granted: Object) -> None:
            opened()
            for kind in LISTED:
                self.changed(kind)

        watcher = _Follower(lambda granted: opened())
        while wanted and not self.ended.is_set():
            with suppress(Unknown, Refusal, Outdated):
                credential = await self.credential(self.visit)
                params = self._stamped({"notifications": wanted}, self.visit.viewer)
                response = await self.exchange(
                    methods.LISTEN, params, self._routed(credential, methods.LISTEN), watcher
                )
                if response.code == jsonrpc.METHOD_NOT_FOUND:
                    return
            opened()
            watcher = _Follower(reopened)
            backoff.fail()
            await asyncio.sleep(backoff.remaining)

    async def request(self, visit: Visit, method: str, params: Object) -> Response:
        headers = self._routed(await self.credential(visit), method, params)
        return self._taken(await self.exchange(method, self._stamped(params, visit.viewer), headers))

    async def perform(self, clearance: Clearance, host: Host) -> Response:
        operation = clearance.operation
        method = operation.method.name
        if operation.method is methods.ROOTS_CHANGED.method:
            return Response(None, {})
        params = self._stamped(operation.params, operation.viewer, tasks=_TASKS in clearance.offer.served)
        if operation.viewer.session and revisions.LOG_LEVEL not in params["_meta"]:
            params["_meta"][revisions.LOG_LEVEL] = "debug"
        tool = clearance.descriptor if operation.method is methods.CALL.method else None
        routed = routing(method, params, tool)

        headers = {**self.headers(self.remember(clearance.credential)), **routed}
        response = self._taken(await self.exchange(method, params, headers, host, clearance))
        for _ in range(self.site.limits.rounds):
            if response.is_error or response.body.get("resultType") != "input_required":
                return response
            retry = await self._answer(response.body, clearance, host)
            try:
                headers = {**self.headers(await self.credential(clearance.visit)), **routed}
                response = await self.exchange(method, {**params, **retry}, headers, host, clearance)
            except Outdated:
                raise Unknown("its connection ended between two rounds") from None
            except Refusal as refusal:
                raise replace(refusal, sent=True) from None
        if response.body.get("resultType") == "input_required":
            raise Refusal(
                RefusalType.UNANSWERED, f"{self.site.name} asked for input more than limits.rounds allows.", True
            )
        return response

    async def follow(self, clearance: Clearance, host: Host) -> Response:
        operation = clearance.operation
        field = "taskIds" if operation.method is methods.FOLLOW_TASK.method else "resourceSubscriptions"

        def require_granted(granted: Object) -> None:
            if not isinstance(granted.get(field), list) or operation.name not in granted[field]:
                raise Refusal(RefusalType.UNSUPPORTED, f"{self.site.name} does not offer this subscription.", sent=True)

        params = self._stamped({"notifications": {field: [operation.name]}}, operation.viewer)
        headers = self._routed(self.remember(clearance.credential), methods.LISTEN)
        return await self.exchange(methods.LISTEN, params, headers, _Follower(require_granted, host), clearance)

    async def is_gone(self, rejected: Rejected) -> bool:
        if rejected.status not in (400, 404) or member(rejected.error).get("code") in _STILL_THERE:
            return False
        try:
            async with asyncio.timeout(ASIDE_TIMEOUT):
                await self._discover(self.visit)
        except (Declined, Rejected):
            return True
        except (Unknown, Refusal, TimeoutError, Outdated):
            pass
        return False

    def abandon(self, call: Call) -> None:
        # Over HTTP, closing the request's stream has said it.
        if not isinstance(self.wire, StreamableWire):
            self.cancel(call)

    def asked(self, request: Request, call: Call | None) -> None:
        """A server of this era sends no requests."""

    def withdrawn(self, request_id: Any) -> None:
        """Nor does it have any to withdraw."""

    async def _discover(self, visit: Visit) -> Survey:
        method = methods.INTRODUCE.name
        headers = self._routed(await self.credential(visit), method)
        response = await self.exchange(method, self._stamped({}, visit.viewer), headers, probing=True)
        if response.id is None and response.is_error:
            raise Unknown(f"it answered {method} with error {response.code}")
        versions = response.body.get("supportedVersions")
        if not isinstance(versions, list) or self.revision not in versions:
            raise Declined
        body = scrub(response.body, self.secrets)
        return introduction(self.revision, body, member(body, "_meta", revisions.SERVER_INFO))

    async def _answer(self, body: Object, clearance: Clearance, host: Host) -> Object:
        """The fields that the next round adds to the request."""
        row = methods.REQUESTS[clearance.operation.method.name]
        questions = questions_in(body)
        if not row.rounds or not (questions or "requestState" in body):
            raise invalid("it answered input_required where that is not allowed, or with nothing to do")
        retry = {"requestState": body["requestState"]} if body.get("requestState") is not None else {}
        if not questions:
            await asyncio.sleep(0.05)
            return retry
        bridge = self.bridge(clearance.operation.viewer)
        try:
            asking = {
                key: structs.replace(q, params=bridge.question(q.method.name, q.params)) for key, q in questions.items()
            }
            return {**retry, "inputResponses": dict(await host.ask(asking))}
        except Refusal as refusal:
            raise replace(refusal, sent=True) from None
        except Unanswered:
            message = f"{self.site.name} asked the host a question, and the host could not answer it."
            raise Refusal(RefusalType.UNANSWERED, message, sent=True) from None

    def _stamped(self, params: Object, viewer: Viewer, *, tasks: bool = True) -> Object:
        declared = self.declared(viewer) if viewer.capabilities else {}
        if not tasks and member(declared, "extensions"):
            declared["extensions"] = without(declared["extensions"], revisions.TASKS_EXTENSION)
        meta = {
            revisions.VERSION: self.revision,
            revisions.CAPABILITIES: declared,
            revisions.CLIENT_INFO: viewer.info or CLIENT,
        }
        return with_meta(params, meta)

    def _routed(self, credential: Credential, method: str, params: Object | None = None) -> Headers:
        return {**self.headers(credential), **routing(method, params or {})}

    def _taken(self, response: Response) -> Response:
        if response.code == jsonrpc.UNSUPPORTED_VERSION:
            self.end("it no longer takes its revision")
            raise Outdated
        if response.code == jsonrpc.HEADER_MISMATCH:
            self.views.invalidate(Kind.TOOL)  # The headers were made from a schema that may have changed.
        return response

    def _announces_changes(self, capability: str | None) -> bool:
        return bool(capability and member(self.capability(capability)).get("listChanged"))


@dataclass(frozen=True)
class _Follower:
    """The host of one `subscriptions/listen`."""

    acknowledged: Callable[[Object], None]
    host: Host | None = None

    async def notify(self, event: Event) -> None:
        if event.method == methods.ACKNOWLEDGED:
            self.acknowledged(member(event.params, "notifications"))
        if self.host:
            await self.host.notify(event)

    async def ask(self, questions: Questions) -> Answers:
        raise Unanswered({"code": jsonrpc.METHOD_NOT_FOUND, "message": "Method not found"})
