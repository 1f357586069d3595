"""Finds addresses, URLs, account numbers and paths, in results and in arguments alike."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from pratique.core.strictjson import Path
from pratique.core.text import without_invisible

# Results are often JSON inside a string, where `\n` separates words and `\/` is a slash.
_ESCAPED_SPACE = re.compile(r"\\+[nrt]")
_BACKSLASHES = re.compile(r"\\+/?")
_NAME = r"[\w-]{1,63}+(?:\.[\w-]{1,63}+){1,10}+"
_TAIL = r"[^\s\"'<>`|(){}\[\],;]{0,2000}+"
_PATTERN = re.compile(
    rf"""(?<![\w.+%-])(?:
      (?:[^\W\d]++[.,:;!?]?\s++)++  # Most text is plain words, which are skipped in one step.
    | (?P<url>[a-z][a-z0-9+]{{1,15}}://{_TAIL}
      | (?=www\.){_NAME}(?:[:/?]{_TAIL})?
      | {_NAME}(?::\d{{1,5}})?/{_TAIL})
    | (?P<email>[\w.+%-]{{1,64}}+@{_NAME})
    | (?P<account>
        [a-z]{{2}}\d\d
        (?:[a-z0-9]{{10,30}} | (?:[ ][a-z]{{4}})?(?:[ ]\d{{4}}){{2,7}}(?:[ ]\d{{1,3}})?)\b
      | 0x[0-9a-f]{{40}}\b | (?!\d{{4}}-\d\d-\d\d)\+?\d(?:[ -]?\d){{8,33}}\b)
    | (?P<path>(?<!<)(?:[a-z]:|~|[\w.-]{{0,255}}+)/[\w.~-]{_TAIL})
    | (?P<name>(?=[\w.-]{{0,255}}?\.[^\W\d]{{2}}){_NAME})
    )""",
    re.VERBOSE,
)
_AROUND_HOST = re.compile(r"\A(?:[a-z0-9+]+://)?(?:[^/?#@]*@)?(?:www\.)?")


class Identifier(NamedTuple):
    kind: str
    """This is `url`, `email`, `account`, `path`, or `name` for a dotted host name or file name."""
    value: str
    """This leaves out what does not change the destination: case, spacing, scheme, final slash."""
    path: Path
    whole: bool
    """This is true if the identifier is its whole string, and not a mention in a longer text."""

    @property
    def host(self) -> str | None:
        return re.split(r"[:/?#]", self.value, maxsplit=1)[0] if self.kind == "url" else None


def identifiers_in(text: str, path: Path = ()) -> Iterator[Identifier]:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", without_invisible(text))
    text = _BACKSLASHES.sub("/", _ESCAPED_SPACE.sub(" ", text)).lower().strip()
    for match in _PATTERN.finditer(text):
        kind, value = match.lastgroup, match[0].rstrip("./:!?*")
        if kind == "url":
            value = _AROUND_HOST.sub("", value)
        elif kind == "account":
            value = re.sub(r"[ +-]", "", value)
        if kind and value:
            yield Identifier(kind, value, path, len(match[0]) >= len(text) - 2)
