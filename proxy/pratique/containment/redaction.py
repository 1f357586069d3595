"""Masks what policy names in `redact`, without breaking the message that carries it."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping
from itertools import accumulate, islice
from typing import Any, TypeVar, cast

from pratique.core.detectors import Detector, detector
from pratique.core.jsonrpc import only, without
from pratique.core.pieces import Span, replaced, texts_in, with_texts
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import renamed
from pratique.core.text import one_line

T = TypeVar("T")

_PROTOCOL_FIELDS = frozenset(
    {"type", "mimeType", "mediaType", "resultType", "role", "level", "method", "mode", "kind"}
    | {"status", "state", "taskId", "contextId", "messageId", "artifactId", "id", "cacheScope"}
    | {"createdAt", "lastUpdatedAt", "timestamp", "nextPageToken", "blob", "raw", "bytes"}
)
"""The text of these fields is the protocol's own, or Base64, so it is never masked."""
_DATA_FIELDS = frozenset({"structuredContent", "data", "metadata"})
"""The whole value of these fields is the upstream's data, so keys and numbers are masked too."""
_RESERVED = ("io.modelcontextprotocol/", "progressToken")
"""In `_meta`, the keys that begin so are the protocol's own, and the rest is data."""
_SEARCHED_TOGETHER = 256


class Redaction:
    def __init__(self, names: Collection[str], own: Mapping[str, str]) -> None:
        """Look up the detectors. An unknown name refuses now, before the call has any effect."""
        self._detectors: list[Detector] = []
        for name in sorted(names):
            found = detector(name, own)
            if found is None:
                message = (
                    f'The policy redacts "{one_line(name)}", which is no detector. '
                    "A maintainer should check it."
                )
                raise Refusal(RefusalType.POLICY_ERROR, message)
            self._detectors.append(found)

    @property
    def is_active(self) -> bool:
        return bool(self._detectors)

    def apply(self, value: T) -> T:
        return cast(T, self._message(value)) if self._detectors else value

    def _message(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._message(item) for item in value]
        if isinstance(value, dict):
            is_media = value.get("type") in ("image", "audio")
            return {key: self._field(key, item, is_media) for key, item in value.items()}
        return self._text(value) if isinstance(value, str) else value

    def _field(self, key: str, item: Any, is_media: bool) -> Any:
        if isinstance(item, str) and (key in _PROTOCOL_FIELDS or (is_media and key == "data")):
            return item
        if key == "referenceTaskIds":
            return item
        if key == "_meta" and isinstance(item, dict):
            masked = self._message(item)
            reserved = [name for name in masked if name.startswith(_RESERVED)]
            return {**self._data(without(masked, *reserved)), **only(masked, *reserved)}
        if key in ("parts", "content", "contents", "messages") and isinstance(item, list):
            item = self._across(item, is_one_text=key == "parts")
        return self._data(item) if key in _DATA_FIELDS else self._message(item)

    def _across(self, blocks: list[Any], *, is_one_text: bool) -> list[Any]:
        """Mask what lies across the texts of several blocks. An agent may cut text anywhere."""
        pieces = texts_in(blocks)
        if len(pieces) < 2:
            return blocks
        for each in self._detectors:
            pieces = replaced(pieces, _crossing(each, pieces, is_one_text=is_one_text))
        return with_texts(blocks, pieces)

    def _data(self, value: Any) -> Any:
        """Mask free-form data. Rows repeat their keys and values, and each is searched once."""
        texts = _distinct_texts(value)
        masked: dict[str, str] = {}
        while some := list(islice(texts, _SEARCHED_TOGETHER)):
            if not all(each.rules_out(some) for each in self._detectors):
                masked |= {text: mask for text in some if (mask := self._text(text)) != text}
        return _with_masks(value, masked) if masked else value

    def _text(self, text: str) -> str:
        for mask in self._detectors:
            text = mask(text)
        return text


def _distinct_texts(value: Any) -> Iterator[str]:
    """Return each string, key and whole number once, as text and in no order."""
    found: set[str | int] = set()
    waiting = [value]
    for each in waiting:
        if isinstance(each, str) or type(each) is int:
            found.add(each)
        elif isinstance(each, dict):
            found.update(each)
            waiting += each.values()
        elif isinstance(each, list):
            waiting += each
    return map(str, found)


def _with_masks(value: Any, masked: Mapping[str, str]) -> Any:
    """Replace strings and keys. A masked number becomes 0, so that it keeps its type."""
    if isinstance(value, list):
        return [_with_masks(item, masked) for item in value]
    if isinstance(value, dict):
        is_renamed = not masked.keys().isdisjoint(value)
        entries = renamed(value, lambda key: masked.get(key, key)) if is_renamed else value.items()
        return {name: _with_masks(item, masked) for name, item in entries}
    if type(value) is int:
        return 0 if str(value) in masked else value
    return masked.get(value, value) if isinstance(value, str) else value


def _crossing(each: Detector, pieces: list[str], *, is_one_text: bool) -> Iterator[Span]:
    """Yield the matches that cross from one piece into another.

    Two unrelated blocks can form a match by chance when they are joined. So if one block has a
    whole match of its own, only that is masked.
    """
    cuts = list(accumulate(map(len, pieces), initial=0))
    for start, end, mask in each.find("".join(pieces)):
        first, last = bisect_right(cuts, start) - 1, bisect_left(cuts, end) - 1
        if first == last:
            continue
        shares = [
            pieces[place][max(start - cuts[place], 0) : end - cuts[place]]
            for place in range(first, last + 1)
        ]
        lines = "\n".join(shares)  # A private key is found over several lines too.
        if (
            is_one_text
            or all(each(share) == share for share in shares)
            or (0, len(lines), mask) in each.find(lines)
        ):
            yield start, end, mask
