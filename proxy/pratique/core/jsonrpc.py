"""Reads and builds JSON-RPC messages. One that two parsers could read differently is refused."""

from typing import Any, TypeAlias

from msgspec import Struct

from pratique.core import strictjson
from pratique.core.refusals import Refusal, RefusalType, invalid_request
from pratique.core.strictjson import Object, lookalike_key
from pratique.core.text import one_line

Id: TypeAlias = str | int

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042
REFUSED = -31000
"""This code is pratique's own, and lies outside the range that JSON-RPC and MCP reserve."""

_ENVELOPE = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})


class Request(Struct, frozen=True):
    id: Id
    method: str
    params: Object


class Notification(Struct, frozen=True):
    method: str
    params: Object


class Response(Struct, frozen=True):
    id: Id | None
    body: Object
    is_error: bool = False

    @property
    def code(self) -> int | None:
        return self.body["code"] if self.is_error else None


Message: TypeAlias = Request | Notification | Response


class InvalidMessage(ValueError):
    pass


def parse_request(data: bytes) -> Any:
    """Parse what a host has sent, once and strictly, or raise a refusal."""
    try:
        return strictjson.loads(data, strictjson.MAX_REQUEST_VALUES)
    except strictjson.TooManyValues as error:
        raise Refusal(RefusalType.TOO_LARGE, f"The request has {error}.") from None
    except strictjson.MalformedJson as error:
        raise invalid_request(f"it is not strict JSON: {one_line(str(error))}") from None


def read(value: Any) -> Message:
    if not isinstance(value, dict) or value.get("jsonrpc") != "2.0":
        raise InvalidMessage('it is not an object with "jsonrpc": "2.0"')
    if key := lookalike_key(value, _ENVELOPE):
        raise InvalidMessage(f'a key differs from "{key}" only by case or Unicode folding')
    if ("method" in value) + ("result" in value) + ("error" in value) != 1:
        raise InvalidMessage('it must have exactly one of "method", "result" and "error"')
    if "id" in value and not is_id(value["id"]) and not (value["id"] is None and "error" in value):
        raise InvalidMessage("its id is neither a string nor an integer")
    if "method" not in value:
        return _read_response(value)
    params = {} if value.get("params") is None else value["params"]
    if not isinstance(value["method"], str) or not isinstance(params, dict):
        raise InvalidMessage("its method is not a string, or its params are not an object")
    return (
        Request(value["id"], value["method"], params)
        if "id" in value
        else Notification(value["method"], params)
    )


def _read_response(value: Object) -> Response:
    if "error" in value:
        error = value["error"]
        if not isinstance(error, dict) or type(error.get("code")) is not int:
            raise InvalidMessage("its error has no integer code")
        return Response(value.get("id"), error, is_error=True)
    if "id" not in value or not isinstance(value["result"], dict):
        raise InvalidMessage("it has no id, or its result is not an object")
    return Response(value["id"], value["result"])


def is_id(value: Any) -> bool:
    return type(value) in (str, int)


def request(id: Id, method: str, params: Object) -> Object:
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def notification(method: str, params: Object | None = None) -> Object:
    return {"jsonrpc": "2.0", "method": method, **({"params": params} if params else {})}


def result(id: Id, body: Object) -> Object:
    return {"jsonrpc": "2.0", "id": id, "result": body}


def error(id: Id | None, body: Object) -> Object:
    return {"jsonrpc": "2.0", "id": id, "error": body}


def member(value: Any, *path: str) -> Object:
    """Return the object at a path, or an empty one if anything else is there."""
    for key in path:
        if not isinstance(value, dict) or key not in value:
            return {}
        value = value[key]
    return value if isinstance(value, dict) else {}


def with_meta(body: Object, meta: Object) -> Object:
    return {**body, "_meta": {**member(body, "_meta"), **meta}} if meta else body


def without_meta(body: Object, *keys: str) -> Object:
    """Return the body without these keys of `_meta`, and without `_meta` if that empties it."""
    meta = member(body, "_meta")
    if meta.keys().isdisjoint(keys):
        return body
    rest = {key: value for key, value in meta.items() if key not in keys}
    return {**body, "_meta": rest} if rest else without(body, "_meta")


def without(body: Object, *keys: str) -> Object:
    return {key: value for key, value in body.items() if key not in keys}


def only(body: Object, *keys: str) -> Object:
    return {key: body[key] for key in keys if key in body}


def with_fields_of(source: Object, body: Object, *keys: str) -> Object:
    """Return the body with these fields as `source` has them, or without those that it lacks."""
    return without(body, *keys) | only(source, *keys)
