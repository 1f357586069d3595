"""Refusals and errors, in the forms that a host reads."""

from collections.abc import Sequence
from dataclasses import dataclass

from pratique.core import jsonrpc
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object

NOTICE = "pratique/notice"
REFUSAL = "pratique/refusal"

_CODES = {
    RefusalType.INVALID_REQUEST: jsonrpc.INVALID_REQUEST,
    RefusalType.HEADER_MISMATCH: jsonrpc.HEADER_MISMATCH,
    RefusalType.UNSUPPORTED: jsonrpc.METHOD_NOT_FOUND,
    RefusalType.INVALID_ARGUMENTS: jsonrpc.INVALID_PARAMS,
    RefusalType.NOT_FOUND: jsonrpc.INVALID_PARAMS,
    RefusalType.NOT_OFFERED: jsonrpc.INVALID_PARAMS,
    RefusalType.UNAPPROVED: jsonrpc.INVALID_PARAMS,
    RefusalType.QUARANTINED: jsonrpc.INVALID_PARAMS,
    RefusalType.REVOKED: jsonrpc.INVALID_PARAMS,
    RefusalType.INTERNAL_ERROR: jsonrpc.INTERNAL_ERROR,
}


@dataclass(eq=False)
class RpcError(Exception):
    body: Object


def refusal_error(refusal: Refusal, code: int | None = None) -> Object:
    code = code or _CODES.get(refusal.type, jsonrpc.REFUSED)
    return {"code": code, "message": refusal.message, "data": refusal.to_json()}


def refusal_result(refusal: Refusal) -> Object:
    """Return a refusal as a tool's result.

    Hosts show results to the model, but may keep errors from it.
    """
    content = [{"type": "text", "text": refusal.message}]
    return {"content": content, "isError": True, "_meta": {REFUSAL: refusal.to_json()}}


def unserved_version(requested: str, supported: Sequence[str]) -> Refusal:
    details = {"supported": supported, "requested": requested}
    return Refusal(RefusalType.UNSUPPORTED, "This protocol version is not served.", details=details)
