"""Reads the endpoints in an Agent Card, and builds the card that hosts get in its place."""

from collections.abc import Collection
from typing import Any, NamedTuple

from pratique.a2a.methods import BY_VERSION, CURRENT, JSONRPC, LEGACY, LIST, REST, version_of
from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object, fold
from pratique.core.support import Level, Support
from pratique.net.egress import same_origin
from pratique.normalize.cards import field, spoken_version

PATH = "/.well-known/agent-card.json"
RELAYED = ((JSONRPC, CURRENT), (REST, CURRENT), (JSONRPC, LEGACY))

_ENDPOINTS = (
    "supportedInterfaces",
    "url",
    "preferredTransport",
    "protocolVersion",
    "additionalInterfaces",
)
_SECURITY = ("securitySchemes", "securityRequirements", "security")
_SHOWN = ("documentationUrl", "iconUrl", "url")
_SCHEME = "pratique"


class Interface(NamedTuple):
    url: str
    binding: str
    version: str
    tenant: str = ""


def interfaces(card: Object) -> list[Interface]:
    """Return the interfaces that can be relayed, best first.

    The fields of 0.3 count only where those of 1.0 are absent.
    """
    if listed := field(card, "supportedInterfaces"):
        names = ("url", "protocolBinding", "protocolVersion", "tenant")
        rows = [[field(each, name) or "" for name in names] for each in _objects(listed)]
    else:
        first = {"url": card.get("url"), "transport": card.get("preferredTransport") or JSONRPC}
        offered = [first, *_objects(card.get("additionalInterfaces"))]
        version = card.get("protocolVersion") or LEGACY
        rows = [[each.get("url"), each.get("transport"), version, ""] for each in offered]
    declared = [Interface(*row) for row in rows if all(isinstance(text, str) for text in row)]
    # An interface that names a relayed version exactly is preferred.
    declared.sort(key=lambda each: version_of(each.version) not in BY_VERSION)
    found = [
        each._replace(binding=each.binding.upper(), version=spoken_version(each.version))
        for each in declared
    ]
    return [each for each in found if (each.binding, each.version) in RELAYED]


def declares(card: Object, capability: str) -> bool:
    return field(card.get("capabilities"), capability) is True


def statement(version: str) -> dict[str, Support]:
    """Return how well each feature is supported for a host that uses this version."""
    native, absent = (
        Support(Level.NATIVE),
        Support(Level.UNSUPPORTED, "the proxy does not relay this binding"),
    )
    bindings = {
        binding: native if (binding, version) in RELAYED else absent
        for binding in (JSONRPC, REST, "GRPC")
    }
    listing = Support(Level.EMULATED, "counts and page tokens are the proxy's own")
    return {
        **bindings,
        "streaming": native,
        "cancellation": native,
        "extended-card": native,
        "push": Support(Level.EMULATED, "pushes are stored, screened and delivered by the proxy"),
        "list-tasks": listing
        if LIST in BY_VERSION[version].values()
        else Support(Level.UNSUPPORTED, "0.3 has none"),
    }


def extensions(card: Object) -> list[Any]:
    return [each.get("uri") for each in _objects(member(card, "capabilities").get("extensions"))]


def served(card: Object, url: str, versions: Collection[str], token_source: str | None) -> Object:
    """Return the card that hosts get, in which `url`, the proxy's route, is the endpoint.

    `token_source` says where to get a token, and is None in local mode.
    """
    offered = [
        (each.binding, each.version) for each in interfaces(card) if each.version in versions
    ]
    ways = dict.fromkeys(
        [*offered, *(way for way in RELAYED if way[1] in {version for _, version in offered})]
    )
    is_legacy = (JSONRPC, LEGACY) in ways
    own = [each.url for each in interfaces(card)]
    copy = _relinked(_without(card, (*_ENDPOINTS, *_SECURITY, "signatures")), own, url)
    if isinstance(copy.get("provider"), dict):
        copy["provider"] = _relinked(copy["provider"], own, url)
    if "skills" in copy:
        copy["skills"] = [_without(skill, _SECURITY) for skill in _objects(copy["skills"])]
    copy["supportedInterfaces"] = [
        {"url": url, "protocolBinding": way[0], "protocolVersion": way[1]} for way in ways
    ]
    if is_legacy:
        copy |= {"url": url, "preferredTransport": JSONRPC, "protocolVersion": "0.3.0"}
    return copy | (_security(token_source, is_legacy) if token_source else {})


def _security(token_source: str, is_legacy: bool) -> Object:
    bearer = {
        "scheme": "Bearer",
        "bearerFormat": "JWT",
        "description": token_source,
    }
    scheme = {"httpAuthSecurityScheme": bearer, **({"type": "http", **bearer} if is_legacy else {})}
    fields = {
        "securitySchemes": {_SCHEME: scheme},
        "securityRequirements": [{"schemes": {_SCHEME: {}}}],
    }
    return fields | ({"security": [{_SCHEME: []}]} if is_legacy else {})


def _relinked(fields: Object, own: Collection[str], url: str) -> Object:
    """Keep the approved links for people, but replace any that leads to the agent itself."""
    links = {
        key: link
        for key, link in fields.items()
        if _is_one_of(key, _SHOWN) and isinstance(link, str)
    }
    return fields | {
        key: url + PATH
        for key, link in links.items()
        if any(same_origin(link, each) for each in own)
    }


def _without(fields: Object, names: Collection[str]) -> Object:
    return {key: value for key, value in fields.items() if not _is_one_of(key, names)}


def _is_one_of(key: str, names: Collection[str]) -> bool:
    """Return whether `key` is one of `names`, in any spelling that a parser might accept."""
    return fold(key).replace("_", "") in map(fold, names)


def _objects(value: Any) -> list[Object]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
