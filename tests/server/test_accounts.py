"""Local mode serves the account that runs it, and root."""

import os
import socket
import struct
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import aiohttp
import psutil
import pytest

from pratique.net.accounts import account_behind

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="It takes root on Linux"
)

OWNER, STRANGER = 40001, 40002


@contextmanager
def account(uid):
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.fixture
def connecting_as(monkeypatch):
    """Give this process's client sockets to another account, which is all that a server can see."""
    real = socket.socket

    def connecting_as(uid):
        def factory(address):
            with account(uid):
                return real(*address[:3])

        def client():
            return aiohttp.ClientSession(connector=aiohttp.TCPConnector(socket_factory=factory))

        monkeypatch.setattr("tests.harness.wires._client", client)
        return client()

    return connecting_as


@pytest.mark.parametrize("bind", ["127.0.0.1", "::1"])
async def test_another_account_can_not_use_the_proxy_or_the_console(
    proxy, calendar, connecting_as, bind
):
    if not any(
        each.address == bind for addresses in psutil.net_if_addrs().values() for each in addresses
    ):
        pytest.skip(f"This machine has no {bind}")
    server = await proxy.start(bind=bind)
    await proxy.approve("calendar")
    assert (await proxy.call("calendar", "echo", text="mine")).text == "mine"

    async with connecting_as(STRANGER) as http:
        for route in ("calendar", None):
            refused = await (await proxy.host(route)).call("create_event", title="theirs")
            assert (refused.status, refused.refusal) == (
                403,
                "denied",
            ) and "account" in refused.body["detail"]
        for url, status in (
            (f"{server.url}/a2a/planner/.well-known/agent-card.json", 403),
            (await proxy.console_link(), 403),
            (f"{server.url}/healthz", 200),
            (f"{server.url}/.well-known/jwks.json", 200),
        ):
            async with http.get(url) as answer:
                assert answer.status == status, url
    assert calendar.effects == []


async def test_an_owner_other_than_root_is_served(proxy, calendar, connecting_as, monkeypatch):
    await proxy.approve("calendar")
    monkeypatch.setattr("pratique.server.heads.os", SimpleNamespace(geteuid=lambda: OWNER))
    statuses = []
    for uid in (OWNER, 0, STRANGER):
        await connecting_as(uid).close()
        statuses.append((await (await proxy.host("calendar")).call("echo")).status)
    assert statuses == [200, 200, 403]


async def test_with_auth_any_account_may_bring_a_token(proxy, calendar, provider, connecting_as):
    await proxy.approve("calendar")
    await proxy.trust(provider)
    await connecting_as(STRANGER).close()
    assert (await proxy.call("calendar", "echo", text="hello")).text == "hello"


@pytest.mark.parametrize("linger", [None, struct.pack("ii", 1, 0)], ids=["closed", "reset"])
def test_a_client_that_sends_and_leaves_is_not_taken_for_root(linger):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with account(STRANGER):
            client = socket.create_connection(listener.getsockname())
        accepted, remote = listener.accept()
        with accepted:
            assert account_behind(remote, listener.getsockname()) == STRANGER
            if linger:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            client.close()
            assert account_behind(remote, listener.getsockname()) is None


def test_a_listener_on_the_clients_port_is_not_taken_for_the_client():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        assert account_behind(other.getsockname(), listener.getsockname()) is None
