"""Finds where callers sign in to an upstream (RFC 9728), and registers the proxy there."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from urllib.parse import urlsplit

from pratique.core import strictjson
from pratique.core.digests import value_digest
from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.net import oauth
from pratique.net.egress import Egress, same_origin
from pratique.net.http import HttpClient
from pratique.net.metadata import Undiscovered, endpoint, fetch_metadata, fetch_object
from pratique.net.oauth import Client
from pratique.store.logins import Logins
from pratique.workspace.access import OAuthSettings
from pratique.workspace.settings import LOGIN_PORT

CLIENT_DOCUMENT = "/.well-known/oauth-client.json"
CALLBACK = "/login/callback"

_RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
_NEVER = 1e11
_PING = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'


@dataclass(frozen=True)
class Service:
    """Describes an upstream's authorization server, and what to ask it for."""

    metadata: Object
    resource: str
    scopes: list[str]
    typed: str
    """The configured URL that led to the server. Other origins must pass the egress guard."""
    egress: Egress


async def challenge_of(
    url: str, http: HttpClient, headers: Mapping[str, str] | None = None
) -> dict[str, str] | None:
    """Send a request without a token, and return the parameters of the challenge, if one comes."""
    headers = {
        **(headers or {}),
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
    }
    answer = await http.fetch("POST", url, headers=headers, body=_PING, timeout=5)
    return (
        dict(re.findall(r'(\w+)="([^"]*)"', answer.headers.get("www-authenticate", "")))
        if answer.status == 401
        else None
    )


async def discover(
    url: str, settings: OAuthSettings, headers: Mapping[str, str], http: HttpClient, egress: Egress
) -> Service:
    """Return the upstream's authorization server, or raise `Undiscovered` or `Unreachable`.

    `headers` and `http` are for requests to the upstream itself.
    """
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc}"
    resource = origin + parts.path.rstrip("/")
    if settings.authorization_url and settings.token_url:
        metadata = {
            "authorization_endpoint": settings.authorization_url,
            "token_endpoint": settings.token_url,
        }
        return Service(metadata, resource, list(settings.scopes), settings.token_url, egress)

    challenge = await challenge_of(url, http, headers) or {}
    described: Object = {}
    for place in (
        challenge.get("resource_metadata"),
        resource.replace(origin, origin + _RESOURCE_METADATA, 1),
        origin + _RESOURCE_METADATA,
    ):
        if place and not described.get("authorization_servers"):
            described = await _described(place, url, headers, http, egress)
    # Otherwise one server could get tokens that are meant for another (RFC 9728 section 3.3).
    stated = str(described.get("resource", resource))
    if not settings.resource and not _covers(stated, resource):
        raise Undiscovered("its metadata describes another resource")
    issuer = settings.issuer or endpoint(
        {"issuer": next(iter(_texts(described, "authorization_servers")), origin)}, "issuer", url
    )
    is_entra = settings.profile == "entra"
    metadata = await fetch_metadata(issuer, egress, settings.issuer or url, any_tenant=is_entra)
    if not is_entra and "S256" not in _texts(metadata, "code_challenge_methods_supported"):
        raise Undiscovered(
            "its authorization server does not say that it has PKCE; "
            "set authorization_url and token_url, or for Entra set profile"
        )
    scopes = (
        list(settings.scopes)
        or challenge.get("scope", "").split()
        or _texts(described, "scopes_supported")
    )
    if "offline_access" in _texts(metadata, "scopes_supported"):
        scopes = list(dict.fromkeys([*scopes, "offline_access"]))
    return Service(metadata, stated, scopes, settings.issuer or url, egress)


def parameters(settings: OAuthSettings, service: Service) -> tuple[str | None, str | None]:
    """Return the `resource` and the `prompt` to send with a sign-in."""
    resource = settings.resource or service.resource
    prompt = settings.prompt
    # OpenID Connect ignores a request for offline access unless it comes with one for consent.
    # Entra needs none, and would stop a person who is not allowed to consent.
    if prompt is None and "offline_access" in service.scopes and settings.profile != "entra":
        prompt = "consent"
    return None if resource == "off" else resource, None if prompt == "off" else prompt


async def stated_resource(url: str, http: HttpClient) -> str | None:
    """Return the audience that an upstream says its tokens must have, if it names one."""
    place = (await challenge_of(url, http) or {}).get("resource_metadata")
    if place is None or not same_origin(place, url):
        return None
    stated = oauth.object_in((await http.fetch("GET", place, timeout=5)).body).get("resource")
    return one_line(stated, 2000) if isinstance(stated, str) else None


def local_redirect_url(settings: OAuthSettings) -> str:
    """Return the URL to which the browser returns from `pratique login`."""
    return settings.redirect_url or f"http://127.0.0.1:{LOGIN_PORT}{CALLBACK}"


def client_document(redirect_uri: str) -> Object:
    """Return the proxy's client metadata, which it publishes and also sends when it registers."""
    return {
        "client_name": "pratique",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
        "application_type": "web" if redirect_uri.startswith("https://") else "native",
    }


def way_in(service: Service, redirect_uri: str) -> str | None:
    """Return how the proxy can become a client if none is configured, or None if it can't."""
    takes_documents = service.metadata.get("client_id_metadata_document_supported") is True
    if takes_documents and redirect_uri.startswith("https://"):
        return "document"
    return "registration" if "registration_endpoint" in service.metadata else None


async def registered_client(logins: Logins, service: Service, redirect_uri: str) -> Client:
    """Return the proxy's client at an issuer, after registering it (RFC 7591) if need be."""
    if way_in(service, redirect_uri) == "document":
        return Client(redirect_uri.removesuffix(CALLBACK) + CLIENT_DOCUMENT)
    key = value_digest([service.metadata["issuer"], redirect_uri])
    stored = await logins.registration(key)
    if stored and await _is_known(Client(**stored), service, redirect_uri):
        return Client(**stored)
    client, expires_at = await _register(service, redirect_uri)
    await logins.put_registration(key, asdict(client), expires_at)
    return client


async def _register(service: Service, redirect_uri: str) -> tuple[Client, float]:
    url = endpoint(service.metadata, "registration_endpoint", service.typed)
    offered = _texts(service.metadata, "token_endpoint_auth_methods_supported")
    if "none" in offered:
        method = "none"
    else:
        takes_basic = not offered or "client_secret_basic" in offered
        method = "client_secret_basic" if takes_basic else "client_secret_post"
    body = strictjson.dumps({**client_document(redirect_uri), "token_endpoint_auth_method": method})
    headers = {"content-type": "application/json", "accept": "application/json"}
    answer = oauth.answer_in(
        await service.egress.fetch("POST", url, beside=service.typed, headers=headers, body=body)
    )
    secret, ends = answer.get("client_secret"), answer.get("client_secret_expires_at")
    if not isinstance(answer.get("client_id"), str) or not isinstance(secret, str | None):
        raise oauth.ProviderError("the provider registered no client")
    posts = answer.get("token_endpoint_auth_method", method) == "client_secret_post"
    expires_at = ends if type(ends) is int and 0 < ends < _NEVER else _NEVER
    return Client(answer["client_id"], secret, posts), expires_at


async def _is_known(client: Client, service: Service, redirect_uri: str) -> bool:
    """Return whether the provider still has a client, by offering it a made-up code.

    A provider shows the error about a deleted client only in the browser, so a sign-in with that
    client would never come back.
    """
    url = endpoint(service.metadata, "token_endpoint", service.typed)
    form = {
        "grant_type": "authorization_code",
        "code": "pratique-check",
        "code_verifier": secrets.token_urlsafe(48),
        "redirect_uri": redirect_uri,
    }
    try:
        await oauth.post(service.egress.client_for(url, service.typed), url, form, client)
    except oauth.ProviderError as declined:
        # Not every provider answers `invalid_client`, and registering again does no harm.
        return declined.is_outage or declined.code in ("invalid_grant", "invalid_request")
    return True


def _covers(stated: str, resource: str) -> bool:
    """Return whether `stated`, without its query, is the resource or a path above it."""
    ours = urlsplit(resource)
    try:
        theirs = urlsplit(stated)
    except ValueError:
        return False
    is_above = f"{ours.path}/".startswith(theirs.path.rstrip("/") + "/")
    return is_above and same_origin(stated.lower(), resource.lower())


async def _described(
    place: str, url: str, headers: Mapping[str, str], http: HttpClient, egress: Egress
) -> Object:
    if not same_origin(place, url):
        return await fetch_object(
            endpoint({"resource_metadata": place}, "resource_metadata", url), url, egress
        )
    answer = await http.fetch(
        "GET", place, headers={**headers, "accept": "application/json"}, timeout=5
    )
    return oauth.object_in(answer.body) if answer.status == 200 else {}


def _texts(document: Object, name: str) -> list[str]:
    return (
        [each for each in document[name] if isinstance(each, str)]
        if isinstance(document.get(name), list)
        else []
    )
