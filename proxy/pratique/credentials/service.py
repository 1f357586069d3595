"""Where an upstream's people sign in (RFC 9728), and as which client the proxy goes there."""

import re
from dataclasses import asdict, dataclass
from urllib.parse import urlsplit

from sqlalchemy import Connection, insert, select

from pratique.core import strictjson
from pratique.core.digests import value_digest
from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.keys.keyring import Keyring
from pratique.net import oauth
from pratique.net.egress import Egress, same_origin
from pratique.net.http import HttpClient
from pratique.net.metadata import Undiscovered, endpoint, fetch_metadata, fetch_object
from pratique.net.oauth import Client
from pratique.store.store import Store
from pratique.store.tables import registrations
from pratique.workspace.access import OAuthCredential

CLIENT_DOCUMENT = "/.well-known/oauth-client.json"
CALLBACK = "/login/callback"

_RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
_PING = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'


@dataclass(frozen=True)
class Service:
    metadata: Object
    resource: str
    scopes: list[str]
    typed: str
    """The configured URL that its endpoints are trusted beside. Any other passes the egress guard."""


class NoClient(Exception):
    """The service registers no clients by itself."""


async def challenge_of(url: str, http: HttpClient) -> dict[str, str] | None:
    """The parameters of the challenge that a request without a token gets, or None if it gets none."""
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    answer = await http.fetch("POST", url, headers=headers, body=_PING, timeout=5)
    return (
        dict(re.findall(r'(\w+)="([^"]*)"', answer.headers.get("www-authenticate", "")))
        if answer.status == 401
        else None
    )


async def discover(url: str, settings: OAuthCredential, http: HttpClient, egress: Egress) -> Service:
    """`http` reaches the upstream. Raises `Undiscovered` or `Unreachable`."""
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc}"
    resource = origin + parts.path.rstrip("/")
    if settings.authorization_url and settings.token_url:
        metadata = {"authorization_endpoint": settings.authorization_url, "token_endpoint": settings.token_url}
        return Service(metadata, resource, list(settings.scopes), settings.token_url)

    challenge = await challenge_of(url, http) or {}
    described: Object = {}
    for place in (
        challenge.get("resource_metadata"),
        resource.replace(origin, origin + _RESOURCE_METADATA, 1),
        origin + _RESOURCE_METADATA,
    ):
        if place and not described.get("authorization_servers"):
            described = await _described(place, url, http, egress)
    # Or one server could have its people fetch it a token for another (RFC 9728 section 3.3).
    stated = str(described.get("resource", resource))
    if not f"{resource}/".startswith(stated.rstrip("/") + "/") or not same_origin(stated, url):
        raise Undiscovered("its metadata describes another resource")
    issuer = settings.issuer or endpoint(
        {"issuer": next(iter(_texts(described, "authorization_servers")), origin)}, "issuer", url
    )
    metadata = await fetch_metadata(issuer, egress, settings.issuer or url)
    if "S256" not in _texts(metadata, "code_challenge_methods_supported"):
        raise Undiscovered(
            "its authorization server does not say that it has PKCE; set authorization_url and token_url"
        )
    scopes = list(settings.scopes) or challenge.get("scope", "").split() or _texts(described, "scopes_supported")
    if "offline_access" in _texts(metadata, "scopes_supported"):
        scopes = list(dict.fromkeys([*scopes, "offline_access"]))
    return Service(metadata, stated, scopes, settings.issuer or url)


async def stated_resource(url: str, http: HttpClient) -> str | None:
    """The audience that an upstream says its tokens must have, if it says."""
    place = (await challenge_of(url, http) or {}).get("resource_metadata")
    if place is None or not same_origin(place, url):
        return None
    stated = oauth.object_in((await http.fetch("GET", place, timeout=5)).body).get("resource")
    return one_line(stated, 2000) if isinstance(stated, str) else None


def client_document(redirect_uri: str) -> Object:
    """What the proxy says of itself, in its metadata document and when it registers."""
    return {
        "client_name": "pratique",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
        "application_type": "web" if redirect_uri.startswith("https://") else "native",
    }


def way_in(service: Service, redirect_uri: str) -> str | None:
    """How the proxy becomes a client where none is configured."""
    if service.metadata.get("client_id_metadata_document_supported") is True and redirect_uri.startswith("https://"):
        return "document"
    return "registration" if "registration_endpoint" in service.metadata else None


class Registrations:
    """Clients that the proxy has registered (RFC 7591). Each is used only at the issuer that made it."""

    def __init__(self, store: Store, keyring: Keyring, egress: Egress) -> None:
        self._store = store
        self._keyring = keyring
        self._egress = egress

    async def client(self, service: Service, redirect_uri: str) -> Client:
        way = way_in(service, redirect_uri)
        if way is None:
            raise NoClient
        if way == "document":
            return Client(redirect_uri.removesuffix(CALLBACK) + CLIENT_DOCUMENT)
        key = value_digest([service.metadata["issuer"], redirect_uri])
        query = select(registrations.c.sealed).where(registrations.c.id == key)
        sealed = await self._store.read(lambda connection: connection.scalar(query))
        if document := sealed and self._keyring.decrypt("registration", sealed, key):
            return Client(**strictjson.loads(document))
        client, expires_at = await self._register(service, redirect_uri)
        row = {"id": key, "sealed": self._keyring.encrypt("registration", strictjson.dumps(asdict(client)), key)}

        def keep(connection: Connection) -> None:
            if connection.scalar(query) is None:
                connection.execute(insert(registrations), {**row, "expires_at": expires_at})

        await self._store.write(keep, sync=True)
        return client

    async def _register(self, service: Service, redirect_uri: str) -> tuple[Client, float]:
        url = endpoint(service.metadata, "registration_endpoint", service.typed)
        offered = _texts(service.metadata, "token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        method = next((each for each in ("none", "client_secret_basic") if each in offered), "client_secret_post")
        body = strictjson.dumps({**client_document(redirect_uri), "token_endpoint_auth_method": method})
        headers = {"content-type": "application/json", "accept": "application/json"}
        answer = oauth.answer_in(
            await self._egress.fetch("POST", url, beside=service.typed, headers=headers, body=body)
        )
        secret, ends = answer.get("client_secret"), answer.get("client_secret_expires_at")
        if not isinstance(answer.get("client_id"), str) or not isinstance(secret, str | None):
            raise oauth.Declined("the provider registered no client")
        posts = answer.get("token_endpoint_auth_method", method) == "client_secret_post"
        return Client(answer["client_id"], secret, posts), ends if type(ends) is int and 0 < ends < 1e11 else 1e11


async def _described(place: str, url: str, http: HttpClient, egress: Egress) -> Object:
    if not same_origin(place, url):
        return await fetch_object(endpoint({"resource_metadata": place}, "resource_metadata", url), url, egress)
    answer = await http.fetch("GET", place, headers={"accept": "application/json"}, timeout=5)
    return oauth.object_in(answer.body) if answer.status == 200 else {}


def _texts(document: Object, name: str) -> list[str]:
    return [each for each in document[name] if isinstance(each, str)] if isinstance(document.get(name), list) else []
