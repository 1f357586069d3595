"""Finds how two answers differ, leaving out what a corpus says may vary. It does no I/O."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from pratique.core import strictjson
from pratique.core.exchange import Outcome, UpstreamError, ending_of
from pratique.core.jsonrpc import without, without_meta
from pratique.core.linear import LinearPattern
from pratique.core.pieces import replaced
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.mcp.revisions import SERVER_INFO
from pratique.registry.diff import ABSENT, Change, changes, shared_start
from pratique.workspace.corpus import Variation

EXCERPT = 200
LEAD = 40
"""An excerpt begins this many characters before the first one that differs."""
VARIES = "[ignored]"

_pattern = lru_cache(maxsize=256)(LinearPattern)


@dataclass(frozen=True)
class Difference:
    field: str
    old: str | None
    new: str | None
    """Each is an excerpt of the value as JSON, or None if that side lacks the field."""

    @classmethod
    def of(cls, change: Change) -> "Difference":
        old, new = (
            "" if value is ABSENT else strictjson.dumps(value).decode()
            for value in (change.before, change.after)
        )
        start = max(shared_start(old, new) - LEAD, 0)
        return cls(change.field, _excerpt(old, start), _excerpt(new, start))


def differences(old: Outcome, new: Outcome, varying: Sequence[Variation]) -> Iterator[Change]:
    """Yield the changes. If the calls ended in different ways, no rule can hide that."""
    if ending_of(old) != ending_of(new):
        yield Change((), _compared(old), _compared(new))
        return
    fields = [field for each in varying for field in each.ignore]
    patterns = [_pattern(pattern) for each in varying for pattern in each.ignore_text]

    def steady(text: str) -> str:
        spans = (span for pattern in patterns for span in pattern.spans(text) if span[0] < span[1])
        return replaced([text], [(*span, VARIES) for span in spans])[0]

    before, after = (strictjson.map_strings(_compared(each), steady) for each in (old, new))
    for change in changes(before, after):
        if not any(_is_within(change.field, field) for field in fields):
            yield change


def _compared(outcome: Outcome) -> Object:
    """Return an answer without what only tells the server's name or its protocol revision."""
    if isinstance(outcome, Refusal):
        return {"refusal": outcome.type.slug, "message": outcome.message}
    if isinstance(outcome, UpstreamError):
        return {"error": outcome.body}
    body = without(without_meta(outcome.body, SERVER_INFO), "resultType", "ttlMs", "cacheScope")
    if body.get("isError") is False:
        body = without(body, "isError")
    if isinstance(body.get("content"), list):
        body = {**body, "content": [_with_parsed_text(block) for block in body["content"]]}
    return body


def _with_parsed_text(block: Any) -> Any:
    """Many servers put JSON into a text block. Parsed, its fields can be told apart."""
    if isinstance(block, dict) and isinstance(text := block.get("text"), str):
        with suppress(strictjson.MalformedJson):
            value = strictjson.loads(text.encode(), strictjson.MAX_RESULT_VALUES)
            if isinstance(value, dict | list):
                return {**block, "text": value}
    return block


def _is_within(field: str, ignored: str) -> bool:
    """Return whether a field is the ignored one, or is inside it. Only `*` is a wildcard."""
    pattern = ignored.replace("[", "[[]").replace("?", "[?]")
    return any(fnmatchcase(field, pattern + rest) for rest in ("", ".*", "[[]*"))


def _excerpt(text: str, start: int) -> str | None:
    if not text:
        return None
    end = start + EXCERPT
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
