"""Builds the gate's operation for an A2A call: what policy sees, and what the caller must own."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import structs

from pratique.a2a import methods, shapes
from pratique.a2a.methods import TASK, A2aMethod
from pratique.core.descriptors import CARD
from pratique.core.exchange import ClientContext, Operation, OwnedId
from pratique.core.idempotency import idempotency_key
from pratique.core.jsonrpc import member, with_fields_of, without
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tracing import trace_in
from pratique.net.egress import Egress

MAX_REFERENCES = 100


def operation_for(
    call: A2aMethod,
    params: Object,
    agent: str,
    client: ClientContext,
    headers: Mapping[str, str],
    host_is_there: Callable[[], bool],
) -> Operation:
    """Build an operation from the members of `params` that its call has, and drop the rest."""
    params = {name: value for name, value in params.items() if name in shapes.SHAPES[call.takes]}
    if params.get("tenant"):
        raise _invalid("This agent's card names no tenant, so a request can't have one.")
    message = params["message"] if call.takes == "Send" else {}
    if call.takes == "Send" and "messageId" not in message:
        raise _invalid("A message needs a messageId.")
    field = "id" if call.takes == "OfTask" else "taskId"
    task_id = params.get(field) if field in shapes.SHAPES[call.takes] else None
    if call is methods.CREATE_WEBHOOK and task_id is None:
        raise _invalid("The task's id is missing.")
    named = [
        each.get("taskId") for each in shapes.every(params, call.takes, ("Webhook", "Message"))
    ]
    tasks = dict.fromkeys(filter(None, [task_id, *named]))
    tasks |= dict.fromkeys(message.get("referenceTaskIds", []))
    if len(tasks) > MAX_REFERENCES:
        raise _invalid(f"A message may refer to at most {MAX_REFERENCES} tasks.")
    arguments = shapes.rewritten(params, call.takes, _without_secrets)
    arguments["extensions"] = methods.extensions_in(headers)
    key = idempotency_key(None, headers) if message else None
    return Operation(
        call.method,
        client,
        name=(task_id or "") if call.method.target == TASK else agent,
        arguments=arguments,
        params=params,
        pin=CARD,
        held=tuple(OwnedId(TASK, name) for name in tasks),
        trace=trace_in(headers),
        idempotency_key=key,
        content=without(message, "messageId", "metadata") or None,
        metadata={"idempotency_key": key} if key else {},
        identity=_with_metadata_of({}, arguments),
        as_approved=_as_approved,
        host_is_there=host_is_there,
    )


def require_public_urls(call: A2aMethod, params: Object, egress: Egress) -> None:
    """Refuse URLs that spell out a private address.

    The agent fetches a file itself, so what a name resolves to can't be checked here.
    """
    for part in shapes.every(params, call.takes, ("Part",)):
        if "url" in part and egress.spells_private(part["url"]):
            raise _invalid(
                "A file's URL names a local file, "
                "or an address that is neither public nor in egress.allow."
            )
    for webhook in shapes.every(params, call.takes, ("Webhook",)):
        if not webhook["url"].lower().startswith(("https://", "http://")) or egress.spells_private(
            webhook["url"]
        ):
            raise _invalid(
                "A webhook needs an HTTP URL whose address is public, or in egress.allow."
            )


def _as_approved(operation: Operation, arguments: Object, metadata: Object) -> Operation:
    params = _with_metadata_of(arguments, operation.params)
    return structs.replace(operation, arguments=arguments, params=params, metadata=metadata)


def _with_metadata_of(source: Object, params: Object) -> Object:
    """Return `params` with the metadata and message id of `source`.

    A host may change those at each try.
    """
    changed = with_fields_of(source, params, "metadata")
    if "message" in params:
        changed["message"] = with_fields_of(
            member(source, "message"), params["message"], "messageId", "metadata"
        )
    return changed


def _without_secrets(shape: str, value: Any) -> Any:
    return without(
        value, *{"Webhook": ("token",), "Authentication": ("credentials",)}.get(shape, ())
    )


def _invalid(message: str) -> Refusal:
    return Refusal(RefusalType.INVALID_ARGUMENTS, message)
