"""Collects the identifiers of a whole message: a call's arguments, or what a caller is given."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import filterfalse, islice, repeat
from typing import Any, NamedTuple

from pratique.containment.identifiers import Identifier, identifiers_in, may_hold_identifier
from pratique.core import strictjson
from pratique.core.strictjson import MalformedJson, Object, Path, bare_texts, texts
from pratique.normalize.destinations import ADDRESS, RECIPIENT, is_named

MAX_TEXT = 1 << 20
"""The most characters of one message that are searched for identifiers."""
MAX_IDENTIFIERS = 5000

_DESTINATION = f"{ADDRESS}|{RECIPIENT}|address(es)?|account"
_MAIL_HEADER = re.compile(r"^(?:to|b?cc):(.*)", re.IGNORECASE | re.MULTILINE)
_AROUND_AT = re.compile(r"(?<![^\s<>,;:])[^\s<>,;:@]*+@[^\s<>,;?]*")
_OPTION = re.compile(r"[a-z_-]{0,16}")
_ONE_WORD = re.compile(r"""[^\s,;@|'"<>{}]+""")
_PLAIN_ADDRESS = re.compile(r"[^\W_][\w.+'-]*@[\w.-]+")


class Found(NamedTuple):
    identifiers: list[Identifier]
    is_complete: bool
    """This is false if the search stopped at a limit."""

    @property
    def values(self) -> set[str]:
        return {value for each in self.identifiers for value in (each.value, each.host) if value}


def find(message: Any) -> Found:
    """Search a result. Rows repeat their keys and many values, and each is searched only once."""
    strings, is_complete = _first_texts(message)
    worthwhile = filter(may_hold_identifier, strings)
    found = _collect(zip(repeat(()), worthwhile), identifiers_in)
    return Found(found.identifiers, found.is_complete and is_complete)


def find_in_arguments(arguments: Object) -> Found:
    """Destinations are searched first and come first, so that no limit leaves one out."""
    ordered = sorted(_texts(arguments), key=lambda each: not _is_under(each[0], _DESTINATION))
    identifiers, is_complete = _collect(ordered, _in_argument)
    if identifiers and _is_one_word(arguments):
        identifiers = [each._replace(alone=True) for each in identifiers]
    return Found(sorted(identifiers, key=lambda each: not each.whole), is_complete)


def json_in(text: str) -> Any:
    """Return the object or the array that a text holds, or None."""
    if text.startswith(("{", "[")) and len(text) <= MAX_TEXT:
        with suppress(MalformedJson, UnicodeError):
            return strictjson.loads(text.encode())
    return None


def _is_one_word(arguments: Object) -> bool:
    words = list(islice(filterfalse(_OPTION.fullmatch, _strings(arguments)), 2))
    return len(words) == 1 and bool(_ONE_WORD.fullmatch(words[0]))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _collect(
    strings: Iterable[tuple[Path, str]], search: Callable[[str, Path], Iterable[Identifier]]
) -> Found:
    found: dict[Identifier, Identifier] = {}
    read = 0
    for path, text in strings:
        part, read = text[: MAX_TEXT - read], read + len(text) + 1
        for each in search(part, path):
            found[each._replace(path=())] = each
        if read > MAX_TEXT or len(found) > MAX_IDENTIFIERS:
            return Found(list(found.values())[:MAX_IDENTIFIERS], False)
    return Found(list(found.values()), True)


def _texts(value: Any, path: Path = (), levels: int = 2) -> Iterator[tuple[Path, str]]:
    """Yield every string. One that holds JSON is replaced by the strings inside it."""
    for place, text in texts(value, path):
        inner = json_in(text) if levels else None
        yield from [(place, text)] if inner is None else _texts(inner, place, levels - 1)


def _first_texts(message: Any) -> tuple[dict[str, None], bool]:
    """Return the distinct strings that `_texts` gives up to the limit, and if those are all."""
    strings: dict[str, None] = {}
    read, waiting = 0, [(bare_texts(message), 2)]
    while waiting:
        rest, levels = waiting.pop()
        for text in rest:
            if text not in strings:
                if levels and (inner := json_in(text)) is not None:
                    waiting += [(rest, levels), (bare_texts(inner), levels - 1)]
                    break
                strings[text[: MAX_TEXT - read]] = None
            read += len(text) + 1
            if read > MAX_TEXT:
                return strings, False
    return strings, True


def _in_argument(text: str, path: Path) -> Iterator[Identifier]:
    if _is_under(path, _DESTINATION):
        yield from _destinations(text, path)
        return
    yield from identifiers_in(text, path)
    for recipients in _MAIL_HEADER.findall(text) if ":" in text else ():
        yield from _destinations(recipients, path)


def _destinations(text: str, path: Path) -> Iterator[Identifier]:
    """Yield where a text leads. What is not written in a known way is a destination as it is."""
    found = identifiers_in(text, path)
    if _is_under(path, ADDRESS):
        if all(each.kind != "url" for each in found) and re.match(r"[/\\]{2}|[^/\s]+\.\w", text):
            found = identifiers_in("http://" + text.lstrip("/\\"), path)
    elif not found and len(digits := re.sub(r"\D", "", text)) >= 7 and len(text) < 2 * len(digits):
        found = [Identifier("account", digits, path, True)]
    if all(each.kind != "url" for each in found):
        words = (word.strip("'\"[]().").lower() for word in _AROUND_AT.findall(text))
        odd = (word for word in words if word[0] != "@" and not _PLAIN_ADDRESS.fullmatch(word))
        found += [Identifier("email", word, path, True) for word in odd]
    for each in found:
        yield each._replace(whole=True, addressed=True)


def _is_under(path: Path, pattern: str) -> bool:
    return any(map(is_named, path, repeat(pattern)))
