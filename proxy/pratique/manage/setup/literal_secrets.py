"""Finds secrets that are written out in the settings, where a reference to them belongs."""

import re
from collections.abc import Iterator
from typing import Any

from pratique.core.detectors import BUILT_IN
from pratique.core.strictjson import Path
from pratique.workspace.references import REFERENCE

SECRET_NAME = re.compile(r"auth|token|secret|passw|key|cookie|credential", re.IGNORECASE)
NO_SECRET = re.compile(r"(?i)true|false|[0-9]{1,5}|[~.]?/.*|[a-z]:\\.*|https?://[^@?]*")

_FIELDS = {"client_secret", "private_key", "secret", "token"}
_IN_URL = re.compile(
    r"://[^/@:]*:[^/@\0]+@|[?&][\w-]*(?:token|secret|passw|key)[\w-]*=[^&\0]", re.IGNORECASE
)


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
    is_named = (SECRET_NAME.search(called) or is_static) and not NO_SECRET.fullmatch(text)
    is_meant = place[-1] in _FIELDS or (place[-1] == "actor_token" and text != "client_credentials")
    looks_so = _IN_URL.search(text) or any(
        BUILT_IN["secrets"](part) != part for part in text.split("\0")
    )
    return bool(((is_named or is_meant) and text and "\0" not in text) or looks_so)
