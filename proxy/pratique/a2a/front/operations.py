"""From a call to the gate's operation: what policy sees, and what the caller must own."""

from typing import Any

from pratique.a2a import methods, shapes
from pratique.a2a.methods import TASK, Call
from pratique.core.descriptors import CARD
from pratique.core.exchange import Held, Operation, Viewer
from pratique.core.jsonrpc import without
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tracing import trace_in
from pratique.net.asgi import Exchange
from pratique.net.egress import Egress

MAX_REFERENCES = 100


def operation_for(call: Call, params: Object, agent: str, viewer: Viewer, exchange: Exchange) -> Operation:
    if params.get("tenant"):
        raise _invalid("This agent's card names no tenant, so a request can't have one.")
    message = params["message"] if call.takes == "Send" else {}
    if call.takes == "Send" and "messageId" not in message:
        raise _invalid("A message needs a messageId.")
    field = "id" if call.takes == "OfTask" else "taskId"
    task_id = params.get(field) if field in shapes.SHAPES[call.takes] else None
    if call is methods.CREATE_WEBHOOK and task_id is None:
        raise _invalid("The task's id is missing.")
    named = [each.get("taskId") for each in shapes.every(params, call.takes, ("Webhook", "Message"))]
    tasks = dict.fromkeys(filter(None, [task_id, *named]))
    tasks |= dict.fromkeys(message.get("referenceTaskIds", []))
    if len(tasks) > MAX_REFERENCES:
        raise _invalid(f"A message may refer to at most {MAX_REFERENCES} tasks.")
    arguments = shapes.rewritten(params, call.takes, _without_secrets)
    return Operation(
        call.method,
        viewer,
        name=(task_id or "") if call.method.target == TASK else agent,
        arguments={**arguments, "extensions": methods.extensions_in(exchange.headers)},
        params=params,
        pin=CARD,
        held=tuple(Held(TASK, name) for name in tasks),
        trace=trace_in(exchange.headers),
        idempotency_key=message.get("messageId"),
        content=message or None,
        host_is_there=exchange.is_connected,
    )


def require_public_urls(call: Call, params: Object, egress: Egress) -> None:
    """The agent fetches a file's URL itself, so only what the URL spells out can be checked."""
    for part in shapes.every(params, call.takes, ("Part",)):
        if "url" in part and egress.spells_private(part["url"]):
            raise _invalid("A file's URL names a local file, or an address that is neither public nor in egress.allow.")
    for webhook in shapes.every(params, call.takes, ("Webhook",)):
        if not webhook["url"].lower().startswith(("https://", "http://")) or egress.spells_private(webhook["url"]):
            raise _invalid("A webhook needs an HTTP URL whose address is public, or in egress.allow.")


def _without_secrets(shape: str, value: Any) -> Any:
    return without(value, *{"Webhook": ("token",), "Authentication": ("credentials",)}.get(shape, ()))


def _invalid(message: str) -> Refusal:
    return Refusal(RefusalType.INVALID_ARGUMENTS, message)
