"""The routing headers of the stateless revision.

They are built from the parsed body. Those that a host sends are only compared with the body.
"""

import base64
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from pratique.core.cache import Cache
from pratique.core.descriptors import Descriptor
from pratique.core.jsonrpc import member
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.mcp.methods import REQUESTS
from pratique.normalize.schemas import header_fault, mirrored_arguments

VERSION = "mcp-protocol-version"
SESSION = "mcp-session-id"

_WRAPPED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
_PLAIN = re.compile(r"(?:[!-~](?:[ -~]*[!-~])?)?")
_NUMBER = re.compile(r"-?[0-9]{1,30}(?:\.[0-9]{1,30})?")

_mirrors: Cache[str, dict[str, tuple[str, ...]]] = Cache(4096)


def routing(method: str, params: Object, tool: Descriptor | None = None) -> dict[str, str]:
    headers = {"mcp-method": method}
    row = REQUESTS.get(method)
    if row and row.named_by:
        headers["mcp-name"] = _encode(params[row.named_by])
    for header, value in _mirrored(tool, member(params, "arguments")) if tool else ():
        if (text := _spell(value)) is not None:
            headers[header] = _encode(text)
    return headers


def check_routing(headers: Mapping[str, str], version: str, method: str, params: Object) -> None:
    if headers.get(VERSION) != version:
        raise _mismatch("MCP-Protocol-Version")
    if headers.get("mcp-method") != method:
        raise _mismatch("Mcp-Method")
    row = REQUESTS.get(method)
    name = params.get(row.named_by) if row and row.named_by else None
    if name is not None and _decode(headers.get("mcp-name")) != name:
        raise _mismatch("Mcp-Name")


def check_parameters(headers: Mapping[str, str], arguments: Object, tool: Descriptor) -> None:
    for header, value in _mirrored(tool, arguments):
        expected = _spell(value)
        given = _decode(headers.get(header))
        if expected is None:
            agrees = header not in headers
        elif isinstance(value, int | Decimal) and not isinstance(value, bool):
            agrees = (
                given is not None and bool(_NUMBER.fullmatch(given)) and Decimal(given) == value
            )
        else:
            agrees = given == expected
        if not agrees:
            raise _mismatch(header)


def _mirrored(tool: Descriptor, arguments: Object) -> Iterator[tuple[str, Any]]:
    """Yield each header and its argument. If one annotation is invalid, all are ignored."""
    mirrors = _mirrors.get(tool.digest)
    if mirrors is None:
        schema = member(tool.body, "inputSchema")
        mirrors = {} if header_fault(schema) else mirrored_arguments(schema)
        _mirrors.put(tool.digest, mirrors)
    for header, (*parents, name) in mirrors.items():
        yield f"mcp-param-{header}", member(arguments, *parents).get(name)


def _spell(value: Any) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Decimal) and value.adjusted() < 20 and value == int(value):
        return str(int(value))
    return str(value) if isinstance(value, str | int | Decimal) else None


def _encode(text: str) -> str:
    if _PLAIN.fullmatch(text) and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def _decode(header: str | None) -> str | None:
    """Return a header's text, or None if it is absent or its Base64 is not canonical."""
    wrapped = _WRAPPED.fullmatch(header or "")
    if not wrapped:
        return header if (header or "").isascii() else None
    try:
        raw = base64.b64decode(wrapped[1], validate=True)
        return raw.decode() if base64.b64encode(raw).decode() == wrapped[1] else None
    except ValueError:
        return None


def _mismatch(header: str) -> Refusal:
    return Refusal(
        RefusalType.HEADER_MISMATCH,
        f"The header {header} is missing or does not match the request's body.",
    )
