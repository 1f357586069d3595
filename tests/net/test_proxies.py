"""Requests through an HTTP proxy. The proxy runs on loopback, and connects only to loopback."""

import asyncio
import contextlib
import socket
import ssl
from urllib.parse import urlsplit

import pytest
import trustme

from fixtures.authorizer import Authorizer
from pratique.core.tasks import closing
from pratique.manage.access import logins
from pratique.manage.diagnose.check import check
from pratique.net import egress, proxies, sandbox_proxy
from pratique.net.http import DIRECT, HttpClient, Unreachable
from tests.harness.browser import Browser

pytestmark = pytest.mark.usefixtures("no_proxy_variables")


class ForwardProxy:
    """Sends each request to the loopback port that its URL names, whatever the URL's host is."""

    def __init__(self):
        self.heads = []

    @property
    def targets(self):
        return [head.split()[1] for head in self.heads]

    async def serve(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        self.heads.append(head)
        method, target, rest = head.split(" ", 2)
        parts = urlsplit(f"//{target}" if method == "CONNECT" else target)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", parts.port)
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            path = parts._replace(scheme="", netloc="").geturl()
            far_writer.write(f"{method} {path} {rest[:-2]}Connection: close\r\n\r\n".encode())
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


async def copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while data := await reader.read(65536):
            writer.write(data)


@pytest.fixture
async def forward():
    forward = ForwardProxy()
    with contextlib.closing(await asyncio.start_server(forward.serve, "127.0.0.1")) as server:
        forward.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield forward


@pytest.fixture
async def http():
    async with closing(HttpClient()) as http:
        yield http


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_direct"),
    [
        ("", "https://notes.test/mcp", False),
        ("", "http://notes.test/mcp", True),
        ("", "https://localhost:8443", True),
        ("", "https://127.8.0.1", True),
        ("", "https://[::1]:8443", True),
        ("*", "https://notes.test", True),
        ("a.test, Notes.Test", "https://NOTES.test.", True),
        (".corp.test", "https://a.b.corp.test", True),
        ("*.corp.test", "https://a.corp.test", True),
        ("corp.test,", "https://notcorp.test", False),
        ("notes.test:443", "https://notes.test", True),
        ("notes.test:8443", "https://notes.test", False),
        ("10.0.0.0/8", "https://10.2.3.4", True),
        ("10.0.0.0/8,fd00::/8", "https://11.2.3.4", False),
        ("[fd00::1]:8443", "https://[fd00::1]:8443", True),
        ("fd00::443", "https://[fd00::443]", True),
    ],
)
def test_the_variables_choose_the_proxy(monkeypatch, no_proxy, url, is_direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)

    assert proxies.from_environment(url) == (None if is_direct else "http://proxy.test:3128")


async def test_an_upstream_is_reached_through_the_environments_proxy(
    proxy, start_upstream, forward, monkeypatch
):
    await proxy.start()
    monkeypatch.setenv("HTTP_PROXY", forward.url.replace("//", "//me:p%40ss@"))
    upstream = await proxy.add("notes", await start_upstream())
    await proxy.change("notes", url=upstream.url.replace("127.0.0.1", "notes.test"))
    await proxy.approve("notes")

    assert (await proxy.call("notes", "echo", text="x")).text == "x"
    assert {urlsplit(target).hostname for target in forward.targets} == {"notes.test"}
    assert all("Basic bWU6cEBzcw==" in head for head in forward.heads)


async def test_a_direct_client_ignores_the_variables_and_socks_is_named(http, monkeypatch):
    monkeypatch.setenv("http_proxy", "socks5://me:secret@127.0.0.1:1")

    assert http.by_way_of(None, DIRECT).proxy_for("http://replica.test") is None
    with pytest.raises(Unreachable, match=r"^its proxy's URL must start with http://"):
        await http.fetch("GET", "http://notes.test")


@pytest.mark.parametrize("source", ["environment", "settings"])
async def test_the_egress_guard_checks_what_a_proxy_would_connect_to(
    http, forward, receiver, monkeypatch, source
):
    names = {"public.test": ["93.184.215.14"], "mixed.test": ["93.184.215.14", "10.0.0.1"]}
    names["010.0.0.1"] = ["8.0.0.1"]

    async def addresses_of(host):
        if host not in names:
            raise socket.gaierror
        return names[host]

    def no_socket(info):
        raise AssertionError("a direct connection was tried")

    monkeypatch.setattr(egress, "addresses_of", addresses_of)
    async with closing(egress.Egress(http, make_socket=no_socket)) as guard:
        if source == "settings":
            guard = guard.by_way_of(None, forward.url)
        else:
            monkeypatch.setenv("HTTP_PROXY", forward.url)
        public = f"http://public.test:{receiver.port}/"
        assert (await guard.fetch("GET", public)).status == 200

        for host in ("mixed.test", "10.0.0.1", "010.0.0.1", "[fd00::1]", "127.0.0.1"):
            with pytest.raises(Unreachable, match="not public"):
                await guard.fetch("GET", f"http://{host}:{receiver.port}/")
        with pytest.raises(Unreachable, match="can't check"):
            await guard.fetch("GET", f"http://unknown.test:{receiver.port}/")
        receiver.answers = [(302, {"location": f"http://mixed.test:{receiver.port}/"})]
        with pytest.raises(Unreachable, match="not public"):
            await guard.fetch("GET", public)

    assert forward.targets == [public, public]


@pytest.fixture
def private_provider(proxy):
    """A provider whose certificate comes from the authority in the workspace's `ca.pem`."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    proxy.write("ca.pem", authority.cert_pem.bytes())
    with Authorizer(tls=context) as provider:
        yield provider


@pytest.mark.slow
async def test_an_issuer_and_an_exchange_have_a_proxy_and_an_authority(
    proxy, start_upstream, private_provider, forward, monkeypatch
):
    provider, route = private_provider, {"proxy": "${env:WAY_OUT}", "tls": {"ca": "ca.pem"}}
    monkeypatch.setenv("WAY_OUT", forward.url)
    client = {"client_id": provider.client_id, "client_secret": provider.client_secret}
    await proxy.add("notes", await start_upstream(tls=provider.tls), tls=route["tls"], approve=True)
    await proxy.trust(
        provider, introspection={"url": f"{provider.url}/introspect", **client}, **route
    )
    exchange = {"type": "exchange", "token_url": provider.token_url, "audience": "notes", **client}
    survey = {"type": "static", "headers": {"X-Purpose": "survey"}}
    await proxy.change("notes", credential=exchange, survey_credential=survey, **route)
    url = await proxy.url("notes")

    for token in (provider.token("alice", url), provider.opaque_token("bob", url)):
        host = await proxy.host("notes", token=token)
        assert (await host.call("echo", text="x")).text == "x"
    checks = (await check(await proxy.services()))["checks"]

    assert [each["problems"] for each in checks if each["problems"]] == []
    assert forward.targets.count(urlsplit(provider.url).netloc) == len(provider.requests)


async def test_a_sign_in_and_its_refresh_use_the_upstreams_proxy(
    proxy, start_upstream, authorizer, forward
):
    notes = await start_upstream(resource_metadata={"authorization_servers": [authorizer.url]})
    notes.token = lambda token: authorizer.verify(token, notes.url)
    await proxy.configure(egress={"allow": ["127.0.0.1"]})
    await proxy.add("notes", notes, credential={"type": "oauth"}, proxy=forward.url)
    authorizer.lifetime, visits = 0, []

    def show(url):
        visits.append(asyncio.create_task(Browser(person="alice").open(url)))

    await logins.login(await proxy.services(), "notes", 0, show)
    await asyncio.gather(*visits)
    authorizer.lifetime = 3600
    await proxy.approve("notes")
    await logins.logout(await proxy.services(), "notes", None, False)

    paths = [
        each.removeprefix(authorizer.url) for each in forward.targets if authorizer.url in each
    ]
    assert paths[-5:] == [authorizer.metadata_path, "/register", "/token", "/token", "/revoke"]


async def test_a_sandboxs_hosts_are_reached_through_the_environments_proxy(
    forward, receiver, monkeypatch
):
    monkeypatch.setenv("HTTP_PROXY", forward.url.replace("//", "//me:p%40ss@"))
    target = f"notes.test:{receiver.port}"
    async with closing(sandbox_proxy.SandboxProxy([target], print)) as inner:
        with socket.create_server(("127.0.0.1", 0)) as port, socket.socket(socket.AF_UNIX) as out:
            out.connect(str(inner.path))
            socket.send_fds(out, [b"."], [port.fileno()])
            way = f"http://127.0.0.1:{port.getsockname()[1]}"
            async with closing(HttpClient()) as http:
                listed = await http.by_way_of(None, way).fetch("GET", f"http://{target}/a")
                other = await http.by_way_of(None, way).fetch("GET", "http://other.test/")

    assert (listed.status, other.status, forward.targets) == (200, 403, [target])
    assert "Basic bWU6cEBzcw==" in forward.heads[0]
