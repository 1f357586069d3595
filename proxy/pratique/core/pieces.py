"""Replaces parts of a text that may come in pieces, so that each piece keeps its other text."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias, TypeVar, cast

T = TypeVar("T")

Span: TypeAlias = tuple[int, int, str]
"""A span is a start, an end, and the replacement for the text between them."""

OVERLAP = 17 << 10
_STEP = 1 << 17


def replaced(pieces: list[str], spans: Iterable[Span]) -> list[str]:
    """Replace spans of the joined pieces. A replacement goes to the piece where it starts."""
    waiting = _merged(spans)
    span, offset, done, result = next(waiting, None), 0, 0, []
    for piece in pieces:
        kept = []
        while span and span[0] < offset + len(piece):
            kept += [piece[max(done - offset, 0) : span[0] - offset], span[2]]
            done, span = span[1], next(waiting, None)
        result.append("".join(kept) + piece[max(done - offset, 0) :])
        offset += len(piece)
    return result


def windows(data: bytes, overlap: int = OVERLAP) -> Iterator[bytes]:
    """Yield overlapping parts, of which one holds any stretch of up to `overlap` bytes.

    Python can't switch threads during one search, so a large message is searched in these parts.
    """
    for start in range(0, max(len(data) - overlap, 1), _STEP):
        yield data[start : start + _STEP + overlap]


def texts_in(value: Any) -> list[str]:
    """Return every `text` field at any depth, in the order in which a host reads them."""
    if isinstance(value, list):
        return [text for item in value if isinstance(item, dict | list) for text in texts_in(item)]
    if not isinstance(value, dict):
        return []
    found = []
    for key, item in value.items():
        if isinstance(item, dict | list):
            found += texts_in(item)
        elif key == "text" and isinstance(item, str):
            found.append(item)
    return found


def with_texts(value: T, texts: Iterable[str]) -> T:
    """Return a copy in which `texts` replace the texts that `texts_in` finds."""
    remaining = iter(texts)

    def copied(item: Any, key: str = "") -> Any:
        if isinstance(item, list):
            return [copied(each) for each in item]
        if isinstance(item, dict):
            return {name: copied(each, name) for name, each in item.items()}
        return next(remaining) if key == "text" and isinstance(item, str) else item

    return cast(T, copied(value))


def _merged(spans: Iterable[Span]) -> Iterator[Span]:
    """Sort the spans. Overlapping ones are merged, so that nothing of either is left."""
    merged: list[Span] = []
    for start, end, replacement in sorted(spans, key=lambda span: (span[0], -span[1])):
        if merged and start < merged[-1][1]:
            start, last_end, replacement = merged.pop()
            end = max(end, last_end)
        merged.append((start, end, replacement))
    return iter(merged)
