"""Lists the ways in which an honest program may write a secret: escaped, encoded or by line."""

import base64
import html
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

MIN_SECRET = 6
"""A shorter secret, such as `true` or a port, is not masked, since honest text is full of it."""
MIN_PART = 12
"""This is the least length at which one line of a secret, or its Base64, is masked."""

_FRAME = re.compile(r"-----(BEGIN|END) [A-Z ]+-----")
_SURROGATE = re.compile("[\ud800-\udfff]")


def lines_of(secret: str) -> list[str]:
    return [line.strip() for line in secret.splitlines() if line.strip()]


def parts_of(secret: str) -> list[str]:
    """Return the secret, and those of its lines that would give some of it away by themselves."""
    if len(secret) < MIN_SECRET:
        return []
    # The secret members of a JSON file are masked one by one, so its lines are not needed.
    lines = [] if secret.startswith("{") else lines_of(secret)
    return [
        secret,
        *(line for line in lines if len(line) >= MIN_PART and not _FRAME.fullmatch(line)),
    ]


def as_text(secret: str) -> set[str]:
    """Return each part as it is, and as JSON, Python, a URL or HTML would escape it.

    A variable may hold a byte that is not UTF-8. In what an upstream says, that is read as U+FFFD.
    """
    spellings = (spelling for part in parts_of(secret) for spelling in _escaped(part))
    return {_SURROGATE.sub("\ufffd", spelling) for spelling in spellings}


def as_base64(secret: str) -> set[str]:
    """Return the Base64 that the secret alone decides, at each of its three possible offsets."""
    data, found = secret.encode(errors="replace"), set()
    for offset, skipped in enumerate((0, 2, 3)):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            found.add(
                encode(bytes(offset) + data).decode()[skipped : (offset + len(data)) * 4 // 3]
            )
    return {spelling for spelling in found if len(spelling) >= MIN_PART}


def _escaped(text: str) -> Iterator[str]:
    yield from (text, text.replace("\n", "\r\n"), repr(text)[1:-1])
    in_json = json.dumps(text, ensure_ascii=False)[1:-1]
    yield from (in_json, json.dumps(text)[1:-1], json.dumps(in_json, ensure_ascii=False)[1:-1])
    yield json.dumps(text)[1:-1].replace("/", "\\/")  # PHP
    yield re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", in_json)  # Go
    data = text.encode(errors="replace")
    yield from (quote(data), quote(data, safe=""), quote(data, safe="!*'()"), quote_plus(data))
    yield from (html.escape(text), html.escape(text, quote=False))
