"""Converts A2A's errors between bindings. Inside the proxy each is a JSON-RPC error object."""

from typing import Any, NamedTuple

from pratique.core import jsonrpc
from pratique.core.jsonrpc import member
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object

TASK_NOT_FOUND = -32001
PUSH_NOT_SUPPORTED = -32003
UNSUPPORTED_OPERATION = -32004
CONTENT_TYPE_NOT_SUPPORTED = -32005
INVALID_AGENT_RESPONSE = -32006
VERSION_NOT_SUPPORTED = -32009

REFUSAL = "pratique/refusal"
_INFO = "type.googleapis.com/google.rpc.ErrorInfo"
_STRUCT = "type.googleapis.com/google.protobuf.Struct"


class _Known(NamedTuple):
    reason: str
    http: int
    status: str


_KNOWN = {
    jsonrpc.INVALID_PARAMS: _Known("INVALID_PARAMS", 400, "INVALID_ARGUMENT"),
    jsonrpc.INVALID_REQUEST: _Known("INVALID_REQUEST", 400, "INVALID_ARGUMENT"),
    jsonrpc.PARSE_ERROR: _Known("INVALID_REQUEST", 400, "INVALID_ARGUMENT"),
    jsonrpc.METHOD_NOT_FOUND: _Known("METHOD_NOT_FOUND", 404, "NOT_FOUND"),
    jsonrpc.INTERNAL_ERROR: _Known("INTERNAL_ERROR", 500, "INTERNAL"),
    TASK_NOT_FOUND: _Known("TASK_NOT_FOUND", 404, "NOT_FOUND"),
    -32002: _Known("TASK_NOT_CANCELABLE", 400, "FAILED_PRECONDITION"),
    PUSH_NOT_SUPPORTED: _Known("PUSH_NOTIFICATION_NOT_SUPPORTED", 400, "FAILED_PRECONDITION"),
    UNSUPPORTED_OPERATION: _Known("UNSUPPORTED_OPERATION", 400, "FAILED_PRECONDITION"),
    CONTENT_TYPE_NOT_SUPPORTED: _Known("CONTENT_TYPE_NOT_SUPPORTED", 400, "INVALID_ARGUMENT"),
    INVALID_AGENT_RESPONSE: _Known("INVALID_AGENT_RESPONSE", 500, "INTERNAL"),
    -32007: _Known("EXTENDED_AGENT_CARD_NOT_CONFIGURED", 400, "FAILED_PRECONDITION"),
    -32008: _Known("EXTENSION_SUPPORT_REQUIRED", 400, "FAILED_PRECONDITION"),
    VERSION_NOT_SUPPORTED: _Known("VERSION_NOT_SUPPORTED", 400, "FAILED_PRECONDITION"),
}
_BY_REASON = {known.reason: code for code, known in reversed(_KNOWN.items())}
_BY_HTTP = {400: jsonrpc.INVALID_PARAMS, 404: TASK_NOT_FOUND}
_OF_REFUSAL = {
    RefusalType.INVALID_REQUEST: jsonrpc.INVALID_REQUEST,
    RefusalType.INVALID_ARGUMENTS: jsonrpc.INVALID_PARAMS,
    RefusalType.NOT_FOUND: TASK_NOT_FOUND,
    RefusalType.UNSUPPORTED: UNSUPPORTED_OPERATION,
    RefusalType.UNSUPPORTED_MEDIA: CONTENT_TYPE_NOT_SUPPORTED,
    RefusalType.INVALID_RESULT: INVALID_AGENT_RESPONSE,
    RefusalType.INTERNAL_ERROR: jsonrpc.INTERNAL_ERROR,
}
_STATUS = {
    400: "INVALID_ARGUMENT",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    409: "ALREADY_EXISTS",
    413: "RESOURCE_EXHAUSTED",
    422: "INVALID_ARGUMENT",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def of_refusal(refusal: Refusal, code: int | None = None) -> Object:
    """Return a refusal as an error. One that A2A has no error for gets the proxy's own code."""
    code = code or _OF_REFUSAL.get(refusal.type, jsonrpc.REFUSED)
    own = {"@type": _INFO, "reason": refusal.type.name, "domain": "pratique"}
    detail = {"@type": _STRUCT, "value": {REFUSAL: refusal.to_json()}}
    return {
        "code": code,
        "message": refusal.message,
        "data": [_info(code) if code in _KNOWN else own, detail],
    }


def to_rest(error: Object, refusal: Refusal | None = None) -> Object:
    code, data = error["code"], error.get("data")
    _, http, status = _KNOWN.get(code, _KNOWN[jsonrpc.INTERNAL_ERROR])
    if refusal and code not in _KNOWN:
        http, status = refusal.type.status, _STATUS.get(refusal.type.status, "INTERNAL")
    details = (
        list(data)
        if isinstance(data, list)
        else [{"@type": _STRUCT, "value": data}]
        if data
        else []
    )
    if not any(member(detail).get("@type") == _INFO for detail in details):
        details.insert(0, _info(code if code in _KNOWN else jsonrpc.INTERNAL_ERROR))
    return {
        "error": {
            "code": http,
            "status": status,
            "message": error.get("message", ""),
            "details": details,
        }
    }


def from_rest(error: Object) -> Object:
    details = error["details"] if isinstance(error.get("details"), list) else []
    named = (_BY_REASON.get(str(member(detail).get("reason"))) for detail in details)
    by_status = _BY_HTTP.get(error["code"]) if type(error.get("code")) is int else None
    code = next(filter(None, named), by_status or jsonrpc.INTERNAL_ERROR)
    return {
        "code": code,
        "message": error.get("message", ""),
        **({"data": details} if details else {}),
    }


def unforged(error: Object) -> Object:
    """Return an agent's error without anything that would pass for a refusal by the proxy."""
    code = jsonrpc.INTERNAL_ERROR if error["code"] == jsonrpc.REFUSED else error["code"]
    data = error.get("data")
    if isinstance(data, list):
        return {
            **error,
            "code": code,
            "data": [detail for detail in data if not _claims_to_be_ours(detail)],
        }
    return {
        **(jsonrpc.without(error, "data") if _claims_to_be_ours({"value": data}) else error),
        "code": code,
    }


def _claims_to_be_ours(detail: Any) -> bool:
    return member(detail).get("domain") == "pratique" or REFUSAL in member(detail, "value")


def _info(code: int) -> Object:
    return {"@type": _INFO, "reason": _KNOWN[code].reason, "domain": "a2a-protocol.org"}
