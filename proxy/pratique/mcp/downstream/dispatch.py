"""Turns a request into an operation, and its outcome into a result. Both eras share this."""

from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec import Struct, structs

from pratique.core import jsonrpc, tracing
from pratique.core.descriptors import Descriptor
from pratique.core.exchange import (
    UNDECLARED,
    ClientContext,
    Event,
    Host,
    Operation,
    OwnedId,
    Questions,
    SilentHost,
    Unanswered,
    UpstreamError,
)
from pratique.core.idempotency import idempotency_key
from pratique.core.jsonrpc import Id, Request, member, with_meta, without
from pratique.core.masking import OWN_PREFIX
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object, fold
from pratique.mcp import methods, revisions
from pratique.mcp.deadlines import deadline_in
from pratique.mcp.downstream.endpoint import Endpoint, RoutedAnswer
from pratique.mcp.downstream.errors import NOTICE, RpcError, refusal_error, refusal_result
from pratique.mcp.methods import Listing, Row, invalid_params, require_plain_keys
from pratique.mcp.revisions import LOG_LEVELS, PROGRESS_TOKEN, RELATED_TASK, is_stateless

_ENVELOPE = frozenset(
    {revisions.PROGRESS_TOKEN, revisions.VERSION, revisions.CAPABILITIES, revisions.CLIENT_INFO}
)
"""The keys of `_meta` that the proxy writes anew for the upstream."""
_RESERVED = _ENVELOPE | {revisions.LOG_LEVEL, RELATED_TASK}
STATE_LOST = (
    "The server was restarted before this call, "
    "and has lost whatever it remembered of earlier calls."
)


class Outlet(Protocol):
    """The place where messages to a host go."""

    @property
    def is_open(self) -> bool:
        """Whether a message can be streamed."""

    def is_connected(self) -> bool: ...

    async def send(self, message: Object) -> None:
        """Send a message, waiting for a slow reader. A closed outlet drops it."""


class HostRequest(Struct, frozen=True):
    """A request, with what its transport knows of it."""

    endpoint: Endpoint
    client: ClientContext
    request: Request
    headers: Mapping[str, str] = {}
    host_is_there: Callable[[], bool] = lambda: True
    verify: Callable[[Descriptor], None] | None = None

    async def turn_away(self, refusal: Refusal) -> Refusal:
        """Record a refusal of this request, unless the gate has recorded it already."""
        if refusal.operation_id is not None:
            return refusal
        return await self.endpoint.turn_away(self.request.method, self.client, refusal)

    async def error_response(self, failure: Refusal | RpcError) -> Object:
        """Return the response to this request after it has failed. A refusal is recorded."""
        if isinstance(failure, RpcError):
            return jsonrpc.error(self.request.id, failure.body)
        return jsonrpc.error(self.request.id, refusal_error(await self.turn_away(failure)))


class Notifier(Struct, SilentHost, frozen=True):
    """Sends a request the progress and logs that it asked for. It takes no questions."""

    outlet: Outlet
    token: Id | None
    level: str | None

    async def notify(self, event: Event) -> None:
        params = event.params
        if event.method == methods.DISCONNECTED:
            return
        if event.method == methods.PROGRESS:
            if self.token is None:
                return
            params = {PROGRESS_TOKEN: self.token, **params}
        if event.method != methods.LOG or is_audible(params, self.level):
            await self.outlet.send(jsonrpc.notification(event.method, params))


def is_audible(params: Object, level: str | None) -> bool:
    return level in LOG_LEVELS and params.get("level") in LOG_LEVELS[LOG_LEVELS.index(level) :]


def progress_token(params: Object) -> Id | None:
    token = member(params, "_meta").get(PROGRESS_TOKEN)
    return token if jsonrpc.is_id(token) else None


def require_declared(client: ClientContext, questions: Questions) -> None:
    if any(
        question.method.capability not in client.capabilities for question in questions.values()
    ):
        raise Unanswered(UNDECLARED)


def make_operation(incoming: HostRequest, row: Row) -> Operation:
    """Build an operation from the members of `params` that its method has, and drop the rest."""
    params = incoming.request.params
    require_plain_keys(params, methods.PARAMS)
    meta = methods.object_in(params, "_meta")
    operation = row.operation(row.method, incoming.client, params)
    is_call = row is methods.CALL
    key = (
        idempotency_key(meta.get(revisions.IDEMPOTENCY_KEY), incoming.headers) if is_call else None
    )
    operation = structs.replace(
        operation,
        progress=jsonrpc.is_id(meta.get(PROGRESS_TOKEN)),
        trace=tracing.trace_in(meta, incoming.headers),
        deadline=deadline_in(meta),
        verify=incoming.verify if is_call else None,
        idempotency_key=key,
        as_approved=_as_approved,
        host_is_there=incoming.host_is_there,
    )
    return _with_metadata(operation, _metadata(meta, incoming.client, key))


def _metadata(meta: Object, client: ClientContext, idempotency_key: str | None) -> Object:
    """Return the metadata of a request, from its `_meta` and from what its host has declared.

    It goes to the upstream beside the arguments, and policy and approvers see all of it.
    """
    require_plain_keys(meta, _RESERVED)
    parts = {
        "_meta": {key: value for key, value in meta.items() if not _is_set_by_proxy(key)},
        "client_info": client.info,
        "client_capabilities": client.capabilities,
        "idempotency_key": idempotency_key,
    }
    return {name: part for name, part in parts.items() if part}


def _with_metadata(operation: Operation, metadata: Object) -> Operation:
    """Return the operation that sends this metadata. A task that it names must be the caller's."""
    meta, held = member(metadata, "_meta"), operation.held
    if RELATED_TASK in meta:
        related = member(meta, RELATED_TASK)
        require_plain_keys(related, frozenset({"taskId"}))
        held += (OwnedId("task", methods.text(related, "taskId")),)
    if "task" in operation.params:
        metadata = {**metadata, "task": operation.params["task"]}
    return structs.replace(
        operation, params=with_meta(operation.params, meta), held=held, metadata=metadata
    )


def _as_approved(operation: Operation, arguments: Object, metadata: Object) -> Operation:
    """Return a repeat with the approved metadata.

    It keeps its own choice of whether to be answered with a task.
    """
    declared = {
        "info": metadata.get("client_info"),
        "capabilities": member(metadata, "client_capabilities"),
    }
    client = structs.replace(operation.client, **declared)
    bare = structs.replace(operation, client=client, params=without(operation.params, "_meta"))
    return _with_metadata(bare, without(metadata, "task"))


def _is_set_by_proxy(key: str) -> bool:
    return key in _ENVELOPE or fold(key).startswith(OWN_PREFIX) or fold(key) in tracing.FIELDS


async def dispatch(incoming: HostRequest, host: Host) -> Object:
    """Return a request's result in the host's revision, or raise `RpcError`."""
    request, client = incoming.request, incoming.client
    if "task" in request.params and client.revision != revisions.TASK_PARAMETER:
        request = structs.replace(request, params=without(request.params, "task"))
        incoming = structs.replace(incoming, request=request)
    row = methods.REQUESTS.get(request.method)
    try:
        if listing := methods.LISTS.get(request.method):
            return await _list(incoming, listing)
        if row is None or client.revision not in row.revisions:
            raise await incoming.turn_away(
                Refusal(RefusalType.UNSUPPORTED, "pratique does not relay this method.")
            )
        try:
            operation = make_operation(incoming, row)
        except Refusal as refusal:
            raise RpcError(refusal_error(await incoming.turn_away(refusal))) from None
        return result_of(request.method, await incoming.endpoint.run(operation, host))
    except Refusal as refusal:
        # A host that asked for a task can't read a tool's result in its place.
        if (
            row is not methods.CALL
            or "task" in request.params
            or refusal.type is RefusalType.HEADER_MISMATCH
        ):
            raise RpcError(refusal_error(refusal)) from None
        body = refusal_result(refusal)
        return {**body, "resultType": "complete"} if is_stateless(client.revision) else body


def result_of(method: str, routed: RoutedAnswer) -> Object:
    answer = routed.answer
    if isinstance(answer, UpstreamError):
        raise RpcError(routed.bridge.error(method, answer.body))
    body = routed.bridge.result(method, answer.body, routed.server)
    if not answer.state_lost:
        return body
    if isinstance(body.get("content"), list):
        body = {
            **body,
            "content": [*body["content"], {"type": "text", "text": f"[pratique] {STATE_LOST}"}],
        }
    return with_meta(body, {NOTICE: {"type": "state-lost", "message": STATE_LOST}})


def cacheable(body: Object, ttl_ms: int, server: Object) -> Object:
    """Add the hints for caching. Policy may show each caller something else, so none is public."""
    hints = {"resultType": "complete", "ttlMs": ttl_ms, "cacheScope": "private"}
    return with_meta({**body, **hints}, {revisions.SERVER_INFO: server})


async def _list(incoming: HostRequest, listing: Listing) -> Object:
    if incoming.request.params.get("cursor") is not None:
        raise await incoming.turn_away(
            invalid_params("a list comes in one page, so there are no cursors")
        )
    listed = await incoming.endpoint.listed(incoming.client, listing)
    body = with_meta({listing.field: listed.entries}, listed.meta or {})
    return (
        cacheable(body, listed.ttl_ms, listed.server)
        if is_stateless(incoming.client.revision)
        else body
    )
