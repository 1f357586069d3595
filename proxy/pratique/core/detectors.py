"""What `redact` can mask. Each built-in pattern takes time in proportion to its text."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TypeAlias

Detector: TypeAlias = Callable[[str], str]

_SECRET = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?:[^-]|-(?!----))*+(?:-----END [A-Z ]{0,40}-----)?"
    r"|(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+"
    r"|(?<![A-Za-z0-9])(?:(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}"
    r"|glpat-[\w-]{20,}|xox[abeprs]-[\w-]{10,}|[sr]k_(?:live|test)_\w{16,}|sk-[\w-]{20,}|npm_\w{36}|pypi-[\w-]{50,})"
    r"|(?P<lead>(?i:\bbearer +|://[^\s/:@]{1,100}:(?=[^\s/@]{1,200}@)"
    r"|(?:password|passwd|secret|api[_-]?key|access[_-]?key|token)\\?[\"']? {0,3}[=:] {0,3}\\?[\"']?))"
    r"[^\s\"'\\@,;&]{8,}",
    re.ASCII,
)
_EMAIL = re.compile(r"(?<![\w.%+-])[\w.%+-]++@[^\W_][\w-]{0,62}(?:\.[\w-]{1,63}){0,8}\.[^\W\d_]{2,63}")
_CARD = re.compile(r"(?<![\w.])[2-6]\d{3}(?:\d{9,15}|[ -]\d{6}[ -]\d{4,5}|(?:[ -]\d{4}){3})(?!\w)", re.ASCII)


def _secrets(text: str) -> str:
    return _SECRET.sub(lambda match: f"{match['lead'] or ''}[redacted secret]", text)


def _email(text: str) -> str:
    """The mask is itself an address, so that a field of format `email` still has one."""
    return _EMAIL.sub("redacted@redacted.invalid", text) if "@" in text else text


def _card(text: str) -> str:
    return _CARD.sub(lambda match: "[redacted card]" if _passes_luhn(match[0]) else match[0], text)


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


BUILT_IN: dict[str, Detector] = {"secrets": _secrets, "email": _email, "card": _card}


def detector(name: str, own: Mapping[str, str]) -> Detector | None:
    """`own` has the workspace's patterns."""
    return _own(name, own[name]) if name in own else BUILT_IN.get(name)


@lru_cache(maxsize=256)
def _own(name: str, pattern: str) -> Detector:
    compiled = re.compile(pattern)
    return lambda text: compiled.sub(lambda match: match[0] and f"[redacted {name}]", text)
