"""Checks the kinds of value that many settings have, such as URLs, headers and references."""

import ipaddress
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from pratique.core.jsonrpc import member
from pratique.workspace.access import ProviderClientSettings
from pratique.workspace.document import Place
from pratique.workspace.references import REFERENCE

Faults: TypeAlias = Iterator[tuple[Place, str]]

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PROXY_HEADER = re.compile(
    r"(?i)host|connection|accept|content-(length|type)|transfer-encoding|last-event-id|mcp-.*|(x-)?a2a-.*"
)
ORIGIN_FORM = re.compile(r"[a-z][a-z0-9+.-]*://[^/?#*@\s]+")
PROXY_STARTS = ("http://", "https://", "${")


def origin_faults(place: Place, origin: str) -> Faults:
    if not ORIGIN_FORM.fullmatch(origin):
        yield place, "must be a scheme, a host and perhaps a port, such as https://gate.example.com"


def client_faults(place: Place, client: ProviderClientSettings, *, needs_proof: bool) -> Faults:
    if client.client_secret and client.private_key:
        yield (*place, "private_key"), "can't stand beside client_secret. Keep one."
    if needs_proof and not (client.client_secret or client.private_key):
        yield place, "needs client_secret or private_key"
    if (client.key_id or client.certificate) and not client.private_key:
        yield place, "needs private_key with key_id or certificate"


def header_faults(place: Place, headers: Mapping[str, str]) -> Faults:
    for name, value in headers.items():
        if not HEADER_NAME.fullmatch(name):
            yield (*place, "headers", name), "is not a valid header name"
        elif _PROXY_HEADER.fullmatch(name):
            yield (*place, "headers", name), "is a header that the proxy sets itself"
        elif "\n" in value or "\r" in value:
            yield (*place, "headers", name), "must be one line"


def variable_faults(place: Place, env: Mapping[str, str]) -> Faults:
    for name in env:
        if not re.fullmatch(r"[^=\s\x00]+", name):
            yield (*place, name), "is not a valid variable name. Write NAME: value"


def url_faults(place: Place, url: str | None, *, secure: bool = False) -> Faults:
    if url is None:
        return
    try:
        parts = urlsplit(REFERENCE.sub("$", url))
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if re.match(r"([^/]*//)?[^/]*\$\{", url):
        yield place, "must spell out its scheme, host and port. A reference can't stand for them."
    elif not valid or " " in url or not url.isprintable():
        yield place, "must be a URL that starts with https:// or http://, with a host and no spaces"
    elif "@" in parts.netloc:
        yield place, "must not hold a user name or password. Use a credential."
    elif "#" in url:
        yield place, "must not have a fragment (#)"
    elif secure and parts.scheme != "https" and not is_loopback(url):
        yield place, "must use https, unless it is a loopback address"


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def text_faults(place: Place, value: Any, variables: Collection[str] = ()) -> Faults:
    if isinstance(value, dict | tuple | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            given = member(value, "env") if step == "command" else variables
            yield from text_faults((*place, step), item, given)
    elif isinstance(value, str):
        # A command may fill in `${NAME}` itself, from a variable that its `env` gives it.
        for name in variables:
            value = value.replace(f"${{{name}}}", "")
        if "${" in REFERENCE.sub("", value):
            yield (
                place,
                "has a malformed reference. "
                "Write ${env:NAME}, ${file:PATH}, ${keyring:NAME} or ${workspace}",
            )
        elif "${" in value and _is_literal(place):
            yield place, "can't hold a reference. Write the value itself."
        if "\0" in value:
            yield place, "must not hold a NUL character"


def _is_literal(place: Place) -> bool:
    """Return whether a setting is compared or published as written, with no reference expanded."""
    match place:
        case (
            "auth",
            "issuers",
            _,
            "introspection" | "sign_in",
            "client_id" | "client_secret" | "private_key" | "key_id" | "certificate",
        ):
            return False
        case ("auth", "issuers", _, "proxy" | "tls", *_):
            return False
        case ("auth", "clients", _, "secret" | "public_key"):
            return False
        case ("upstreams", _, "probes", *_):
            return True
        case ("auth", *_) | ("upstreams", _, "require_scopes", *_) | ("upstreams", _, "labels", _):
            return True
        case (
            "upstreams",
            _,
            "credential",
            "audience"
            | "resource"
            | "scopes"
            | "scopes_for"
            | "step_up_scopes"
            | "help"
            | "issuer"
            | "authorization_url"
            | "redirect_url"
            | "application_id",
            *_,
        ):
            return True
    return False
