"""Finds what `redact` can mask. Every search takes time in proportion to its text."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from pratique.core.linear import LinearPattern
from pratique.core.pieces import Span, replaced


@dataclass(frozen=True)
class Detector:
    find: Callable[[str], Iterator[Span]]
    has_anchors: bool = False
    """Whether a match may depend on where its text begins or ends, as one with `^` does."""

    def rules_out(self, texts: Iterable[str]) -> bool:
        """Return True only if no text has a match. It searches many short ones in one pass."""
        return not self.has_anchors and not any(self.find("\n".join(texts)))

    def __call__(self, text: str) -> str:
        """Return the text with every match masked."""
        spans = list(self.find(text))
        return replaced([text], spans)[0] if spans else text


_AFTER_ESCAPE = r"(?<=\\[nrt])"
"""Results are often JSON inside a string, where the letter of such an escape begins no word."""
_SECRET = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:[^-]|-(?!----))*+(?:-----END [A-Z ]{0,40}-----)?"
    rf"|(?:(?<![\w-])|{_AFTER_ESCAPE})"
    r"eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+"
    rf"|(?:(?<![A-Za-z0-9])|{_AFTER_ESCAPE})"
    r"(?:(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}"
    r"|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}"
    r"|glpat-[\w-]{20,}|xox[abeprs]-[\w-]{10,}|[sr]k_(?:live|test)_\w{16,}|sk-[\w-]{20,}"
    r"|npm_\w{36}|pypi-[\w-]{50,})"
    r"|(?P<user>://[^\s/:@]{1,100}:(?=[^\s/@]{1,200}@))[^\s\"'\\@,;&]{8,}"
    rf"|(?P<name>(?i:(?:\b|{_AFTER_ESCAPE})bearer +"
    r"|(?:password|passwd|secret|(?:api|access)[_-]?key|secret[_-]key|token)"
    r"\\?[\"']? {0,3}[=:] {0,3}\\?[\"']?))"
    r"(?![@&]|-----BEGIN )(?:[^\s\"'\\,;&]|&(?![\w.%\[\]-]{1,64}[=;]|&)){8,}+",
    re.ASCII,
)
_SECRET_STARTS = (
    b"-----begin eyj akia asia aiza ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- xox sk_ rk_ sk- "
    b"npm_ pypi- bearer :// passw secret api access token"
).split()
"""Every match of `_SECRET` begins with one of these, in some case."""
_SHORT = 64
_STEP = 1 << 16
_EMAIL = re.compile(
    r"(?<![\w.%+-])[\w.%+-]++@[^\W_][\w-]{0,62}(?:\.[\w-]{1,63}){0,8}\.[^\W\d_]{2,63}"
)
_CARD = re.compile(
    rf"(?:(?<![\w.])|{_AFTER_ESCAPE})"
    r"[2-6]\d{3}(?:\d{9,15}|[ -]\d{6}[ -]\d{4,5}|(?:[ -]\d{4}){3})(?!\w)",
    re.ASCII,
)


def _secrets(text: str) -> Iterator[Span]:
    for match in _SECRET.finditer(text) if len(text) < _SHORT else _secrets_in_long(text):
        yield (
            match.start() + len(match["user"] or match["name"] or ""),
            match.end(),
            "[redacted secret]",
        )


def _secrets_in_long(text: str) -> Iterator[re.Match[str]]:
    """Try the pattern only where a secret can begin, which is far faster than trying it everywhere.

    The text is searched in steps, between which other threads can run.
    """
    end = 0
    for step in range(0, len(text), _STEP):
        folded = text[step : step + _STEP + 16].encode("ascii", "replace").lower()
        starts = [at for word in _SECRET_STARTS if word in folded for at in _places(word, folded)]
        for start in sorted(starts):
            if (
                start < _STEP
                and step + start >= end
                and (match := _SECRET.match(text, step + start))
            ):
                end = match.end()
                yield match


def _places(word: bytes, text: bytes) -> Iterator[int]:
    at = -1
    while (at := text.find(word, at + 1)) >= 0:
        yield at


def _email(text: str) -> Iterator[Span]:
    """Find addresses. The mask is an address too, so a field of format `email` stays valid."""
    for match in _EMAIL.finditer(text) if "@" in text else ():
        yield *match.span(), "redacted@redacted.invalid"


def _card(text: str) -> Iterator[Span]:
    """Find card numbers. One may begin inside a longer row of numbers, as after a year."""
    start = 0
    while match := _CARD.search(text, start):
        start = match.start() + 1
        if _passes_luhn(match[0]):
            yield *match.span(), "[redacted card]"


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


BUILT_IN: dict[str, Detector] = {
    "secrets": Detector(_secrets),
    "email": Detector(_email),
    "card": Detector(_card),
}


def detector(name: str, own: Mapping[str, str]) -> Detector | None:
    """Return the named detector, from the workspace's `own` patterns or the built-in ones.

    This raises `UnusablePattern` for a pattern that can't be used.
    """
    return _own(name, own[name]) if name in own else BUILT_IN.get(name)


@lru_cache(maxsize=256)
def _own(name: str, pattern: str) -> Detector:
    compiled = LinearPattern(pattern)
    return Detector(
        lambda text: (
            (*span, f"[redacted {name}]") for span in compiled.spans(text) if span[0] < span[1]
        ),
        has_anchors=True,
    )
