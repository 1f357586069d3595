"""What is taken out of everything that an upstream says: the proxy's credentials, and claims to speak for the proxy."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar, cast

from pratique.core import strictjson

T = TypeVar("T")

MASK = "[masked by pratique]"
OWN_PREFIX = "pratique/"
MIN_SECRET = 6
"""A shorter value, such as `true` or a port, would be masked all over honest text."""


def mask(text: str, secrets: Collection[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= MIN_SECRET:
            text = text.replace(secret, MASK)
    return text


def ends_within(text: str, secret: str) -> bool:
    """Whether the text ends with the secret's start."""
    tail = text[-len(secret) :]
    starts = (index for index, character in enumerate(tail) if character == secret[0])
    return len(secret) >= MIN_SECRET and any(secret.startswith(tail[index:]) for index in starts)


def masked_together(pieces: list[str], masked: Callable[[str], str]) -> list[str]:
    """Where the whole shows something to mask that the pieces hide, the first piece gets all the text, masked."""
    if len(pieces) < 2:
        return pieces
    whole = masked(text := "".join(pieces))
    return pieces if whole == text or whole == "".join(map(masked, pieces)) else [whole, *[""] * (len(pieces) - 1)]


def scrub(
    value: T, secrets: Collection[str], others: Callable[[bytes], list[str]] = lambda encoded: [], encoded: bytes = b""
) -> T:
    """`value` itself, where there is nothing to take out. `others` finds more secrets in `encoded`, its JSON."""
    encoded = encoded or strictjson.dumps(value)
    if found := [secret for secret in secrets if strictjson.dumps(secret)[1:-1] in encoded] + others(encoded):
        value = strictjson.map_strings(value, lambda text: mask(text, found))
    if OWN_PREFIX.encode() in encoded.lower():
        value = cast(T, _without_own_metadata(value))
    return value


def _without_own_metadata(value: Any, in_metadata: bool = False) -> Any:
    if isinstance(value, list):
        return [_without_own_metadata(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: item if key == "structuredContent" else _without_own_metadata(item, strictjson.fold(key) == "_meta")
        for key, item in value.items()
        if not (in_metadata and strictjson.fold(key).startswith(OWN_PREFIX))
    }
