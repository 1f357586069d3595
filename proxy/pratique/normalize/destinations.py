"""The names by which tools call an argument that says where a call goes."""

import re
from functools import lru_cache

ADDRESS = r"(\w+_)?(url|uri|link|href|host|hostname|domain|endpoint|site|website|webhook)s?"
RECIPIENT = (
    r"to|b?cc|forward(_to)?"
    r"|(\w+_)?(recipient|receiver|email|participant|attendee|invitee|guest|phone|channel|iban)s?"
    r"(_address(es)?|_numbers?)?"
)


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def is_named(name: object, pattern: str) -> bool:
    """Return whether a name matches a pattern, once it is written in `snake_case`."""
    return isinstance(name, str) and len(name) <= 100 and _matches(name, pattern)


@lru_cache(maxsize=4096)
def _matches(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, "_".join(words_of(name))))
