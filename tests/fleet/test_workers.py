"""Several workers on one port and one SQLite file behave as one server."""

import asyncio

import psutil
import pytest

from pratique.manage.diagnose.servers import live_servers
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

KEY = "pratique/idempotency-key"


async def second_worker(proxy):
    async def serving():
        children = {each.pid for each in psutil.Process(proxy.served.process.pid).children()}
        return children & {each.pid for each in await live_servers(await proxy.services())}

    [pid] = await eventually(serving, "the second worker", patience=60)
    return psutil.Process(pid)


async def one_host_at_each_worker(proxy):
    """A connection stays with the worker that accepted it, whom the evidence names."""
    hosts = {}

    async def has_both():
        host = await proxy.host("calendar")
        assert (await host.call("echo", text="x")).text == "x"
        hosts[(await proxy.records(target="echo"))[-1]["writer"]] = host
        return len(hosts) == 2

    await eventually(has_both, "a connection to each worker", patience=60)
    return hosts.values()


@pytest.fixture(autouse=True)
async def two_workers(proxy, calendar):
    await proxy.configure(containment="off")
    await proxy.approve("calendar")
    await proxy.serve("--workers", "2")
    await second_worker(proxy)


async def test_one_grant_and_one_key_each_give_one_effect(proxy, calendar):
    hosts = [*await one_host_at_each_worker(proxy)] * 5
    held = await hosts[0].call("delete_event", title="Lunch")
    await proxy.grant(held.refusal_details["approval_id"])
    create = {"name": "create_event", "arguments": {"title": "Tea"}}

    await asyncio.gather(
        *(host.call("delete_event", title="Lunch") for host in hosts),
        *(host.request("tools/call", create, meta={KEY: "k"}) for host in hosts),
    )

    assert sorted(name for name, _ in calendar.effects) == ["create_event", "delete_event"]


async def test_a_rate_is_shared(proxy):
    await proxy.add(
        "other", url=proxy.settings["upstreams"]["calendar"]["url"], limits={"rate": "6/h"}
    )
    (await proxy.cli("approve", "other", "--yes")).succeeded()
    hosts = [*await one_host_at_each_worker(proxy)]
    for host in hosts:
        host.wire.url = await proxy.url("other")

    refusals = [(await host.call("echo")).refusal for host in hosts * 6]

    assert refusals == [None] * 6 + ["rate-limited"] * 6


async def test_a_session_is_served_through_either_worker(proxy):
    session = await proxy.host("calendar", "2025-11-25")
    own = session.wire

    for host in await one_host_at_each_worker(proxy):
        session.wire = host.wire
        assert (await session.call("echo", text="y")).text == "y"
    session.wire = own


async def test_a_worker_is_replaced_and_ends_with_the_first_process(proxy):
    killed = await second_worker(proxy)
    killed.kill()
    await eventually(lambda: not killed.is_running())
    replacement = await second_worker(proxy)
    assert len(await one_host_at_each_worker(proxy)) == 2

    proxy.served.process.kill()

    await eventually(lambda: not replacement.is_running() or replacement.status() == "zombie")
