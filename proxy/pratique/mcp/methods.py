"""The method table. What a host or an upstream asks is refused unless it has a row here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from msgspec import Struct

from pratique.core.descriptors import Effect, Key, Kind
from pratique.core.exchange import Held, Method
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object, lookalike_key
from pratique.mcp.revisions import ALL, SESSION, STATELESS

MAX_NAME = 8192

_method = partial(Method, "mcp")


class Subject(Struct, frozen=True):
    """What one request is about."""

    method: Method
    name: str
    arguments: Object
    pin: Key | None = None
    held: tuple[Held, ...] = ()


@dataclass(frozen=True)
class Row:
    method: Method
    subject: Callable[[Method, Object], Subject]
    revisions: tuple[str, ...] = ALL
    named_by: str | None = None
    """The field of `params` that the header `Mcp-Name` repeats."""
    rounds: bool = False
    """A stateless server may answer it with `input_required`."""


@dataclass(frozen=True)
class Listing:
    method: Method
    kind: Kind
    field: str
    key: str
    """The field that names an entry."""

    @property
    def notification(self) -> str:
        return f"notifications/{self.method.capability}/list_changed"

    @property
    def flag(self) -> str:
        """Asks `subscriptions/listen` for its changes."""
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


def _object(params: Object, field: str) -> Object:
    value: Any = params.get(field)
    if value is not None and not isinstance(value, dict):
        raise invalid_params(f'"{field}" must be an object')
    return value or {}


def _invocation(method: Method, params: Object) -> Subject:
    name = text(params, "name")
    return Subject(method, name, _object(params, "arguments"), Key(Kind(method.target), name))


def _resource(method: Method, params: Object) -> Subject:
    return Subject(method, text(params, "uri"), {})


def _completion(method: Method, params: Object) -> Subject:
    reference = _object(params, "ref")
    require_plain_keys(reference, frozenset({"type", "name", "uri"}))
    arguments = {"argument": _object(params, "argument"), "context": _object(params, "context")}
    require_plain_keys(arguments["argument"], frozenset({"name", "value"}))
    if reference.get("type") == "ref/prompt":
        name = text(reference, "name")
        return Subject(replace(method, target="prompt", capability="prompts"), name, arguments, Key(Kind.PROMPT, name))
    if reference.get("type") == "ref/resource":
        uri = text(reference, "uri")
        return Subject(method, uri, arguments, Key(Kind.TEMPLATE, uri) if "{" in uri else None)
    raise invalid_params('"ref" must be of type ref/prompt or ref/resource')


def _task(method: Method, params: Object) -> Subject:
    task_id = text(params, "taskId")
    arguments = {"inputResponses": params["inputResponses"]} if "inputResponses" in params else {}
    return Subject(method, task_id, arguments, held=(Held("task", task_id),))


def _nothing(method: Method, params: Object) -> Subject:
    return Subject(method, "", {})


def _own_result(body: Object) -> Object | None:
    return None if body.get("resultType") == "task" or ("task" in body and "content" not in body) else body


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
PROMPT = Row(_method("prompts/get", "prompt", capability="prompts", invokes=True), _invocation, ALL, "name", True)
READ = Row(_method("resources/read", "resource", capability="resources"), _resource, ALL, "uri", True)
COMPLETE = Row(_method("completion/complete", "resource", capability="resources"), _completion)
TASK_LIST = Row(_method("tasks/list", "task", capability="tasks", lists=("tasks", "taskId")), _nothing, _TASKS[1:])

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
        Row(_method("tasks/cancel", "task", Effect.WRITE), _task, _TASKS, "taskId"),
    )
}

# Each era has its own words for these. Policy sees one name for both.
SUBSCRIBE = Row(_method("resources/subscribe", "resource", capability="resources", lasting=True), _resource)
FOLLOW_TASK = Row(_method("tasks/subscribe", "task", lasting=True), _task, _TASKS[:1])
ROOTS_CHANGED = Row(_method("notifications/roots/list_changed", "roots"), _nothing, SESSION)
INTRODUCE = _method("server/discover", "tool")

LISTINGS = {
    listing.kind: listing
    for listing in (
        Listing(_method("tools/list", "tool", capability="tools"), Kind.TOOL, "tools", "name"),
        Listing(_method("prompts/list", "prompt", capability="prompts"), Kind.PROMPT, "prompts", "name"),
        Listing(_method("resources/list", "resource", capability="resources"), Kind.RESOURCE, "resources", "uri"),
        Listing(
            _method("resources/templates/list", "resource", capability="resources"),
            Kind.TEMPLATE,
            "resourceTemplates",
            "uriTemplate",
        ),
    )
}
LISTS = {listing.method.name: listing for listing in LISTINGS.values()}

ELICIT = _method("elicitation/create", "elicitation", capability="elicitation")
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
"""What an upstream may ask. Here `capability` is the host's."""

PARAMS = frozenset(
    {"_meta", "name", "arguments", "uri", "ref", "argument", "context", "cursor", "task", "taskId"}
    | {"inputResponses", "requestState"}
)
"""The fields of `params` that mean something to the proxy or to a server."""

PROGRESS = "notifications/progress"
LOG = "notifications/message"
CANCELLED = "notifications/cancelled"
UPDATED = "notifications/resources/updated"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
ELICITED = "notifications/elicitation/complete"
TASK_STATUS = "notifications/tasks/status"
TASK_CHANGED = "notifications/tasks"
LISTEN = "subscriptions/listen"


def is_page(uri: str) -> bool:
    return uri.lstrip().lower().startswith("ui:")
