"""Finds addresses, URLs, account numbers and paths in a text, each in one spelling.

Results and arguments go through the same function, so a value is recognised however either side
wrote it.
"""

import html
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from pratique.core.strictjson import Path
from pratique.core.text import without_invisible

# Results are often JSON inside a string, where `\n` separates words and `\/` is a slash.
_ESCAPED_CHARACTER = re.compile(r"\\{1,8}u([0-9a-fA-F]{4})")
_ESCAPED_SPACE = re.compile(r"\\{1,8}[nrt]")
_BACKSLASHES = re.compile(r"\\+/?")
_ENTITY = re.compile(r"&#?\w{1,8};")
_SCHEME = re.compile(r"(https?):/*+(?=[^\s/])")
"""Clients take any number of slashes after a web address's scheme."""
_EMPHASIS = re.compile(r"_(?<![\w/.]_)_*|\.{3,}")
# Thai, Chinese, Japanese, Korean and their neighbours put no space before or after an address.
_UNSPACED = r"[\u0e00-\u1dff\u2e80-\U0003ffff]"
_SCRIPT_CHANGE = re.compile(rf"(?<={_UNSPACED})(?=[!-~])(?![/.]\w)|(?<=[!-.0-~])(?={_UNSPACED})")

_MARKS = (
    (b"/@\\%&" + bytes(range(128, 256)), b"/"),
    (b"0123456789", b"0"),
    (b".:", b"."),
    (b" \t\r\n", b" "),
)
"""The kinds of byte that `may_hold_identifier` tells apart. Any other counts as a letter."""
_SHORTEST_ACCOUNT = 9

_NAME = r"[\w-]{1,63}+(?:\.[\w-]{1,63}+){1,10}+"
_TAIL = r"[^\s\"'<>`|(){}\[\],;]{0,2000}+"
_PATTERN = re.compile(
    rf"""(?<![\w%])(?<!\w[.+'-])(?:
      (?:[^\W\d]++[.,:;!?]?\s++)++  # Most text is plain words, which are skipped in one step.
    | (?P<url>[a-z][a-z0-9+]{{1,15}}://{_TAIL}
      | (?=www\.){_NAME}(?:[:/?]{_TAIL})?
      | (?=\w){_NAME}(?::\d{{1,5}})?/{_TAIL})
    | (?P<email>\w[\w.+%'-]{{0,63}}+@{_NAME})
    | (?P<account>
        [a-z]{{2}}\d\d
        (?:[a-z0-9]{{10,30}} | (?:[ ][a-z]{{4}})?(?:[ ]\d{{4}}){{2,7}}(?:[ ]\d{{1,3}})?)(?![^\W_])
      | (?:\(\d{{3}}\)[ ]?|\d{{3}}\.)\d{{3}}[.-]\d{{4}}\b
      | 0x[0-9a-f]{{40}}(?![^\W_]) | (?!\d{{4}}-\d\d-\d\d)\+?\d(?:[ -]?\d){{8,33}}(?![^\W_]))
    | (?P<path>(?<![<.-])(?:[a-z]:|~|[\w.-]{{0,255}}+)/[\w.~-]{_TAIL})
    | (?P<name>(?=\w[\w.-]{{0,255}}?(?<!\.)\.[^\W\d]{{2}}){_NAME} | \d{{1,3}}(?:\.\d{{1,3}}){{3}}\b)
    )""",
    re.VERBOSE,
)
_SHAPE = b"".join(
    next((mark for marked, mark in _MARKS if byte in marked), b"a") for byte in range(256)
)
_AROUND_HOST = re.compile(r"\A(?:[a-z0-9+]+://)?(?:[^/?#@]*@)?(?:www\.)?")
_ONE_LINK = re.compile(r"(?i)(https?://|mailto:)[!-~]+")
_BETWEEN_RECIPIENTS = re.compile(r"\W*+(?:(?:\w[\w'.-]*+[ ,\"]*+){1,4}+<)?+(?:mailto:)?\W*+")
"""Punctuation, and perhaps a person's name before an address in angle brackets."""


class Identifier(NamedTuple):
    kind: str
    """This is `url`, `email`, `account`, `path`, or `name` for a dotted host name or file name."""
    value: str
    """This leaves out what does not change the destination: case, spacing, scheme, final slash."""
    path: Path
    whole: bool
    """This is true if its string only names or lists identifiers, and false for a mention."""
    addressed: bool = False
    """This is true if it is in an argument that says where a call goes, such as `to` or `url`."""
    alone: bool = False
    """This is true if a call's arguments hold one link-like word, and otherwise only options."""

    @property
    def host(self) -> str | None:
        return _host(self.value) if self.kind == "url" else None

    @property
    def broader(self) -> list[str]:
        """Return the values that lead to the same owner: a URL's host, and each parent domain."""
        if self.kind not in ("url", "email", "name"):
            return []
        user, at, domain = (self.host or self.value).rpartition("@")
        labels = domain.split(".")[-12:]
        parents = (".".join(labels[start:]) for start in range(max(len(labels) - 1, 1)))
        return [each for parent in parents if (each := user + at + parent) != self.value]


def identifiers_in(text: str, path: Path = ()) -> list[Identifier]:
    if not may_hold_identifier(text):
        return []
    plain = _plain(text)
    matches = [match for match in _PATTERN.finditer(plain) if match.lastgroup]
    is_whole = bool(matches) and (
        bool(_ONE_LINK.fullmatch(text))
        or all(map(_BETWEEN_RECIPIENTS.fullmatch, _between(plain, matches)))
    )
    found = [
        Identifier(kind, value, path, is_whole)
        for match in matches
        if (value := _value(kind := match.lastgroup or "", match[0]))
    ]
    # Decoding or an odd character can hide the host that a client would really connect to.
    if (host := _parsed_host(text)) and all(each.host != host for each in found):
        found.append(Identifier("url", host, path, True))
    return found


def may_hold_identifier(text: str) -> bool:
    """Rule out plain words and short numbers, many times faster than a search.

    Every identifier has a slash, an `@`, an escape, a dot or a colon inside a word, or a digit.
    """
    shape = text.encode(errors="surrogatepass").translate(_SHAPE)
    if b"/" in shape or (b"0" in shape and len(shape) >= _SHORTEST_ACCOUNT):
        return True
    return shape.count(b".") > shape.count(b". ") + shape.endswith(b".")


def _plain(text: str) -> str:
    """Undo escapes and encodings, and put spaces where a reader would see a word end."""
    # A test for one character is many times faster than a pattern that finds nothing.
    if "\\" in text:
        text = _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), text)
    text = unquote(_ENTITY.sub(lambda match: html.unescape(match[0]), text)).replace('"@', "@")
    if not text.isascii():
        # This goes piece by piece, because a long run of accents takes quadratic time.
        pieces = re.findall(r"(?s).{1,256}", without_invisible(text))
        text = "".join(unicodedata.normalize("NFKC", piece) for piece in pieces)
        text = _SCRIPT_CHANGE.sub(" ", text)
    if "\\" in text:
        text = _BACKSLASHES.sub("/", _ESCAPED_SPACE.sub(" ", text))
    if "_" in text or "..." in text:
        text = _EMPHASIS.sub(" ", text)
    text = text.lower().strip()
    return _SCHEME.sub(r"\1://", text) if ":" in text else text


def _between(text: str, matches: list[re.Match[str]]) -> Iterator[str]:
    end = 0
    for match in matches:
        yield text[end : match.start()]
        end = match.end()
    yield text[end:]


def _value(kind: str, text: str) -> str:
    text = text.rstrip("./:!?*_~-")
    if kind == "url":
        text = _AROUND_HOST.sub("", text)
        return _domain(host := _host(text)) + text[len(host) :]
    if kind == "email":
        user, _, domain = text.partition("@")
        return f"{user.partition('+')[0]}@{_domain(domain)}"
    return re.sub(r"[ ().+-]", "", text) if kind == "account" else text


def _host(url: str) -> str:
    return re.split(r"[:/?#]", url, maxsplit=1)[0]


def _domain(name: str) -> str:
    name = name.rstrip(".")
    with suppress(UnicodeError):
        return name if name.isascii() or len(name) > 255 else name.encode("idna").decode()
    return name


def _parsed_host(text: str) -> str | None:
    """Return the host of a text that is one URL, as the standard library reads it."""
    if not re.match(r"\s*+[a-zA-Z][\w+]{1,15}://[^/?#\n]{1,2000}+(?:[/?#]|\Z)", text):
        return None
    try:
        host = urlsplit(text.strip()[:2100]).hostname or ""
    except ValueError:
        return "(unreadable)"
    if re.search(r"\s", host):  # It is a sentence that begins with a URL.
        return None
    return _domain(host.removeprefix("www.")).replace(":", "-") or None
