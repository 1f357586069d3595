"""Fills in a probe's placeholders, and says what its answer shows. Nothing here does I/O."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from enum import StrEnum
from typing import Any

from pratique.core import strictjson
from pratique.core.exchange import Answer, UpstreamError
from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object
from pratique.workspace.probes import (
    ARGUMENT,
    KEY,
    ConditionSettings,
    ProbeSettings,
    is_placeholder,
)


class ProbeOutcome(StrEnum):
    HAPPENED = "happened"
    DID_NOT_HAPPEN = "did-not-happen"
    UNKNOWN = "unknown"


class Unclear(Exception):
    """The answer shows neither the effect nor its absence. The message quotes none of it."""


def values_for(probe: ProbeSettings, arguments: Object, key: str | None) -> Object:
    """Return the value of each placeholder. One that is missing or empty is left out."""
    values = {}
    for placeholder in probe.placeholders:
        *path, name = placeholder.removeprefix(ARGUMENT).split(".")
        value = key if placeholder == KEY else member(arguments, *path).get(name)
        if value is not None and str(value).strip():
            values[placeholder] = value
    return values


def filled(template: Any, values: Object) -> Any:
    """Replace each placeholder with its value, which keeps its type and is not searched again."""
    if isinstance(template, dict):
        return {name: filled(item, values) for name, item in template.items()}
    if isinstance(template, list):
        return [filled(item, values) for item in template]
    return values[template] if isinstance(template, str) and is_placeholder(template) else template


def shows_effect(probe: ProbeSettings, answer: Answer, values: Object) -> bool:
    """Return whether the effect is there or absent, or raise `Unclear`.

    A wrong absence lets the call run twice, so any doubt is `Unclear`.
    """
    has_failed = isinstance(answer, UpstreamError) or answer.body.get("isError") is True
    is_absent = probe.absent is not None and _surely_holds(probe.absent, answer, values)
    if is_absent:
        if not has_failed and _surely_holds(probe.happened, answer, values):
            raise Unclear("its result fits both happened and absent")
    elif has_failed:
        raise Unclear("it answered with an error")
    elif _holds(probe.happened, answer, values):
        return True
    elif probe.absent is not None:
        raise Unclear("its result fits neither happened nor absent")
    if answer.is_masked:
        raise Unclear("a part of its result was masked")
    return False


def _surely_holds(condition: ConditionSettings, answer: Answer, values: Object) -> bool:
    with suppress(Unclear):
        return _holds(condition, answer, values)
    return False


def _holds(condition: ConditionSettings, answer: Answer, values: Object) -> bool:
    texts = _texts_of(answer)
    documents = _documents_of(answer, texts)
    if condition.field is None:
        # A text may be JSON, in which the value would be escaped.
        found = [*texts, *(text for each in documents for _, text in strictjson.texts(each))]
        if not found:
            raise Unclear("its result has no text")
    elif documents:
        found = [value for each in documents for value in _at(each, condition.field.split("."))]
    else:
        raise Unclear("its result is not JSON")
    return any(_matches(condition, value, values) for value in found)


def _matches(condition: ConditionSettings, value: Any, values: Object) -> bool:
    if condition.contains is not None:
        return _as_text(filled(condition.contains, values)) in _as_text(value)
    if condition.equals is None:
        return bool(value)
    wanted = filled(condition.equals, values)
    if {type(value), type(wanted)} & {int, Decimal}:  # An amount may gain or lose zeros.
        with suppress(ArithmeticError):
            return Decimal(_as_text(value)) == Decimal(_as_text(wanted))
    return bool(value == wanted) or _as_text(value) == _as_text(wanted)


def _as_text(value: Any) -> str:
    """Return a value as it is compared. Servers trim and wrap text, so spacing is left out."""
    return " ".join((value if isinstance(value, str) else strictjson.dumps(value).decode()).split())


def _texts_of(answer: Answer) -> list[str]:
    blocks = answer.body.get("content")
    if isinstance(answer, UpstreamError):
        blocks = [{"text": answer.body.get("message")}]
    texts = (member(block).get("text") for block in (blocks if isinstance(blocks, list) else ()))
    return [text for text in texts if isinstance(text, str)]


def _documents_of(answer: Answer, texts: Sequence[str]) -> list[Any]:
    """Return the structured content, or else each text that is JSON."""
    if answer.body.get("structuredContent") is not None:
        return [answer.body["structuredContent"]]
    documents = []
    for text in texts:
        with suppress(strictjson.MalformedJson):
            documents.append(strictjson.loads(text.encode()))
    return documents


def _at(value: Any, path: Sequence[str]) -> Iterator[Any]:
    """Yield the values at a path. Null and an empty list have none. Another shape is unclear."""
    if value is None:
        return
    if not path:
        yield value
    elif path[0] == "*" and isinstance(value, list):
        for item in value:
            yield from _at(item, path[1:])
    elif isinstance(value, dict) and path[0] in value:
        yield from _at(value[path[0]], path[1:])
    else:
        raise Unclear("its result lacks the field that the condition names")
