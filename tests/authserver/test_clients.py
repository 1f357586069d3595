"""How hosts make themselves known: by registration, or by a metadata document."""

import asyncio
import ssl

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from authlib.oauth2 import OAuth2Error

from pratique.authserver import clients, documents
from pratique.authserver.clients import DOCUMENT_URL, described_by
from pratique.authserver.documents import Documents
from pratique.core.refusals import Refusal
from pratique.core.tasks import closing
from pratique.net.egress import Egress
from pratique.net.http import HttpClient
from tests.harness.browser import Browser
from tests.harness.oauth_host import CALLBACK, OAuthHost, post, query_in, visit
from tests.harness.sql import sql
from tests.net.test_egress import World

VS_CODE = [
    "https://vscode.dev/redirect",
    "https://insiders.vscode.dev/redirect",
    "http://127.0.0.1/",
    "http://127.0.0.1:33418/",
]
HOSTS = {
    "Claude": (
        ["https://claude.ai/api/mcp/auth_callback", "https://claude.com/api/mcp/auth_callback"],
        [],
    ),
    "Claude Code": (
        ["http://localhost/callback", "http://127.0.0.1/callback"],
        ["http://localhost:53117/callback", "http://127.0.0.1:60001/callback"],
    ),
    "VS Code": (VS_CODE, ["http://127.0.0.1:50123/", "http://127.0.0.1:33418"]),
    "Cursor": (
        [
            "cursor://anysphere.cursor-mcp/oauth/callback",
            "https://www.cursor.com/agents/mcp/oauth/callback",
            "http://localhost:8787/callback",
        ],
        [],
    ),
    "Gemini CLI": (["http://localhost:7777/oauth/callback"], []),
    "Codex": (["http://127.0.0.1:41000/callback/Ab-3_x"], ["http://127.0.0.1:9/callback/Ab-3_x"]),
    "ChatGPT": (["https://chatgpt.com/connector/oauth/Ab-3_x"], []),
}
"""What each host registers, and what else it asks with. None of these is ever opened."""


async def test_every_known_host_signs_in_with_each_of_its_redirect_uris(server):
    for name, (registered, others) in HOSTS.items():
        host = await OAuthHost(server).register(*registered, client_name=name)
        for host.redirect_uri in (*registered, *others):
            back = await host.authorize()
            assert back.startswith(f"{host.redirect_uri}?code=")
            assert (await host.redeem(query_in(back)["code"])).status == 200


@pytest.mark.parametrize(
    "uri",
    [
        "https://vscode.dev/redirect/",
        "https://vscode.dev/redirect?x=1",
        "https://vscode.dev:8443/redirect",
        "https://vscode.dev.other.example/redirect",
        "http://vscode.dev/redirect",
        "http://localhost:33418/",
        "http://127.0.0.1:33418/other",
        "http://127.0.0.1:80@other.example/",
        "http://127.0.0.1.other.example/",
        "http://127.0.0.1:33418/\n",
    ],
)
def test_only_a_loopback_port_may_differ_from_what_was_registered(uri):
    assert not described_by({"redirect_uris": VS_CODE}, "x").check_redirect_uri(uri)


@pytest.mark.parametrize(
    "uri",
    [
        "javascript://a.b/%0aalert(1)",
        "data:text/html,x",
        "file:///etc/passwd",
        "http://other.example/back",
        "https://claude.ai@other.example/",
        "https://claude.ai\\.other.example/",
        "https://other.example/#fragment",
        "https://clаude.ai/",
        "https://other.example/\r\nset-cookie: x",
        "//other.example/",
        "other.example:80/",
        7,
    ],
)
def test_an_unsafe_redirect_uri_is_never_registered(uri):
    assert described_by({"redirect_uris": [uri, CALLBACK]}, "x").redirect_uris == (CALLBACK,)
    with pytest.raises(OAuth2Error, match="invalid_redirect_uri"):
        described_by({"redirect_uris": [uri]}, "x")


async def test_a_registration_is_public_small_and_stores_nothing(proxy, server):
    url, metadata = f"{server}/oauth/register", {"redirect_uris": [CALLBACK]}
    tables = [name for (name,) in sql(proxy, "SELECT name FROM sqlite_master WHERE type='table'")]

    def rows():
        return [sql(proxy, f"SELECT count(*) FROM {name}") for name in tables]

    before = rows()
    wanted = {"token_endpoint_auth_method": "client_secret_post", "grant_types": ["password"]}
    answer = await post(url, json=metadata | wanted)

    assert (answer.status, answer["token_endpoint_auth_method"]) == (201, "none")
    assert "client_secret" not in answer.json and "password" not in answer["grant_types"]
    assert rows() == before
    for body, status in [
        ([], 400),
        (metadata | {"client_name": ["x"]}, 400),
        ({"redirect_uris": [f"{CALLBACK}/{number}" for number in range(200)]}, 400),
        (metadata | {"logo_uri": "x" * 20_000}, 413),
    ]:
        answer = await post(url, json=body)
        assert answer.status == status and answer["error"].startswith("invalid_")


async def test_an_expired_registration_tells_its_host_to_register_again(server, monkeypatch):
    monkeypatch.setattr(clients, "REGISTRATION_LIFETIME", 0)
    host = await OAuthHost(server).register()

    status, _, page = await visit(Browser(), host.link())

    assert status == 400 and "has expired" in page
    assert (await host.refresh({"refresh_token": "x"}))["error"] == "invalid_client"


class Publisher:
    """Serves one document over HTTPS on loopback."""

    def __init__(self):
        authority = trustme.CA()
        self.serving, self.trusting = (
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
            ssl.create_default_context(),
        )
        authority.issue_cert("127.0.0.1", "app.test").configure_cert(self.serving)
        authority.configure_trust(self.trusting)
        self.changes, self.status, self.requests = {}, 200, 0

    async def answer(self, request):
        self.requests += 1
        document = {
            "client_id": str(request.url),
            "client_name": "Claude Code",
            "redirect_uris": ["http://127.0.0.1/back"],
            "grant_types": ["authorization_code", "urn:example:unknown"],
            **self.changes,
        }
        return web.json_response(document, status=self.status, headers={"location": "/moved"})


@pytest.fixture
async def publisher(no_proxy_variables):
    publisher = Publisher()
    async with closing(RawTestServer(publisher.answer)) as served:
        await served.start_server(ssl=publisher.serving)
        publisher.port = served.port
        yield publisher


@pytest.fixture
def world(publisher):
    world = World(publisher.port)
    world.answers["app.test"] = [["8.8.8.8"]] * 20
    return world


@pytest.fixture
async def egress(world, publisher):
    """Its resolver and sockets are stubs, so every connection goes to `publisher`."""
    async with (
        closing(HttpClient()) as typed,
        closing(Egress(typed, resolver=world, make_socket=world.make_socket)) as egress,
    ):
        yield egress.by_way_of(publisher.trusting, None)


URL = "https://app.test/client.json"


async def test_a_host_signs_in_by_its_document_and_refreshes_without_it(
    proxy, server, publisher, seen, monkeypatch
):
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", publisher.trusting)
    monkeypatch.setattr(documents, "LIFETIME", 0)
    await proxy.configure(egress={"allow": ["127.0.0.1/32"]})
    host = OAuthHost(server, f"https://127.0.0.1:{publisher.port}/client.json")

    page = (await visit(Browser(), host.link()))[2]
    tokens = await host.sign_in()
    publisher.status = 503

    assert "Claude Code" in page and f"<strong>127.0.0.1:{publisher.port}</strong>" in page
    assert (await seen(await host.refresh(tokens)))["client"] == host.client_id
    status, headers, page = await visit(Browser(), host.link())
    assert status == 400 and "location" not in headers and "<a " not in page


@pytest.mark.parametrize(
    ("status", "changes"),
    [
        (302, {}),
        (201, {}),
        (200, {"client_id": "https://app.test/other.json"}),
        (200, {"client_name": None}),
        (200, {"redirect_uris": "https://app.test/back"}),
        (200, {"client_secret": "shared"}),
        (200, {"token_endpoint_auth_method": "client_secret_basic"}),
        (200, {"token_endpoint_auth_method": "private_key_jwt"}),
        (200, {"logo_uri": "x" * 11_000}),
    ],
)
async def test_a_bad_document_is_refused_and_only_a_good_one_is_remembered(
    egress, publisher, status, changes
):
    known = Documents()
    publisher.status, publisher.changes = status, changes
    with pytest.raises(OAuth2Error):
        await known.client(URL, egress)
    publisher.status, publisher.changes = 200, {}

    assert [(await known.client(URL, egress)).id for _ in range(2)] == [URL, URL]
    assert publisher.requests == 2


async def test_a_document_at_a_private_address_is_not_fetched(egress, world):
    world.answers["app.test"] = [["10.0.0.5"]]

    with pytest.raises(OAuth2Error, match="public address"):
        await Documents().client(URL, egress)
    assert world.connected == []


async def test_strangers_cannot_start_many_fetches(egress, publisher, monkeypatch):
    monkeypatch.setattr(documents, "AT_ONCE", 2)
    known = Documents()

    fetches = (known.client(f"{URL}?{number}", egress) for number in range(3))
    *_, last = await asyncio.gather(*fetches, return_exceptions=True)

    assert isinstance(last, Refusal) and publisher.requests == 2


@pytest.mark.parametrize(
    "url",
    [
        "http://app.test/client.json",
        "https://app.test",
        "https://app.test/",
        "https://user@app.test/client.json",
        "https://app.test/client.json#x",
        "https://app.test/trusted/../client.json",
        "https://app.test/trusted/%2E%2e/client.json",
    ],
)
def test_a_documents_url_has_https_and_a_plain_path(url):
    assert DOCUMENT_URL.fullmatch("https://app.test/.well-known/client")
    assert not DOCUMENT_URL.fullmatch(url)
