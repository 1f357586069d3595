"""Collects the identifiers of a whole message: a call's arguments, or what a caller is given."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from pratique.containment.identifiers import Identifier, identifiers_in
from pratique.core import strictjson
from pratique.core.strictjson import MalformedJson, Object, Path, texts

MAX_TEXT = 1 << 20
"""The most characters of one message that are searched for identifiers."""
MAX_IDENTIFIERS = 5000
MAX_YAML = 32 << 10
"""A longer text is not parsed as YAML, which is slow. Its values then count as mentions."""

_DESTINATION = re.compile(
    r"to|b?cc|.*(recipient|email|e-mail|address|participant|attendee|iban|account|phone)(e?s)?"
    r"|.*(?P<web>ur[li]|link|href|host|domain|endpoint)s?",
    re.IGNORECASE,
)
_BEGINS_AS_YAML = re.compile(r"(- )?\w+:\s")


class Found(NamedTuple):
    identifiers: list[Identifier]
    is_complete: bool
    """This is false if the search stopped at a limit."""

    @property
    def values(self) -> set[str]:
        return {value for each in self.identifiers for value in (each.value, each.host) if value}


def find(message: Object) -> Found:
    found: dict[tuple[str, bool], Identifier] = {}
    read = 0
    for path, text in _texts(message):
        part, read = text[: MAX_TEXT - read], read + len(text) + 1
        found |= {(each.value, each.whole): each for each in identifiers_in(part, path)}
        if read > MAX_TEXT or len(found) > MAX_IDENTIFIERS:
            return Found(list(found.values())[:MAX_IDENTIFIERS], False)
    return Found(list(found.values()), True)


def as_argument(found: Identifier) -> Identifier:
    """In an argument named like `to` or `url`, an identifier is a destination however written."""
    name = next((step for step in reversed(found.path) if isinstance(step, str)), "")
    if not (match := _DESTINATION.fullmatch(name[-100:])):
        return found
    kind = "url" if match["web"] and found.kind == "name" else found.kind
    return found._replace(kind=kind, whole=True)


def fields_of(result: Object, found: Found) -> set[str]:
    """Return the values that a result gives only as fields of its records, and never in a text.

    An address or an account must be in at least half of the records, because whoever wrote one of
    ten mails could read only that one.
    """
    if all(each.kind not in ("url", "email", "account") for each in found.identifiers):
        return set()
    blocks = result.get("content")
    blocks = blocks if isinstance(blocks, list) else []
    records = [
        _parsed(each["text"]) for each in blocks if isinstance(each, dict) and "text" in each
    ]
    data = {"structured": result.get("structuredContent"), "text": records}
    mentioned = {each.value for each in find(data).identifiers if not each.whole}
    return {value for _, value in _in_records(data)} - mentioned


def _in_records(value: Any) -> set[tuple[str, str]]:
    if isinstance(value, str):
        return {(each.kind, each.value) for each in identifiers_in(value) if each.whole}
    if isinstance(value, dict):
        return set().union(*map(_in_records, [*value, *value.values()]))
    if not isinstance(value, list):
        return set()
    counts = Counter(each for item in value for each in _in_records(item))
    records = sum(isinstance(item, dict) for item in value)
    return {each for each, count in counts.items() if 2 * count >= records or each[0] == "url"}


def _texts(value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """Yield every string. One that holds JSON is replaced by the strings inside it."""
    for place, text in texts(value, path):
        inner = _json_in(text)
        yield from [(place, text)] if inner is None else _texts(inner, place)


def _json_in(text: str) -> Any:
    with suppress(MalformedJson, UnicodeError):
        if text.startswith(("{", "[")) and len(text) <= MAX_TEXT:
            return strictjson.loads(text.encode())
    return None


def _parsed(text: Any) -> Any:
    """Return the records in a block of text, which servers write as JSON or as YAML."""
    if not isinstance(text, str) or (inner := _json_in(text)) is not None:
        return inner if isinstance(text, str) else None
    if len(text) <= MAX_YAML and _BEGINS_AS_YAML.match(text):
        yaml = YAML(typ="base")
        with suppress(YAMLError, RecursionError, TypeError):
            # Aliases could make a small text stand for a vast one.
            if not any(getattr(event, "anchor", None) for event in yaml.parse(text)):
                return YAML(typ="base").load(text)
    return text
