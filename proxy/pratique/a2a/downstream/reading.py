"""Reads a host's request of either binding and version into a call with the params of 1.0."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from pratique.a2a import errors, legacy, methods, shapes
from pratique.a2a.methods import BY_VERSION, CALLS, CURRENT, LEGACY, A2aMethod
from pratique.core import jsonrpc
from pratique.core.jsonrpc import member
from pratique.core.refusals import Refusal, RefusalType, invalid_request
from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.net.asgi import Exchange

_PATHS = [(call, re.compile(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", call.path))) for call in CALLS]
_FLAGS = {"true": True, "false": False}


@dataclass(eq=False)
class Unreadable(Exception):
    refusal: Refusal
    code: int


@dataclass
class RequestHead:
    """What is known of a request so far, so that a refusal can be answered in the same form."""

    is_rest: bool
    version: str
    id: jsonrpc.Id | None = None
    method: str = ""


def begin(exchange: Exchange, path: str) -> RequestHead:
    """Read the binding and the version. `path` is the part after the agent's name."""
    stated = (
        exchange.headers.get(methods.VERSION) or dict(exchange.query).get("A2A-Version") or LEGACY
    )
    return RequestHead(bool(path), one_line(methods.version_of(stated), 16))


async def read(
    exchange: Exchange, path: str, request: RequestHead, limit: int
) -> tuple[A2aMethod, Object]:
    try:
        call, params = await (
            _rest(exchange, path, request, limit) if path else _jsonrpc(exchange, request, limit)
        )
        return call, (legacy.read if request.version == LEGACY else shapes.read)(params, call.takes)
    except shapes.Malformed as malformed:
        raise Refusal(
            RefusalType.INVALID_ARGUMENTS, f"The parameters are not valid A2A: {malformed}."
        ) from None


def unsupported_version(version: str) -> Unreadable:
    advice = "Send the A2A-Version of an interface in the agent's card."
    message = f"A2A {version} is not relayed here. {advice}"
    return Unreadable(Refusal(RefusalType.UNSUPPORTED, message), errors.VERSION_NOT_SUPPORTED)


async def _jsonrpc(exchange: Exchange, request: RequestHead, limit: int) -> tuple[A2aMethod, Any]:
    value = _parsed(await exchange.json_body(limit))
    request.id = value["id"] if jsonrpc.is_id(member(value).get("id")) else None
    try:
        message = jsonrpc.read(value)
    except jsonrpc.InvalidMessage as invalid:
        raise invalid_request(
            "batches are not part of A2A" if isinstance(value, list) else str(invalid)
        ) from None
    if not isinstance(message, jsonrpc.Request):
        raise invalid_request("it needs a method and an id")
    request.method = message.method
    if call := BY_VERSION.get(request.version, {}).get(message.method):
        return call, message.params
    if request.version not in BY_VERSION or any(
        message.method in calls for calls in BY_VERSION.values()
    ):
        raise unsupported_version(
            request.version
            if request.version not in BY_VERSION
            else f"{request.version} with this method"
        )
    raise _no_such_method()


async def _rest(
    exchange: Exchange, path: str, request: RequestHead, limit: int
) -> tuple[A2aMethod, Any]:
    """Read an HTTP+JSON request.

    Ids come from the path as it was sent, so one may hold an encoded slash or colon.
    """
    request.method = f"{exchange.method} {path}"
    if request.version != CURRENT:
        raise unsupported_version(f"{request.version} over HTTP+JSON")
    for call, pattern in _PATHS:
        verbs = ("GET", "POST") if call is methods.SUBSCRIBE else (call.verb,)
        if exchange.method in verbs and (match := pattern.fullmatch(path)):
            request.method = call.name
            names = tuple(shapes.SHAPES[call.takes])
            fields = shapes.respelled(await _fields(exchange, limit), names, call.takes)
            ids = {name: unquote(text) for name, text in match.groupdict().items()}
            return call, (fields if exchange.method == "POST" else _typed(fields, call.takes)) | ids
    raise _no_such_method()


async def _fields(exchange: Exchange, limit: int) -> Any:
    if exchange.method == "POST":
        return _parsed(await exchange.json_body(limit)) if exchange.has_body else {}
    if len(dict(exchange.query)) < len(exchange.query):
        raise invalid_request("its query repeats a parameter")
    return dict(exchange.query)


def _typed(query: Object, shape: str) -> Object:
    kinds = shapes.SHAPES[shape]
    return {
        name: _FLAGS.get(text, text) if kinds[name] == "flag" else text
        for name, text in query.items()
        if name in kinds
    }


def _parsed(body: bytes) -> Any:
    try:
        return jsonrpc.parse_request(body)
    except Refusal as refusal:
        is_large = refusal.type is RefusalType.TOO_LARGE
        raise Unreadable(
            refusal, jsonrpc.INVALID_REQUEST if is_large else jsonrpc.PARSE_ERROR
        ) from None


def _no_such_method() -> Unreadable:
    return Unreadable(
        Refusal(RefusalType.UNSUPPORTED, "This is no operation of A2A."), jsonrpc.METHOD_NOT_FOUND
    )
