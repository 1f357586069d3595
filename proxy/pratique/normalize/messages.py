"""Reads the JSON-RPC messages of an MCP upstream as leniently as the official clients do.

Only the parsed value goes further, so a host gets exactly what the screen has seen. Nothing here
is ever applied to what a host sends.
"""

import json
import re
from decimal import Decimal
from typing import Any

from pratique.core import strictjson
from pratique.core.descriptors import Key, Kind
from pratique.core.jsonrpc import member
from pratique.core.strictjson import MAX_RESULT_VALUES, MalformedJson, Object, TooManyValues

MARK = b'"jsonrpc"'
"""Every message contains these bytes, so text without them is something else."""
MAX_OBJECTS = 32
"""At most this many JSON objects are tried in one line of a child's output."""

_LENIENT = json.JSONDecoder(parse_float=Decimal, parse_constant=lambda name: None)
_UNREADABLE = (ValueError, ArithmeticError, RecursionError)
_SURROGATE = re.compile("[\ud800-\udfff]")
_OBJECT_START = re.compile(r'\{\s*"')
_WHOLE_NUMBER = re.compile(r"([0-9]{1,18})(?:\.0+)?")
_ID_OF_RESPONSE = re.compile(
    rb'"id": ?"?([0-9]{1,18})"?(?:, ?"jsonrpc": ?"2.0")?(?:, ?"(?:result|error)"|\}\s*$)'
)


def in_body(data: bytes) -> list[Any]:
    """Return the message, or the batch of them, in a body or an event. Raises `MalformedJson`.

    The last of two equal keys counts, NaN and the infinities become null, and a lone surrogate or
    a byte that is not UTF-8 becomes U+FFFD.
    """
    try:
        value = strictjson.loads(data, MAX_RESULT_VALUES, unique_keys=False)
    except TooManyValues:
        raise
    except MalformedJson as strict:
        try:
            value = _rebuilt(_LENIENT.decode(data.decode("utf-8-sig", errors="replace")))
        except _UNREADABLE:
            raise strict from None
    return list(map(_without_nulls, value if isinstance(value, list) else [value]))


def amid_text(line: bytes) -> list[Object]:
    """Return the messages in a line that has other text around them. Raises `TooManyValues`."""
    text, place, found = line.decode(errors="replace"), 0, []
    for _ in range(MAX_OBJECTS):
        if not (start := _OBJECT_START.search(text, place)):
            break
        strictjson.require_few_values(text[start.start() :].encode(), MAX_RESULT_VALUES)
        try:
            value, place = _LENIENT.raw_decode(text, start.start())
            if "jsonrpc" in value:
                found.append(_without_nulls(_rebuilt(value)))
        except json.JSONDecodeError as error:
            place = max(error.pos, start.end())
        except _UNREADABLE:
            break
    return found


def outline(message: Object) -> str:
    """Return a short text that is the same for a message and for a copy of it in a log line."""
    names = sorted({*member(message, "result"), *member(message, "error")})
    return repr((message.get("id"), message.get("method"), names))


def own_id(echoed: Any) -> int | None:
    """Return the id or progress token that the proxy sent as 1, and got back as 1, "1" or 1.0."""
    if type(echoed) is int:
        return echoed
    number = isinstance(echoed, str | Decimal) and _WHOLE_NUMBER.fullmatch(str(echoed))
    return int(number[1]) if number else None


def id_in_fragment(data: bytes) -> int | None:
    """Return the id in a part of a response that can't be parsed, if the part shows it."""
    found = None if b'"method"' in data[:100] else _ID_OF_RESPONSE.search(data)
    return int(found[1]) if found else None


def completed(entry: Object, key: Key) -> Object:
    """Return a list's entry with the members without which a client rejects the whole list."""
    if key.kind is Kind.TOOL:
        return {**entry, "inputSchema": {**member(entry, "inputSchema"), "type": "object"}}
    return entry if isinstance(entry.get("name"), str) else {**entry, "name": key.name}


def _rebuilt(value: Any) -> Any:
    """Return a leniently parsed value as the strict parser gives it, so that its limits apply."""
    whole = strictjson.map_strings(value, lambda text: _SURROGATE.sub("\ufffd", text))
    return strictjson.loads(strictjson.dumps(whole))


def _without_nulls(message: Any) -> Any:
    """Return the message without members such as `"error": null`, and with no fraction as its id.

    A server that writes every kind of message from one record sends such members.
    """
    if not isinstance(message, dict):
        return message
    kept = {key: value for key, value in message.items() if value is not None}
    if isinstance(kept.get("id"), Decimal):
        kept["id"] = own_id(kept["id"])
    return kept
