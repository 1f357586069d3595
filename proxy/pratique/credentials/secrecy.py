"""Tells the secrets in an upstream's settings from ordinary values, such as a region's name."""

import base64
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote, unquote_plus

from pratique.core import strictjson
from pratique.core.detectors import BUILT_IN

_NAME = re.compile(
    r"auth(?!or(?!i[sz]))|token(?!iz)|secret|(?<!by)pass|pwd|(?<!project.)key(?!space|word)|cookie"
    r"|cred|session|signature|bearer|private|licen[cs]e|mnemonic|seed|phrase|webhook"
    r"|(?<![a-z])(?:pat|pin|pw|sig|otp)(?![a-z])",
    re.IGNORECASE,
)
_ABOUT_A_SECRET = re.compile(r"\S*[-_](?:name|mode|type|method)(?!\S)", re.IGNORECASE)
"""A name such as AUTH_MODE describes a secret, and does not hold one."""
_SCHEME = re.compile(r"\A(?:bearer|basic|token) +", re.IGNORECASE)
_WORD = re.compile(
    r"(?:[A-Z]?[a-z]{1,14}(?:[A-Z]{2})?|[A-Z]{1,14})[0-9]{0,2}|[0-9]{1,5}|[0-9][a-z]"
)
_URL = re.compile(r"[a-z][a-z0-9+]*://")
_ADDRESS = re.compile(r"(?:[\w.-]+@)?[\w.-]+\.[a-z]{2,6}(?::\d+)?|[a-z]+/[a-z.+-]+")
"""A host's name, an e-mail address or a media type."""
_PASSWORD = re.compile(r"://([^/:@\s]*):([^/\s]+)@")
_SETTING = re.compile(r"""(?<![\w.-])([\w.-]++)(?: ?= ?|: )["']?([^\s"';&]+)""")
_MOST_WORDS = 4


def names_a_secret(names: str) -> bool:
    return bool(_NAME.search(_ABOUT_A_SECRET.sub("", names)))


def secrets_in(value: str, names: str) -> Iterator[str]:
    """Yield the value if it is a secret, and then the secrets inside it.

    `names` holds every name that the settings give the value, such as that of its header.
    """
    bare = _SCHEME.sub("", value).strip()
    if not bare or _is_path(bare):
        return
    if names_a_secret(names) or _SCHEME.match(value) or not _is_ordinary(bare):
        yield bare
        yield from _inside(bare)
        with suppress(ValueError):  # HTTP's Basic scheme is a name and a password, in Base64.
            if password := base64.b64decode(bare, validate=True).decode().partition(":")[2]:
                yield password


def _inside(value: str) -> Iterator[str]:
    """Yield a URL's password, and the secrets in a key file, query, cookie or connection string."""
    for user, password in _PASSWORD.findall(value):
        if password != user:  # A user's name, such as `postgres`, is all over honest results.
            yield from (password, unquote(password))
    members = [
        (name, form)
        for name, text in _SETTING.findall(value)
        for form in (text, unquote_plus(text))
    ]
    with suppress(ValueError, RecursionError):
        members = [
            (path[-1], text.strip())
            for path, text in strictjson.texts(json.loads(value))
            if path and isinstance(path[-1], str) and text != path[-1]
        ]
    yield from (text for name, text in members if _NAME.search(name) and not _URL.match(text))


def _is_ordinary(value: str) -> bool:
    """Return whether this is a few plain words, or an address of them. Others may be secrets."""
    is_address = _ADDRESS.fullmatch(value) is not None
    words = re.split(r"[-_./: @+]+" if is_address else r"[-_./: ]+", value.strip("/"))
    is_short = len(words) <= _MOST_WORDS or is_address or _URL.match(value) is not None
    return is_short and all(map(_WORD.fullmatch, words)) and BUILT_IN["secrets"](value) == value


def _is_path(value: str) -> bool:
    """Return whether this is an existing path. It is no secret, and results often contain it."""
    return value.startswith("/") and os.path.exists(value)
