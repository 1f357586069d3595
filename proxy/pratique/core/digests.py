"""Computes SHA-256 digests of bytes and of JSON values, written `sha256:HEX`."""

import hashlib
from decimal import Decimal
from typing import Any

import msgspec
import rfc8785

from pratique.core.pieces import windows

DESCRIPTOR_RECIPE = 1
"""Each registry file names this number.

Any change to `descriptor_digest` needs a new number and a migration.
"""
SHORT_DIGEST = len("sha256:") + 16
"""The length of a printed digest, and of the shortest that is accepted.

With fewer digits, an upstream could search for a collision.
"""

_sorted_encoder = msgspec.json.Encoder(order="sorted")
_parsed_encoder = msgspec.json.Encoder(
    order="sorted", decimal_format=lambda number: msgspec.Raw(_number(number))
)
_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_INTEGER = b"0" * 22
"""From 10**21 on, an integer is spelt with an exponent."""


def bytes_digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def short(digest: str) -> str:
    return digest[:SHORT_DIGEST]


def descriptor_digest(descriptor: Any) -> str:
    """Digest the RFC 8785 form, but keep a number exact even if a double can't hold it."""
    return bytes_digest(rfc8785_form(descriptor))


def value_digest(value: Any) -> str:
    """Digest arguments or a result: keys sorted by code point, and one spelling for each number."""
    return bytes_digest(canonical(value))


def parsed_digest(value: Any) -> str:
    """Return `value_digest`, faster, for a value that `strictjson` read and so has no floats."""
    encoded = _parsed_encoder.encode(value)
    for window in windows(encoded):
        if _LONG_INTEGER in window.translate(_DIGITS):
            return value_digest(value)
    return bytes_digest(encoded)


def canonical(value: Any) -> bytes:
    """Return the bytes that `value_digest` digests."""
    return _sorted_encoder.encode(_with_spelled_numbers(value))


def _with_spelled_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_spelled_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_spelled_numbers(item) for item in value]
    if isinstance(value, Decimal | float) or (isinstance(value, int) and abs(value) >= 10**21):
        return msgspec.Raw(_number(Decimal(str(value))))
    return value


def rfc8785_form(value: Any) -> bytes:
    # The library refuses decimals and large integers anywhere, so it gets only the other leaves.
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: key.encode("utf-16be"))
        members = (rfc8785.dumps(key) + b":" + rfc8785_form(value[key]) for key in keys)
        return b"{" + b",".join(members) + b"}"
    if isinstance(value, list | tuple):
        return b"[" + b",".join(rfc8785_form(item) for item in value) + b"]"
    if isinstance(value, Decimal | float | int) and not isinstance(value, bool):
        return _number(Decimal(str(value)))
    return rfc8785.dumps(value)


def _number(number: Decimal) -> bytes:
    """Lay out a number as RFC 8785 section 3.2.2.3 does, keeping every significant digit."""
    if not number:
        return b"0"
    text = str(number)
    if "E" not in text and text[-1] != "0" and len(text) <= 21 and number.is_finite():
        return text.encode()  # Most numbers are written in that way already.
    mantissa, exponent = f"{number.copy_abs():e}".split("e")
    digits = mantissa.replace(".", "").rstrip("0")
    point = int(exponent) + 1
    if len(digits) <= point <= 21:
        text = digits.ljust(point, "0")
    elif 0 < point <= 21:
        text = f"{digits[:point]}.{digits[point:]}"
    elif -6 < point <= 0:
        text = "0." + "0" * -point + digits
    else:
        text = f"{digits[0]}.{digits[1:]}".rstrip(".") + f"e{point - 1:+d}"
    return ("-" + text if number < 0 else text).encode()
