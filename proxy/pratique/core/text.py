"""Formats text for people and programs, and makes outside text safe to show."""

import re
import unicodedata
from datetime import UTC, datetime
from functools import lru_cache

_BEYOND_ASCII = re.compile(r"[^\n\x20-\x7e]")
# These characters draw nothing: fillers, joiners, variation selectors and the blank Braille cell.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    "\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_TAGS = re.compile("[\U000e0020-\U000e007e]+")


def is_invisible(character: str) -> bool:
    return character not in " \n" and (
        unicodedata.category(character)[0] in "CZ" or bool(_BLANK.match(character))
    )


def without_invisible(text: str) -> str:
    """Return the text without invisible characters. Spaces of every kind stay."""
    return _BEYOND_ASCII.sub(
        lambda match: "" if is_invisible(match[0]) and not match[0].isspace() else match[0], text
    )


def invisible_in(text: str) -> set[str]:
    """Return the text's invisible characters. Most texts have none, and that is found quickly."""
    if text.replace("\n", "").isprintable() and not _BLANK.search(text):
        return set()
    return set(filter(is_invisible, set(text)))


def visible(text: str) -> str:
    """Spell out control, zero-width and bidirectional characters, and decode tag characters.

    Line feeds stay.
    """
    spellings = {ord(each): f"<U+{ord(each):04X}>" for each in invisible_in(text)}
    return _TAGS.sub(_decode_tags, text).translate(spellings) if spellings else text


def one_line(text: str, limit: int = 200) -> str:
    """Return the text as one short, visible line, for a log, a table cell or a message."""
    shown = visible(text[:limit]).replace("\n", "<U+000A>")
    return shown if len(text) <= limit else shown + "…"


def _decode_tags(match: re.Match[str]) -> str:
    return "<hidden text: " + "".join(chr(ord(tag) - 0xE0000) for tag in match[0]) + ">"


def ago(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if (number := int(seconds // length)) > 0:
            return f"{number} {unit}{'s' * (number > 1)} ago"
    return "less than a minute ago"


def with_currency(amount: object, currency: str | None) -> str:
    return f"{amount} {currency}" if currency else str(amount)


@lru_cache(maxsize=64)
def in_utc(second: int) -> str:
    """Return a whole second since the epoch as RFC 3339."""
    return datetime.fromtimestamp(second, UTC).isoformat().replace("+00:00", "Z")
