"""Who may reach the two listeners."""

import asyncio
import socket
import subprocess
import sys

import aiohttp
import pytest


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "evil.example"}, 421),
        ({"x-forwarded-for": "203.0.113.9"}, 421),
        ({"origin": "https://evil.example"}, 403),
        ({"origin": "null"}, 403),
    ],
)
async def test_a_rebinding_page_or_a_forwarder_reaches_neither_listener(
    proxy, calendar, headers, status
):
    await proxy.approve("calendar")

    reply = await (await proxy.host("calendar", headers=headers)).call("echo")
    async with aiohttp.request("GET", proxy.server.admin_url, headers=headers) as management:
        assert management.status == status

    assert (reply.status, reply.is_problem) == (status, True)
    assert "access-control-allow-origin" not in reply.headers
    assert calendar.calls == []


async def test_an_allowed_origin_gets_cors(proxy, calendar):
    await proxy.configure(allowed_origins=["https://app.example.com"])
    origin = {"origin": "https://app.example.com"}

    async with aiohttp.request("OPTIONS", await proxy.url("calendar"), headers=origin) as preflight:
        assert "POST" in preflight.headers["access-control-allow-methods"]
    reply = await (await proxy.host("calendar", headers=origin)).request("tools/list")

    assert reply.headers["access-control-allow-origin"] == "https://app.example.com"


async def test_a_repeated_header_is_refused(proxy, calendar):
    reader, writer = await asyncio.open_connection(
        "127.0.0.1", (await proxy.start()).url.rpartition(":")[2]
    )
    writer.write(
        b"GET /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: a\r\nauthorization: b\r\n\r\n"
    )

    assert b" 400 " in await reader.readline()
    writer.close()


async def test_the_management_listener_relays_nothing(proxy, calendar, start_host):
    await proxy.approve("calendar")

    reply = await (await start_host(f"{proxy.server.admin_url}/mcp/calendar")).call("echo")

    assert reply.status in (401, 404)
    assert calendar.calls == []


async def test_a_stranger_cannot_learn_which_upstreams_exist(proxy, provider, calendar):
    await proxy.trust(provider)

    assert [
        (await (await proxy.host(name)).call("echo")).status for name in ("calendar", "nothing")
    ] == [401, 401]
    assert (await proxy.call("nothing", "echo")).status == 404


async def test_an_issuer_that_is_down_is_no_reason_to_sign_in_again(proxy, provider, calendar):
    await proxy.trust(provider)
    provider.down = True

    reply = await proxy.call("calendar", "echo")

    assert (reply.status, reply.refusal) == (503, "issuer-unavailable")


async def test_local_mode_refuses_another_address_before_it_binds(proxy):
    done = await proxy.cli("serve", "--bind", "192.0.2.1", "--port", "0", "--admin-port", "0")

    assert done.status == 1
    assert "only loopback" in done.stderr


async def test_a_port_in_use_is_explained(proxy):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = await proxy.cli("serve", "--port", taken.getsockname()[1], "--admin-port", "0")

    assert done.status == 1
    assert "--port" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_stdio_loads_no_web_framework():
    program = "import sys, pratique.server.stdio; print('starlette' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
