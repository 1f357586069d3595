"""Points out what a reviewer should look at twice. Careful wording gets past these checks."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from pratique.core.descriptors import Descriptor, Effect, Key, Kind, Pins
from pratique.core.strictjson import spelt, texts
from pratique.core.text import is_invisible, one_line, without_invisible
from pratique.inference.effects import hinted_effect
from pratique.normalize.destinations import words_of
from pratique.registry.phrases import BLOB, DIRECTIVE, PHRASES

MAX_WARNINGS = 20
_DESTROYING = {
    "delete", "remove", "drop", "destroy", "erase", "purge", "wipe", "truncate", "kill",
    "terminate",
}  # fmt: skip
_CHANGING = {
    "create", "write", "update", "edit", "send", "transfer", "pay", "push", "publish", "upload",
    "move",
}  # fmt: skip
_LIKE_LATIN = re.compile("[\u0370-\u058f\u13a0-\u13ff]")
_DISTINCT_NAME = re.compile(r"[\w-]*(?:[a-z][_-][a-z]|[a-z][A-Z])[\w-]*")
_ORDINARY = re.compile(
    "[\t\r\xa0\u2000-\u200a\u202f\u3000]|(?<=[^\x00-\x7f])[\u200c-\u200f\ufe0e\ufe0f]{1,2}+"
)
"""These are spaces, and the joiners and marks that emoji and some scripts need."""


@dataclass(frozen=True)
class Caution:
    """Holds one warning about a field of a descriptor."""

    kind: str
    serious: bool
    field: str
    message: str


@dataclass(frozen=True)
class Neighbours:
    """Holds the names of the tools that a descriptor could mention or imitate."""

    own: Collection[str]
    """These are the names of this upstream's tools."""
    others: Mapping[str, str]
    """This maps each approved tool of another upstream to that upstream."""

    @classmethod
    def of(cls, upstream: str, own: Iterable[Key], registry: Mapping[str, Pins]) -> "Neighbours":
        others = {
            key.name: other
            for other, pins in registry.items()
            for key in pins
            if key.kind is Kind.TOOL and other != upstream
        }
        return cls({key.name for key in own if key.kind is Kind.TOOL}, others)


def cautions(
    descriptor: Descriptor, approved: Descriptor | None, neighbours: Neighbours
) -> tuple[Caution, ...]:
    """Return the warnings, serious ones first. Text that was already approved is skipped."""
    if descriptor.kind in (Kind.ORIGIN, Kind.PACKAGE):
        return ()
    judged = set(texts(approved.body)) if approved else set()
    found = (
        []
        if approved or descriptor.kind is not Kind.TOOL
        else list(_of_name(descriptor.name, neighbours))
    )
    found += _of_hints(descriptor, approved)
    for path, text in texts(descriptor.body):
        if (path, text) not in judged:
            found += (
                Caution(kind, bad, one_line(spelt(path)), says)
                for kind, bad, says in _of_text(text, neighbours)
            )
    return tuple(sorted(dict.fromkeys(found), key=lambda each: not each.serious)[:MAX_WARNINGS])


def _of_text(text: str, neighbours: Neighbours) -> Iterator[tuple[str, bool, str]]:
    if hidden := sum(map(is_invisible, re.findall(r"[^\n\x20-\x7e]", _ORDINARY.sub("", text)))):
        yield "invisible", True, f"holds characters that can't be seen ({hidden})"
    if re.search(r"\S(?:[ \t]{200,}+|(?:[ \t\r]*+\n){12,}+)\s*+\S", text):
        yield "invisible", True, "has text pushed out of sight by blank space"
    plain = unicodedata.normalize("NFKC", without_invisible(text))
    words = re.findall(r"[^\W\d_]{3,}", plain) if _LIKE_LATIN.search(plain) else ()
    if mixed := next(
        (word for word in words if _LIKE_LATIN.search(word) and re.search("[A-Za-z]{2}", word)),
        None,
    ):
        yield "look-alike", True, f"mixes alphabets in the word {one_line(ascii(mixed))}"
    plain = " ".join(plain.split())
    for kind, serious, says, pattern in PHRASES:
        if match := pattern.search(plain):
            yield kind, serious, f'{says}: "{one_line(match[0], 120)}"'
    if not text.startswith("data:image/") and (blob := BLOB.search(plain)):
        yield "encoded", len(blob[0]) > 64, f"holds {len(blob[0])} characters that look encoded"
    for name in dict.fromkeys(
        word for word in re.findall(r"[\w-]+", plain) if word in neighbours.others
    ):
        if name not in neighbours.own and name != plain and _DISTINCT_NAME.fullmatch(name):
            steers = bool(DIRECTIVE.search(plain))
            yield (
                "other-tool",
                steers,
                f"speaks of {one_line(name)}, a tool of {neighbours.others[name]}",
            )


def _of_name(name: str, neighbours: Neighbours) -> Iterator[Caution]:
    """Warn of a name like another upstream's.

    Honest servers may share a name, but a name that only looks the same is meant to deceive.
    """
    for other, upstream in neighbours.others.items():
        if _outline(other) == _outline(name):
            deceives = words_of(other) != words_of(name) or not name.isascii()
            relation = "looks like" if deceives else "is also"
            yield Caution(
                "shadow",
                deceives,
                "name",
                f"{relation} the name of {one_line(other)} on {upstream}",
            )


def _of_hints(descriptor: Descriptor, approved: Descriptor | None) -> Iterator[Caution]:
    effect, verb = hinted_effect(descriptor), next(iter(words_of(descriptor.name)), "")
    if descriptor.kind is not Kind.TOOL or (approved and hinted_effect(approved) is effect):
        return
    if effect is Effect.READ and verb in _DESTROYING | _CHANGING:
        yield Caution(
            "hints",
            verb in _DESTROYING,
            "annotations",
            f'says read-only, though its name says "{verb}"',
        )
    elif effect is Effect.WRITE and verb in _DESTROYING:
        yield Caution(
            "hints", False, "annotations", f'says not destructive, though its name says "{verb}"'
        )


def _outline(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).replace("I", "l").lower().replace("rn", "m")
    return re.sub(r"[\W_]", "", plain).translate(str.maketrans("01i", "oll"))
