"""Follows the messages between a host and the proxy, so that losing the proxy ends no session.

Nothing here decides anything. The proxy gets the host's own bytes, and parses them strictly.
"""

import json
from typing import Any, TypeAlias

Message: TypeAlias = dict[str, Any]

CANCELLED = "notifications/cancelled"
REFUSED = -31000
_STATELESS = "io.modelcontextprotocol/protocolVersion"
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_WITH_EFFECT = ("tools/call", "tasks/update", "tasks/cancel")


def messages_in(line: bytes) -> list[Message]:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return []
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, dict)]


def is_request(message: Message) -> bool:
    return "method" in message and _id(message, "id") is not None


class SessionState:
    """Holds what the host has set up, which the next proxy must be told."""

    def __init__(self) -> None:
        self._initialize: Message | None = None
        self._settings: dict[object, Message] = {}
        self._has_called = False

    def succeeded(self, request: Message) -> None:
        method, params = request["method"], _member(request, "params")
        if method == "initialize":
            self._initialize = params
        elif method == "logging/setLevel":
            self._settings[method] = request
        elif method == "resources/subscribe":
            self._settings["uri", _id(params, "uri")] = request
        elif method == "resources/unsubscribe":
            self._settings.pop(("uri", _id(params, "uri")), None)
        elif method == "tools/call":
            self._has_called = True

    def summary(self) -> Message:
        return {
            "initialize": self._initialize,
            "requests": list(self._settings.values()),
            "has_called": self._has_called,
        }


class UnansweredRequests:
    """Holds the requests on one link that have had no response, in both directions."""

    def __init__(self, session: SessionState) -> None:
        self._session = session
        self._of_host: dict[object, Message] = {}
        self._of_proxy: dict[object, Message] = {}

    def from_host(self, messages: list[Message]) -> None:
        for message in messages:
            _follow(message, self._of_host, self._of_proxy)

    def from_proxy(self, messages: list[Message]) -> None:
        for message in messages:
            request = _follow(message, self._of_proxy, self._of_host)
            if request and "result" in message:
                self._session.succeeded(request)

    def unsent(self, messages: list[Message]) -> None:
        for request in filter(is_request, messages):
            if self._of_host.get(request["id"]) is request:
                del self._of_host[request["id"]]

    def endings(self) -> list[Message]:
        """Return what the host must be told now that the link has ended."""
        withdrawn = [
            {"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": request_id}}
            for request_id in self._of_proxy
        ]
        return [*withdrawn, *map(_broken_off, self._of_host.values())]


def refusal(request: Message, kind: str, text: str, *, sent: bool) -> Message:
    """Return a response in the form of the proxy's own refusals."""
    data = {
        "type": kind,
        "operation_id": None,
        "retry": kind != "outcome-unknown",
        "retry_after": None,
        "may_have_been_sent": sent,
    }
    response, params = {"jsonrpc": "2.0", "id": request["id"]}, _member(request, "params")
    if request["method"] != "tools/call" or "task" in params:
        return {**response, "error": {"code": REFUSED, "message": text, "data": data}}
    result = {
        "content": [{"type": "text", "text": text}],
        "isError": True,
        "_meta": {"pratique/refusal": data},
    }
    if _STATELESS in _member(params, "_meta"):
        result["resultType"] = "complete"
    return {**response, "result": result}


def _broken_off(request: Message) -> Message:
    if request["method"] == "subscriptions/listen":
        # A stream that ends cleanly is opened again.
        result = {"resultType": "complete", "_meta": {_SUBSCRIPTION: request["id"]}}
        return {"jsonrpc": "2.0", "id": request["id"], "result": result}
    cause = "pratique's background proxy ended before it answered."
    if request["method"] in _WITH_EFFECT:
        advice = "The call may have taken effect, so check before you repeat it."
        return refusal(request, "outcome-unknown", f"{cause} {advice}", sent=True)
    return refusal(request, "upstream-unavailable", f"{cause} Try again.", sent=True)


def _follow(
    message: Message, own: dict[object, Message], others: dict[object, Message]
) -> Message | None:
    """Note a message from the side whose requests are `own`. Return the request that it answers."""
    if is_request(message):
        own.setdefault(message["id"], message)
    elif message.get("method") == CANCELLED:
        own.pop(_id(_member(message, "params"), "requestId"), None)
    elif "method" not in message:
        return others.pop(_id(message, "id"), None)
    return None


def _id(message: Message, name: str) -> object:
    return message[name] if type(message.get(name)) in (str, int) else None


def _member(message: Message, name: str) -> Message:
    value = message.get(name)
    return value if isinstance(value, dict) else {}
