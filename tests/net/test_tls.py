"""TLS on the listeners, and a private authority, client certificate and proxy for upstreams."""

import asyncio
import contextlib
import ssl

import aiohttp
import pytest
import trustme

from pratique.core.refusals import Refusal


@pytest.fixture
def authority(proxy):
    authority = trustme.CA()
    proxy.write("ca.pem", authority.cert_pem.bytes())
    proxy.write("own.pem", authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes())
    return authority


@pytest.fixture
async def guarded(start_upstream, authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    return await start_upstream(tls=context)


async def test_an_upstream_with_a_private_authority_and_client_certificates(proxy, guarded):
    await proxy.add("calendar", guarded)
    for tls, cause in [
        (None, "TLS certificate"),
        ({"ca": "ca.pem"}, "unavailable"),
        ({"ca": "none.pem"}, "must exist"),
    ]:
        await proxy.change("calendar", tls=tls)
        with pytest.raises(Refusal, match=cause):
            await proxy.approve("calendar")

    await proxy.change("calendar", tls={"ca": "ca.pem", "certificate": "own.pem"})
    await proxy.approve("calendar")

    assert (await proxy.call("calendar", "echo", text="x")).text == "x"


async def test_an_upstream_behind_an_http_proxy(proxy, guarded):
    asked = []

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection(
            "127.0.0.1", int(asked[-1].split()[1].split(b":")[1])
        )
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    with contextlib.closing(await asyncio.start_server(tunnel, "127.0.0.1")) as server:
        way = f"http://me:pw@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        await proxy.add(
            "calendar",
            guarded,
            tls={"ca": "ca.pem", "certificate": "own.pem"},
            proxy=way,
            approve=True,
        )
        assert (await proxy.call("calendar", "echo", text="x")).text == "x"
        await proxy.stop()

    assert asked and all(
        each.startswith(b"CONNECT ") and b"Basic bWU6cHc=" in each for each in asked
    )


async def test_both_listeners_serve_tls(proxy, authority):
    await proxy.configure(tls={"certificate": "own.pem"})
    server = await proxy.start()
    context = ssl.create_default_context()
    authority.configure_trust(context)

    async with aiohttp.ClientSession() as session:
        for url in (server.url, server.admin_url):
            assert (
                url.startswith("https://")
                and (await session.get(f"{url}/healthz", ssl=context)).status == 200
            )
    assert server.runtime.live.perimeter.public_url == server.url
