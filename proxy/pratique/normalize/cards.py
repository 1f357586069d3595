"""Reads Agent Cards and agents' answers as leniently as the official A2A clients do."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object


def field(fields: Any, name: str) -> Any:
    """Return a card's field, which ProtoJSON may spell in camelCase or in snake_case."""
    snake = re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)
    return member(fields).get(name, member(fields).get(snake))


def spoken_version(declared: str) -> str:
    """Return the version that a client speaks to an interface, or "" if it speaks none.

    An interface without a version is taken as 1.0. Many agents of 0.3 still declare 0.2.
    """
    major = declared.strip().removeprefix("v").partition(".")[0]
    return {"": "1.0", "1": "1.0", "0": "0.3"}.get(major, "")


def without_unknown(
    value: Any, ignored: Collection[str], enums: Mapping[str, Sequence[str]]
) -> Any:
    """Return an object of an answer as a ProtoJSON parser reads it.

    The `ignored` fields are dropped. `enums` has each enum field's names, of which the first
    stands for any name that the parser does not know.
    """
    if not isinstance(value, dict):
        return value
    known: Object = {key: item for key, item in value.items() if key not in ignored}
    for key, names in enums.items():
        if isinstance(name := known.get(key), str) and name not in names and not name.isdigit():
            known[key] = names[0]
    return known


def response(value: Any) -> Object:
    """Return an agent's JSON-RPC response with a whole envelope, and an empty result if it has one.

    Clients ignore the envelope's version and id, and an empty `error` beside a result. The result
    is left out because A2A allows one that is not an object.
    """
    fields = member(value)
    if fields.get("error"):
        return {"jsonrpc": "2.0", "id": 1, "error": fields["error"]}
    return {"jsonrpc": "2.0", "id": 1, **({"result": {}} if "result" in fields else {})}
