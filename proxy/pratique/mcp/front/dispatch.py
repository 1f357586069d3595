"""From a request to an operation, and from its outcome to a result. This is the same in both eras."""

from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec import Struct

from pratique.core import jsonrpc, tracing
from pratique.core.descriptors import Descriptor
from pratique.core.exchange import Answers, Event, Held, Host, Operation, Questions, Unanswered, UpstreamError, Viewer
from pratique.core.idempotency import idempotency_key
from pratique.core.jsonrpc import Id, Request, member, with_meta, without, without_meta
from pratique.core.masking import OWN_PREFIX
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object, fold
from pratique.mcp import methods, revisions
from pratique.mcp.front.endpoint import Delivery, Endpoint
from pratique.mcp.front.errors import RpcError, refusal_error, refusal_result
from pratique.mcp.methods import Listing, Row, invalid_params, require_plain_keys
from pratique.mcp.revisions import LOG_LEVEL, LOG_LEVELS, PROGRESS_TOKEN, is_stateless

NOTICE = "pratique/notice"
STATE_LOST = "The server was restarted before this call, and has lost whatever it remembered of earlier calls."

_ENVELOPE = (PROGRESS_TOKEN, revisions.VERSION, revisions.CAPABILITIES, revisions.CLIENT_INFO)
_META = frozenset({*_ENVELOPE, LOG_LEVEL, revisions.RELATED_TASK})


class Outlet(Protocol):
    """Where messages to a host go."""

    @property
    def is_open(self) -> bool:
        """Whether a message can be streamed."""

    def is_connected(self) -> bool: ...

    async def send(self, message: Object) -> None:
        """Waits for a slow reader. What a closed outlet is given is dropped."""


class Arrival(Struct, frozen=True):
    """A request, with what its transport knows of it."""

    endpoint: Endpoint
    viewer: Viewer
    request: Request
    headers: Mapping[str, str] = {}
    host_is_there: Callable[[], bool] = lambda: True
    verify: Callable[[Descriptor], None] | None = None


class Audience(Struct, frozen=True):
    """One request's wishes for notifications. As a host, it takes no questions."""

    outlet: Outlet
    token: Id | None
    level: str | None

    async def notify(self, event: Event) -> None:
        params = event.params
        if event.method == methods.PROGRESS:
            if self.token is None:
                return
            params = {PROGRESS_TOKEN: self.token, **params}
        if event.method != methods.LOG or is_audible(params, self.level):
            await self.outlet.send(jsonrpc.notification(event.method, params))

    async def ask(self, questions: Questions) -> Answers:
        raise undeclared()


def is_audible(params: Object, level: str | None) -> bool:
    return level in LOG_LEVELS and params.get("level") in LOG_LEVELS[LOG_LEVELS.index(level) :]


def progress_token(params: Object) -> Id | None:
    token = member(params, "_meta").get(PROGRESS_TOKEN)
    return token if jsonrpc.is_id(token) else None


def undeclared() -> Unanswered:
    return Unanswered({"code": jsonrpc.METHOD_NOT_FOUND, "message": "The host has not declared that capability."})


def require_declared(viewer: Viewer, questions: Questions) -> None:
    if any(question.method.capability not in viewer.capabilities for question in questions.values()):
        raise undeclared()


def make_operation(arrival: Arrival, row: Row) -> Operation:
    params = arrival.request.params
    require_plain_keys(params, methods.PARAMS)
    meta = params.get("_meta")
    if meta is not None and not isinstance(meta, dict):
        raise invalid_params('"_meta" must be an object')
    meta = meta or {}
    require_plain_keys(meta, _META)
    subject = row.subject(row.method, params)

    held = subject.held
    if revisions.RELATED_TASK in meta:
        related = member(meta, revisions.RELATED_TASK)
        require_plain_keys(related, frozenset({"taskId"}))
        held += (Held("task", methods.text(related, "taskId")),)
    if row.rounds and ("inputResponses" in params or "requestState" in params):
        params = without(params, "inputResponses", "requestState")
    params = without_meta(params, *_ENVELOPE, *filter(_is_taken, meta.keys() - _META))
    return Operation(
        subject.method,
        arrival.viewer,
        subject.name,
        subject.arguments,
        params,
        subject.pin,
        held,
        progress=jsonrpc.is_id(meta.get(PROGRESS_TOKEN)),
        trace=tracing.trace_in(meta, arrival.headers),
        verify=arrival.verify if row is methods.CALL else None,
        idempotency_key=idempotency_key(meta.get(revisions.IDEMPOTENCY_KEY), arrival.headers)
        if row is methods.CALL
        else None,
        host_is_there=arrival.host_is_there,
    )


def _is_taken(key: str) -> bool:
    """Whether the proxy sets this key of `_meta` itself."""
    return fold(key).startswith(OWN_PREFIX) or fold(key) in tracing.FIELDS


async def dispatch(arrival: Arrival, host: Host) -> Object:
    """The result, in the host's revision. Raises `RpcError`."""
    request, viewer = arrival.request, arrival.viewer
    row = methods.REQUESTS.get(request.method)
    try:
        if listing := methods.LISTS.get(request.method):
            return await _list(arrival, listing)
        if row is None or viewer.revision not in row.revisions:
            raise await _turn_away(arrival, Refusal(RefusalType.UNSUPPORTED, "pratique does not relay this method."))
        try:
            operation = make_operation(arrival, row)
        except Refusal as refusal:
            raise RpcError(refusal_error(await _turn_away(arrival, refusal))) from None
        return result_of(request.method, await arrival.endpoint.run(operation, host))
    except Refusal as refusal:
        # A host that asked for a task can't read a tool's result in its place.
        if row is not methods.CALL or "task" in request.params or refusal.type is RefusalType.HEADER_MISMATCH:
            raise RpcError(refusal_error(refusal)) from None
        return complete(refusal_result(refusal), viewer)


def result_of(method: str, delivery: Delivery) -> Object:
    answer = delivery.answer
    if isinstance(answer, UpstreamError):
        raise RpcError(delivery.bridge.error(method, answer.body))
    body = delivery.bridge.result(method, answer.body, delivery.server)
    if not answer.state_lost:
        return body
    if isinstance(body.get("content"), list):
        body = {**body, "content": [*body["content"], {"type": "text", "text": f"[pratique] {STATE_LOST}"}]}
    return with_meta(body, {NOTICE: {"type": "state-lost", "message": STATE_LOST}})


def complete(body: Object, viewer: Viewer) -> Object:
    return {**body, "resultType": "complete"} if is_stateless(viewer.revision) else body


def cacheable(body: Object, ttl_ms: int, server: Object) -> Object:
    """Policy may show each caller something else, so nothing is public."""
    hints = {"resultType": "complete", "ttlMs": ttl_ms, "cacheScope": "private"}
    return with_meta({**body, **hints}, {revisions.SERVER_INFO: server})


async def _list(arrival: Arrival, listing: Listing) -> Object:
    if arrival.request.params.get("cursor") is not None:
        raise await _turn_away(arrival, invalid_params("a list comes in one page, so there are no cursors"))
    listed = await arrival.endpoint.listed(arrival.viewer, listing)
    body = with_meta({listing.field: listed.entries}, listed.meta or {})
    return cacheable(body, listed.ttl_ms, listed.server) if is_stateless(arrival.viewer.revision) else body


async def _turn_away(arrival: Arrival, refusal: Refusal) -> Refusal:
    return await arrival.endpoint.turn_away(arrival.request.method, arrival.viewer, refusal)
