"""Builds the headers and environment that an upstream gets for every caller alike."""

import re
from itertools import pairwise

from pratique.core.exchange import Credential
from pratique.core.text import one_line
from pratique.credentials.secrecy import secrets_in
from pratique.credentials.token import refused
from pratique.workspace.access import (
    ApiKeySettings,
    CredentialSettings,
    OAuthSettings,
    StaticCredentialSettings,
)
from pratique.workspace.references import REFERENCE, References
from pratique.workspace.settings import UpstreamSettings

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_PASSWORD_FOLLOWS = re.compile(r"://[^/:@]*:$")


def part_of(credential: CredentialSettings | None) -> StaticCredentialSettings:
    """Return the headers and variables of a credential that are the same for every caller."""
    if isinstance(credential, StaticCredentialSettings):
        return credential
    headers = credential.headers if isinstance(credential, OAuthSettings | ApiKeySettings) else {}
    return StaticCredentialSettings(type="static", headers=headers)


def expand(
    name: str,
    upstream: UpstreamSettings,
    credential: CredentialSettings | None,
    references: References,
) -> Credential:
    """Return the credential's static part with references resolved, or raise `MissingSecret`."""
    static = part_of(credential)
    headers = {header.lower(): references.expand(text) for header, text in static.headers.items()}
    env = {
        variable: references.expand(text)
        for variable, text in {**upstream.env, **static.env}.items()
    }
    for header, value in headers.items():
        if not _HEADER_NAME.fullmatch(header):
            raise refused(name, "one of credential.headers has a name that HTTP does not allow")
        if not _HEADER_VALUE.fullmatch(value):
            raise refused(
                name,
                f"its {header} header holds a line end or other than printable ASCII; "
                "mend the secret",
            )
    for variable, value in env.items():
        if "\0" in value:
            raise refused(
                name, f"its variable {one_line(variable)} holds a NUL; save the secret as UTF-8"
            )
    return Credential(headers, env, secrets_of(upstream, static, references))


def secrets_of(
    upstream: UpstreamSettings, static: StaticCredentialSettings, references: References
) -> tuple[str, ...]:
    """Return the secrets among the referenced values, and those that a credential spells out."""
    found = []
    command = upstream.command or ()
    options = [
        (before if before.startswith("-") else "", part)
        for before, part in pairwise(("", *command))
    ]
    for name, text in (
        ("", upstream.url or ""),
        ("", upstream.cwd or ""),
        *options,
        *upstream.env.items(),
    ):
        found += referenced_secrets(text, references, name)
    for name, text in (*static.headers.items(), *static.env.items()):
        found += referenced_secrets(text, references, name)
        if not references.secrets(text):
            found += secrets_in(references.expand(text), name)
    return tuple(dict.fromkeys(found))


def referenced_secrets(text: str, references: References, name: str = "") -> list[str]:
    """Return the secrets among the values that `text` refers to.

    Three names help to tell a secret: `name`, which is that of the header, variable or option, the
    word before the reference, and the reference's own name. All in the keychain is secret.
    """
    found: list[str] = []
    for match in REFERENCE.finditer(text):
        if match[1]:
            before = REFERENCE.sub("x", text[: match.start()])
            label = (
                "password" if _PASSWORD_FOLLOWS.search(before) else re.split(r"[?&;/]", before)[-1]
            )
            names = f"{name} {label} {'secret' if match[1] == 'keyring' else match[2]}"
            found += secrets_in(references.expand(match[0]), names)
    return found
