"""Finds secrets that are written out in the settings, where a reference to them belongs."""

import re
from collections.abc import Iterator
from typing import Any

from pratique.core.detectors import BUILT_IN
from pratique.core.strictjson import Path
from pratique.credentials.secrecy import names_a_secret
from pratique.workspace.references import REFERENCE

_NO_SECRET = re.compile(r"(?i)true|false|[0-9]{1,5}(?:ms|[smhd])?|[~.]?/.*|[a-z]:\\.*")
_MIXED = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)\w{16,}")
"""Such a value is a secret even under a name like PROJECT_KEY, which usually holds none."""
_PLAIN_URL = re.compile(r"(?i)https?://[^@?]*")
_FIELDS = {"client_secret", "private_key", "secret", "token"}
_IN_URL = re.compile(
    r"://[^/@:]*:[^/@\0]+@|[?&][\w-]*(?:token|secret|passw|key)[\w-]*=[^&\0]", re.IGNORECASE
)


def is_named_secret(called: str, text: str) -> bool:
    """Return whether a value is a secret by its name, unless it is a number, a path or the like.

    A URL is a secret only if it can hold one, which a webhook's does in its path.
    """
    is_plain_url = _PLAIN_URL.fullmatch(text) and "webhook" not in called.lower()
    is_named = names_a_secret(called) or bool("key" in called.lower() and _MIXED.fullmatch(text))
    return is_named and not (is_plain_url or _NO_SECRET.fullmatch(text))


def written_secrets(value: Any, place: Path = (), called: str = "") -> Iterator[Path]:
    """Yield the path of each value that seems to be a secret.

    A value is judged by its field, by its appearance, and by `called`, the name of its header,
    variable or option.
    """
    if isinstance(value, dict) and place != ("detectors",):
        for key, item in value.items():
            yield from written_secrets(
                item, (*place, key), key if place[-1:] in (("env",), ("headers",)) else ""
            )
    elif isinstance(value, list):
        for index, item in enumerate(value):
            before = str(value[index - 1]) if index and place[-1] == "command" else ""
            is_value = re.fullmatch(r"--[\w-]+", before) and not str(item).startswith("-")
            yield from written_secrets(item, (*place, index), before if is_value else "")
    elif isinstance(value, str | int) and _is_secret(
        REFERENCE.sub("\0", str(value)), place, called
    ):
        yield place


def _is_secret(text: str, place: Path, called: str) -> bool:
    if "command" in place and (joined := re.fullmatch(r"(-*[\w-]+)=(.+)", text)):
        called, text = joined.groups()
    is_static = (
        len(place) > 3 and place[-3] in ("credential", "survey_credential") and place[-2] == "env"
    )
    is_named = is_named_secret(f"credential {called}" if is_static else called, text)
    is_meant = place[-1] in _FIELDS or (place[-1] == "actor_token" and text != "client_credentials")
    looks_so = _IN_URL.search(text) or any(
        BUILT_IN["secrets"](part) != part for part in text.split("\0")
    )
    return bool(((is_named or is_meant) and text and "\0" not in text) or looks_so)
