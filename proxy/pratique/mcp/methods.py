"""The table of MCP methods. A request from a host or an upstream is refused unless it is listed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Any

from pratique.approvals.prompt import ELICIT
from pratique.core.descriptors import Effect, Key, Kind
from pratique.core.exchange import ClientContext, Method, Operation, OwnedId
from pratique.core.jsonrpc import only
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object, lookalike_key
from pratique.mcp.revisions import ALL, SESSION, STATELESS

MAX_NAME = 8192

_method = partial(Method, "mcp")


@dataclass(frozen=True)
class Row:
    method: Method
    operation: Callable[[Method, ClientContext, Object], Operation]
    """Builds an operation from `params`. What it forwards holds nothing that policy can't see."""
    revisions: tuple[str, ...] = ALL
    named_by: str | None = None
    """The field of `params` that the header `Mcp-Name` repeats."""
    rounds: bool = False
    """Whether a stateless server may answer the request with `input_required`."""


@dataclass(frozen=True)
class Listing:
    method: Method
    kind: Kind
    field: str
    key: str
    """The field that holds an entry's name."""

    @property
    def notification(self) -> str:
        return f"notifications/{self.method.capability}/list_changed"

    @property
    def flag(self) -> str:
        """Return the flag that asks `subscriptions/listen` for changes to this list."""
        return f"{self.method.capability}ListChanged"


def invalid_params(cause: str) -> Refusal:
    return Refusal(RefusalType.INVALID_ARGUMENTS, f"The request's params are not valid: {cause}.")


def require_plain_keys(value: Object, declared: frozenset[str]) -> None:
    if key := lookalike_key(value, declared):
        raise invalid_params(f'a key differs from "{key}" only by case or Unicode folding')


def text(params: Object, field: str) -> str:
    value = params.get(field)
    if not isinstance(value, str) or len(value) > MAX_NAME:
        raise invalid_params(f'"{field}" must be a string of at most {MAX_NAME} characters')
    return value


def object_in(params: Object, field: str) -> Object:
    value: Any = params.get(field)
    if value is not None and not isinstance(value, dict):
        raise invalid_params(f'"{field}" must be an object')
    return value or {}


def _invocation(method: Method, client: ClientContext, params: Object) -> Operation:
    name, sent = text(params, "name"), only(params, "name", "arguments")
    if method.target == "tool" and params.get("task") is not None:
        sent["task"] = only(object_in(params, "task"), "ttl")
        if not isinstance(sent["task"].get("ttl"), int | Decimal | None):
            raise invalid_params('the "ttl" of a task must be a number')
    return Operation(
        method, client, name, object_in(params, "arguments"), sent, Key(Kind(method.target), name)
    )


def _resource(method: Method, client: ClientContext, params: Object) -> Operation:
    return Operation(method, client, text(params, "uri"), {}, only(params, "uri"))


def _completion(method: Method, client: ClientContext, params: Object) -> Operation:
    reference = object_in(params, "ref")
    require_plain_keys(reference, frozenset({"type", "name", "uri"}))
    arguments = {"argument": object_in(params, "argument"), "context": object_in(params, "context")}
    require_plain_keys(arguments["argument"], frozenset({"name", "value"}))
    sent = only(params, "argument", "context")
    if reference.get("type") == "ref/prompt":
        name, sent["ref"] = text(reference, "name"), only(reference, "type", "name")
        method = replace(method, target="prompt", capability="prompts")
        return Operation(method, client, name, arguments, sent, Key(Kind.PROMPT, name))
    if reference.get("type") == "ref/resource":
        uri, sent["ref"] = text(reference, "uri"), only(reference, "type", "uri")
        return Operation(
            method, client, uri, arguments, sent, Key(Kind.TEMPLATE, uri) if "{" in uri else None
        )
    raise invalid_params('"ref" must be of type ref/prompt or ref/resource')


def _task(method: Method, client: ClientContext, params: Object) -> Operation:
    task_id = text(params, "taskId")
    arguments = only(params, "inputResponses") if method.name == "tasks/update" else {}
    return Operation(
        method,
        client,
        task_id,
        arguments,
        {"taskId": task_id, **arguments},
        held=(OwnedId("task", task_id),),
    )


def _page(method: Method, client: ClientContext, params: Object) -> Operation:
    cursor = {} if params.get("cursor") is None else {"cursor": text(params, "cursor")}
    return Operation(method, client, "", cursor, cursor)


def _nothing(method: Method, client: ClientContext, params: Object) -> Operation:
    return Operation(
        method,
        client,
    )


def _own_result(body: Object) -> Object | None:
    return (
        None
        if body.get("resultType") == "task" or ("task" in body and "content" not in body)
        else body
    )


def _result_of_task(body: Object) -> Object | None:
    return body["result"] if isinstance(body.get("result"), dict) else None


_TASKS = (STATELESS, "2025-11-25")

CALL = Row(
    _method("tools/call", "tool", capability="tools", invokes=True, result_in=_own_result),
    _invocation,
    ALL,
    "name",
    True,
)
PROMPT = Row(
    _method("prompts/get", "prompt", capability="prompts", invokes=True),
    _invocation,
    ALL,
    "name",
    True,
)
READ = Row(
    _method("resources/read", "resource", capability="resources"), _resource, ALL, "uri", True
)
COMPLETE = Row(_method("completion/complete", "resource", capability="resources"), _completion)
TASK_LIST = Row(
    _method("tasks/list", "task", capability="tasks", lists=("tasks", "taskId")), _page, _TASKS[1:]
)

REQUESTS = {
    row.method.name: row
    for row in (
        CALL,
        PROMPT,
        READ,
        COMPLETE,
        TASK_LIST,
        Row(_method("tasks/get", "task", result_in=_result_of_task), _task, _TASKS, "taskId"),
        Row(_method("tasks/result", "task", result_in=_own_result), _task, _TASKS[1:]),
        Row(_method("tasks/update", "task", Effect.WRITE), _task, _TASKS[:1], "taskId"),
        Row(_method("tasks/cancel", "task", Effect.WRITE, cancels=True), _task, _TASKS, "taskId"),
    )
}

# The revisions name these methods differently, but policy sees one name for each.
SUBSCRIBE = Row(
    _method("resources/subscribe", "resource", capability="resources", lasting=True), _resource
)
FOLLOW_TASK = Row(_method("tasks/subscribe", "task", lasting=True), _task, _TASKS[:1])
ROOTS_CHANGED = Row(_method("notifications/roots/list_changed", "roots"), _nothing, SESSION)
INTRODUCE = _method("server/discover", "tool")

LISTINGS = {
    listing.kind: listing
    for listing in (
        Listing(_method("tools/list", "tool", capability="tools"), Kind.TOOL, "tools", "name"),
        Listing(
            _method("prompts/list", "prompt", capability="prompts"), Kind.PROMPT, "prompts", "name"
        ),
        Listing(
            _method("resources/list", "resource", capability="resources"),
            Kind.RESOURCE,
            "resources",
            "uri",
        ),
        Listing(
            _method("resources/templates/list", "resource", capability="resources"),
            Kind.TEMPLATE,
            "resourceTemplates",
            "uriTemplate",
        ),
    )
}
LISTS = {listing.method.name: listing for listing in LISTINGS.values()}

QUESTIONS = {
    method.name: method
    for method in (
        ELICIT,
        _method("sampling/createMessage", "sampling", Effect.WRITE, "sampling"),
        _method("roots/list", "roots", capability="roots"),
        # A host of 2025-11-25 may answer a question with a task of its own.
        _method("tasks/get", "task", capability="tasks"),
        _method("tasks/result", "task", capability="tasks"),
        _method("tasks/list", "task", capability="tasks"),
        _method("tasks/cancel", "task", Effect.WRITE, "tasks"),
    )
}
"""The requests that an upstream may send. Here `capability` is one that the host declares."""

PARAMS = frozenset(
    {"_meta", "name", "arguments", "uri", "ref", "argument", "context", "cursor", "task", "taskId"}
    | {"inputResponses", "requestState"}
)
"""The fields of `params` that have a meaning to the proxy or to a server."""

PROGRESS = "notifications/progress"
LOG = "notifications/message"
CANCELLED = "notifications/cancelled"
DISCONNECTED = "pratique/disconnected"
"""Tells the downstream code that an upstream has closed a stream, which the proxy will resume."""
UPDATED = "notifications/resources/updated"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
ELICITED = "notifications/elicitation/complete"
TASK_STATUS = "notifications/tasks/status"
TASK_CHANGED = "notifications/tasks"
LISTEN = "subscriptions/listen"


def is_page(uri: str) -> bool:
    return uri.lstrip().lower().startswith("ui:")
