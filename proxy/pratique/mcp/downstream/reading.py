"""Reads a host's message. No upstream sees any part of what is refused here."""

from typing import Any

from pratique.core import jsonrpc
from pratique.core.caller import Caller
from pratique.core.jsonrpc import Message, Notification, member
from pratique.core.refusals import Refusal, invalid_request
from pratique.core.strictjson import Object
from pratique.mcp.downstream.endpoint import Endpoint
from pratique.mcp.downstream.errors import refusal_error


def read(value: Any) -> Message:
    try:
        message = jsonrpc.read(value)
    except jsonrpc.InvalidMessage as invalid:
        raise invalid_request(str(invalid)) from None
    # A lax server would run a call that has no id, and nobody would see its result.
    if isinstance(message, Notification) and not message.method.startswith("notifications/"):
        raise invalid_request("it has no id")
    return message


async def refuse_unread(endpoint: Endpoint, caller: Caller, value: Any, refusal: Refusal) -> Object:
    """Record the refusal and return its error response. `value` is what was parsed, if anything."""
    sent = member(value)
    method = sent["method"] if isinstance(sent.get("method"), str) else ""
    refusal = await endpoint.turn_away(method, endpoint.client(caller, "unknown", {}), refusal)
    code = jsonrpc.PARSE_ERROR if value is None else jsonrpc.INVALID_REQUEST
    return jsonrpc.error(
        sent["id"] if jsonrpc.is_id(sent.get("id")) else None, refusal_error(refusal, code)
    )
