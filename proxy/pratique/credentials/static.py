"""The part of a credential that is the same for every caller: headers and environment from references."""

import os
import re

from pratique.core.exchange import Credential
from pratique.core.text import one_line
from pratique.credentials.token import refused
from pratique.workspace.access import StaticCredential
from pratique.workspace.references import References
from pratique.workspace.settings import Upstream

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_SCHEME = re.compile(r"\A(?:bearer|basic|token) +", re.IGNORECASE)


def expand(name: str, upstream: Upstream, static: StaticCredential | None, references: References) -> Credential:
    """Raises `MissingSecret`."""
    static = static or StaticCredential(type="static")
    headers = {header.lower(): references.expand(text) for header, text in static.headers.items()}
    env = {variable: references.expand(text) for variable, text in {**upstream.env, **static.env}.items()}
    for header, value in headers.items():
        if not _HEADER_NAME.fullmatch(header):
            raise refused(name, "one of credential.headers has a name that HTTP does not allow")
        if not _HEADER_VALUE.fullmatch(value):
            raise refused(name, f"its {header} header holds a line end or other than printable ASCII; mend the secret")
    for variable, value in env.items():
        if "\0" in value:
            raise refused(name, f"its variable {one_line(variable)} holds a NUL; save the secret as UTF-8")
    return Credential(headers, env, secrets_of(upstream, static, references))


def secrets_of(upstream: Upstream, static: StaticCredential, references: References) -> tuple[str, ...]:
    """Every referenced value, and whatever a static credential spells out in place of a reference."""
    values = []
    for text in (upstream.url or "", upstream.cwd or "", *(upstream.command or ()), *upstream.env.values()):
        values += references.secrets(text)
    for text in (*static.headers.values(), *static.env.values()):
        values += references.secrets(text) or [references.expand(text)]
    bare = (_SCHEME.sub("", value).strip() for value in values)
    return tuple(dict.fromkeys(value for value in bare if value and not _is_path(value)))


def _is_path(value: str) -> bool:
    """A folder that is named by a reference is no secret, and results are full of it."""
    return value.startswith("/") and os.path.exists(value)
