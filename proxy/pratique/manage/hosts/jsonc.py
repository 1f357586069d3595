"""JSON with comments and trailing commas, edited in place so that the rest of the text stays as it was. No I/O."""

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
    start: int
    value: int
    end: int


def loads(text: str) -> Any:
    """Raises `MalformedJson`, which gives the line."""
    return strictjson.loads(_plain(text).encode() if _plain(text).strip() else b"{}")


def with_value(text: str, place: Sequence[str], value: Any) -> str:
    """None removes the member. Missing objects on the way are made."""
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
        return text[: member.value] + _written(value, text, _indent(text, member.start)) + text[member.end :]
    uncommented = _COMMENT.sub(_blank, text)
    comma = re.compile(r"\s*,").match(uncommented, member.end)
    before = len(uncommented[: member.start].rstrip())
    head = (
        text[: before - 1] + text[before : member.start]
        if not comma and uncommented[before - 1] == ","
        else text[: member.start]
    )
    return re.sub(r"\n[ \t]*\Z", "", head) + text[comma.end() if comma else member.end :]


def _inserted(text: str, start: int, members: dict[str, _Member], key: str, value: Any) -> str:
    """It goes first, where it can't part a member from the comment at the end of its line."""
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
    first = re.search(r'^[ \t]+(?=")', text, re.MULTILINE)
    return first[0] if first else "  "


def _plain(text: str) -> str:
    """Strict JSON in which everything is where it was."""
    return _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))


def _blank(match: re.Match[str]) -> str:
    return match[1] or re.sub(r"[^\n]", " ", match[0])
