"""The egress guard, with a stub resolver and stub sockets. No packet leaves loopback."""

import socket
from ipaddress import ip_network

import pytest
from aiohttp.abc import AbstractResolver

from pratique.core.tasks import closing
from pratique.net.egress import Egress, is_permitted
from pratique.net.http import HttpClient, Unreachable

PUBLIC = "93.184.215.14"


class World(AbstractResolver):
    """Whatever address is connected to, the connection goes to one server on loopback."""

    def __init__(self, port):
        self.port = port
        self.answers = {}
        """Each name's addresses, one list for each look-up."""
        self.connected = []

    async def resolve(self, host, port=0, family=socket.AF_INET):
        entry = {"hostname": host, "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}
        return [
            {**entry, "host": address} for address in self.answers.get(host, [["127.0.0.1"]]).pop(0)
        ]

    async def close(self):
        pass

    def make_socket(self, info):
        world = self

        class Diverted(socket.socket):
            def connect(self, address):
                world.connected.append(address[0])
                super().connect(("127.0.0.1", world.port))

        return Diverted()


@pytest.fixture
def world(receiver, no_proxy_variables):
    return World(receiver.port)


@pytest.fixture
async def egress(world):
    async with (
        closing(HttpClient()) as typed,
        closing(
            Egress(
                typed, [ip_network("10.1.0.0/16")], resolver=world, make_socket=world.make_socket
            )
        ) as egress,
    ):
        yield egress


async def test_dns_rebinding_fails(egress, world):
    world.answers["hook.test"] = [[PUBLIC], ["169.254.169.254"]]
    await egress.fetch("POST", "http://hook.test/")
    egress._guarded._session().connector.clear_dns_cache()

    with pytest.raises(Unreachable, match="not public"):
        await egress.fetch("POST", "http://hook.test/")
    assert world.connected == [PUBLIC]


async def test_of_several_addresses_only_a_permitted_one_is_tried(egress, world):
    world.answers = {
        "mixed.test": [["10.0.0.1", PUBLIC]],
        "inner.test": [["10.0.0.1", "192.168.0.1"]],
    }

    await egress.fetch("GET", "http://mixed.test/")
    with pytest.raises(Unreachable, match="not public"):
        await egress.fetch("GET", "http://inner.test/")

    assert world.connected == [PUBLIC]


async def test_a_redirect_to_a_forbidden_range_fails(egress, world, receiver):
    receiver.answers = [(302, {"location": "http://169.254.169.254/latest"})]

    with pytest.raises(Unreachable, match="not public"):
        await egress.fetch("GET", f"http://{PUBLIC}/")
    assert world.connected == [PUBLIC]


async def test_credentials_never_follow_a_redirect_and_a_post_follows_none(egress, receiver):
    receiver.answers = [(307, {"location": "/next"})] * 2
    secrets = {"authorization": "Bearer x", "x-key": "y"}

    assert (await egress.fetch("POST", f"http://{PUBLIC}/", headers=secrets)).status == 307
    assert (await egress.fetch("GET", f"http://{PUBLIC}/", headers=secrets)).status == 200

    assert [delivery.path for delivery in receiver.deliveries] == ["/", "/", "/next"]
    assert receiver.deliveries[2].headers.keys().isdisjoint(secrets)


async def test_no_spelling_of_a_forbidden_address_connects(egress, world):
    ipv4 = (
        "127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 0 0.0.0.0 localhost "
        "①②⑦.0.0.1 10.0.0.1 100.100.100.200"
    )
    ipv6 = (
        "[::1] [::] [::ffff:127.0.0.1] [::ffff:a9fe:a9fe] [64:ff9b::a00:1] "
        "[2002:7f00:1::] [fe80::1] [fd00:ec2::254]"
    )
    for host in [*ipv4.split(), *ipv6.split(), "168.63.129.16", "224.0.0.1", f"{PUBLIC}@127.0.0.1"]:
        with pytest.raises(Unreachable):
            await egress.fetch("GET", f"http://{host}/")

    assert world.connected == []


async def test_an_allowed_range_and_a_typed_origin_are_reached(egress, world, receiver):
    await egress.fetch("GET", "http://10.1.2.3/")
    await egress.fetch("GET", f"{receiver.url}/keys", beside=f"{receiver.url}/issuer")

    assert (world.connected, len(receiver.deliveries)) == (["10.1.2.3"], 2)
    assert is_permitted("2606:2800:21f:cb07::1", [])


async def test_an_issuers_metadata_cannot_point_the_proxy_at_another_local_port(
    proxy, provider, calendar, receiver
):
    provider.metadata = {"jwks_uri": f"{receiver.url}/keys"}
    await proxy.trust(provider)

    assert (await proxy.call("calendar", "echo")).refusal == "issuer-unavailable"
    assert receiver.deliveries == []
