"""Reads and edits JSON that has comments and trailing commas.

An edit leaves the rest of the text as it was. This module does no I/O.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from pratique.core import strictjson

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
_FILLER = re.compile(r"[\s,:]*")


class _Member(NamedTuple):
    """Holds the offsets at which an object member starts, its value starts, and it ends."""

    start: int
    value: int
    end: int


def loads(text: str) -> Any:
    """Parse the text, or raise `MalformedJson` with the number of the faulty line."""
    return strictjson.loads(_plain(text).encode() if _plain(text).strip() else b"{}")


def with_value(text: str, place: Sequence[str], value: Any) -> str:
    """Return the text with a member set, or removed if `value` is None.

    Missing parent objects are created.
    """
    text = text if _plain(text).strip() else text + "{}\n"
    plain = _plain(text)
    start = plain.index("{")
    for depth, key in enumerate(place):
        members = _members(plain, start)
        if key not in members:
            for outer in reversed(place[depth + 1 :]):
                value = value and {outer: value}
            return text if value is None else _inserted(text, start, members, key, value)
        start = members[key].value
    member = members[place[-1]]
    if value is not None:
        return (
            text[: member.value]
            + _written(value, text, _indent(text, member.start))
            + text[member.end :]
        )
    uncommented = _COMMENT.sub(_blank, text)
    comma = re.compile(r"\s*,").match(uncommented, member.end)
    before = len(uncommented[: member.start].rstrip())
    head = (
        text[: before - 1] + text[before : member.start]
        if not comma and uncommented[before - 1] == ","
        else text[: member.start]
    )
    return re.sub(r"\n[ \t]*\Z", "", head) + text[comma.end() if comma else member.end :]


def with_copy(text: str, place: Sequence[str], source: str) -> str:
    """Return the text with a member's value spelt as in `source`. Both must have the member."""
    old, new = _member_at(text, place), _member_at(source, place)
    return text[: old.value] + source[new.value : new.end] + text[old.end :]


def _member_at(text: str, place: Sequence[str]) -> _Member:
    plain = _plain(text)
    member = _Member(0, plain.index("{"), len(plain))
    for key in place:
        member = _members(plain, member.value)[key]
    return member


def _inserted(text: str, start: int, members: dict[str, _Member], key: str, value: Any) -> str:
    """Insert a member first in its object, so that no other is parted from its trailing comment."""
    outer = _indent(text, start)
    indent = _indent(text, next(iter(members.values())).start) if members else outer + _unit(text)
    line = f"\n{indent}{json.dumps(key, ensure_ascii=False)}: {_written(value, text, indent)}"
    closing = "," if members else f"\n{outer}" if text[start + 1] == "}" else ""
    return text[: start + 1] + line + closing + text[start + 1 :]


def _members(plain: str, start: int) -> dict[str, _Member]:
    members, position, decoder = {}, start + 1, json.JSONDecoder()
    while plain[position := _skip(plain, position)] != "}":
        key, after = decoder.raw_decode(plain, position)
        value = _skip(plain, after)
        members[key] = _Member(position, value, decoder.raw_decode(plain, value)[1])
        position = members[key].end
    return members


def _skip(plain: str, position: int) -> int:
    filler = _FILLER.match(plain, position)
    return filler.end() if filler else position


def _written(value: Any, text: str, indent: str) -> str:
    plain = json.loads(strictjson.dumps(value))
    return json.dumps(plain, indent=_unit(text), ensure_ascii=False).replace("\n", "\n" + indent)


def _indent(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _unit(text: str) -> str:
    """Return the file's indentation for one level."""
    first = re.search(r'^[ \t]+(?=")', text, re.MULTILINE)
    return first[0] if first else "  "


def _plain(text: str) -> str:
    """Replace comments and trailing commas with spaces, so that all offsets stay the same."""
    return _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))


def _blank(match: re.Match[str]) -> str:
    return match[1] or re.sub(r"[^\n]", " ", match[0])
