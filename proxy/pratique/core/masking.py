"""Removes the proxy's credentials, and metadata in the proxy's name, from what upstreams say."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any, TypeVar, cast

from pratique.core import strictjson
from pratique.core.pieces import replaced, texts_in, windows, with_texts
from pratique.core.spellings import MIN_SECRET, as_base64, as_text, lines_of, parts_of

T = TypeVar("T")

MASK = "[masked by pratique]"
OWN_PREFIX = "pratique/"
CACHED_SECRETS = 4096
TAIL = 32
"""A message is first searched for this many last bytes of each spelling, which take less memory."""

_TEXT = b'"text":"'


def mask(text: str, secrets: Collection[str]) -> str:
    return _masked([text], _masks(secrets))[0]


def mask_line(line: str, secrets: Collection[str]) -> str:
    """Mask one line of a program's output, in which each line of a secret counts by itself."""
    lines = {each for secret in secrets if len(secret) >= MIN_SECRET for each in lines_of(secret)}
    # A short line of a secret counts only at either end, where it meets the rest of its secret. A
    # lone bracket never counts.
    bare = line.strip()
    found = [each for each in lines if len(each) >= MIN_SECRET or _is_at_an_end(each, bare)]
    return _masked([line], _masks(secrets) | dict.fromkeys(found, MASK))[0]


def _is_at_an_end(part: str, line: str) -> bool:
    return any(map(str.isalnum, part)) and (line.startswith(part) or line.endswith(part))


def ends_within(text: str, secret: str) -> bool:
    """Return whether the text ends with the start of the secret, or of one of its lines."""
    for part in parts_of(secret):
        tail = text[-len(part) :]
        if any(
            part.startswith(tail[index:])
            for index, character in enumerate(tail)
            if character == part[0]
        ):
            return True
    return False


def masked_together(pieces: list[str], masked: Callable[[str], str]) -> list[str]:
    """Mask a secret that shows only when the pieces are joined.

    If there is one, the first piece gets all the text, masked. Otherwise the pieces are returned
    unchanged.
    """
    if len(pieces) < 2:
        return pieces
    whole = masked(text := "".join(pieces))
    if whole == text or whole == "".join(map(masked, pieces)):
        return pieces
    return [whole, *[""] * (len(pieces) - 1)]


def scrub(
    value: T,
    secrets: Collection[str],
    others: Callable[[bytes], list[str]] = lambda encoded: [],
    encoded: bytes = b"",
) -> T:
    """Return `value` without secrets and without metadata in the proxy's name.

    It is the same object if there is nothing to remove. `encoded` is its JSON, in each of whose
    `windows` `others` finds more secrets.
    """
    encoded = encoded or strictjson.dumps(value)
    found: set[str] = set()
    names_proxy = False
    for view in _views(value, encoded):
        for window in windows(view):
            found.update(each for each in secrets if any(map(window.__contains__, _tails(each))))
            found.update(others(window))
            names_proxy |= OWN_PREFIX.encode() in window.lower()
    if found:
        masks = _masks(found)
        value = _masked_value(with_texts(value, _masked(texts_in(value), masks)), masks)
    if names_proxy:
        value = cast(T, _without_own_metadata(value))
    return value


def _views(value: Any, encoded: bytes) -> list[bytes]:
    """Return the JSON, a copy with each list of strings joined, and all text blocks joined."""
    views = [encoded]
    if any(b'["' in window for window in windows(encoded, len(_TEXT))):
        views.append(encoded.replace(b'","', b""))
    if sum(window.count(_TEXT) for window in windows(encoded, len(_TEXT))) > 1:
        views.append(strictjson.dumps("".join(texts_in(value))))
    return views


@lru_cache(CACHED_SECRETS)
def _tails(secret: str) -> tuple[bytes, ...]:
    return tuple({strictjson.dumps(spelling)[1:-1][-TAIL:] for spelling in _masks_of(secret)})


@lru_cache(maxsize=128)
def _masks_of(secret: str) -> dict[str, str]:
    """Map each spelling of a secret to its mask.

    The mask of Base64 has the same length, so that the text around it can still be decoded.
    """
    encoded = {
        spelling: ("masked" * len(spelling))[: len(spelling)] for spelling in as_base64(secret)
    }
    return encoded | dict.fromkeys(as_text(secret), MASK)


def _masks(secrets: Collection[str]) -> dict[str, str]:
    return {spelling: mask for secret in secrets for spelling, mask in _masks_of(secret).items()}


def _masked(pieces: list[str], masks: dict[str, str]) -> list[str]:
    text, spans = "".join(pieces), []
    for spelling, mask in masks.items():
        end = 0
        while (start := text.find(spelling, end)) >= 0:
            end = start + len(spelling)
            spans.append((start, end, mask))
    return replaced(pieces, spans) if spans else pieces


def _masked_value(value: Any, masks: dict[str, str]) -> Any:
    """Mask every string and key. A number that is a secret becomes 0, and so keeps its type."""
    if isinstance(value, dict):
        entries = strictjson.renamed(value, lambda key: _masked([key], masks)[0])
        return {name: _masked_value(item, masks) for name, item in entries}
    if isinstance(value, list):
        texts = iter(_masked([item for item in value if isinstance(item, str)], masks))
        return [
            next(texts) if isinstance(item, str) else _masked_value(item, masks) for item in value
        ]
    if isinstance(value, str):
        return _masked([value], masks)[0]
    return 0 if type(value) is int and str(value) in masks else value


def _without_own_metadata(value: Any, in_metadata: bool = False) -> Any:
    if isinstance(value, list):
        return [_without_own_metadata(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: item
        if key == "structuredContent"
        else _without_own_metadata(item, strictjson.fold(key) == "_meta")
        for key, item in value.items()
        if not (in_metadata and strictjson.fold(key).startswith(OWN_PREFIX))
    }
