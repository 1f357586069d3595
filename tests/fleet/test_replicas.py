"""Several servers on one PostgreSQL."""

import asyncio
import json
import signal

import aiohttp
import pytest

from pratique.core.refusals import Refusal
from pratique.keys.keyring import Keyring
from pratique.net.http import HttpClient
from pratique.store.tables import places
from tests.harness.browser import Browser
from tests.harness.events import open_stream
from tests.harness.host import ASKABLE
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

SESSION = "2025-11-25"


def move(host, server):
    host.wire.url = f"{server.url}/mcp/calendar"


@pytest.fixture
async def pair(on_postgresql, proxy, calendar, fleet):
    await proxy.approve("calendar")
    return proxy.server, await fleet.replica()


async def test_a_session_and_a_parked_call_are_reached_through_any_replica(
    proxy, calendar, pair, host_at, era
):
    def answer(method, params):
        move(host, pair[0] if era == SESSION else pair[1])
        return {"action": "accept", "content": {"name": "Ada"}}

    host = await host_at(pair[0], era, capabilities=ASKABLE, answer=answer)
    move(host, pair[1] if era == SESSION else pair[0])

    assert json.loads((await host.call("elicit")).text)["content"] == {"name": "Ada"}
    assert (await proxy.recorded(target="elicit"))["writer"] == pair[0].runtime.seals.process


async def test_the_channel_hides_the_request_and_takes_it_once(
    proxy, calendar, pair, host_at, monkeypatch
):
    host, sent, really_open = await host_at(pair[0], SESSION), [], HttpClient.open

    async def overhear(self, method, url, headers, body=None):
        sent.extend([(url, headers, body)] * url.endswith("/peer"))
        return await really_open(self, method, url, headers, body)

    monkeypatch.setattr(HttpClient, "open", overhear)
    move(host, pair[1])
    assert (await host.call("create_event", title="Private")).text == "Created Private"

    [(url, ticket, body)] = sent
    for place, headers in ((url, ticket), (f"{pair[1].url}/peer", ticket), (url, {})):
        async with aiohttp.request("POST", place, data=body, headers=headers) as answer:
            assert answer.status == 404
    assert b"Private" not in body and len(calendar.effects) == 1

    await proxy.stop()
    assert (await host.call("echo")).status == 404


@pytest.mark.parametrize(("stated", "shared"), [(None, 0), (1024, 1)])
async def test_only_a_stated_concurrency_is_shared_even_if_it_is_the_default(
    proxy, calendar, pair, host_at, stated, shared
):
    await proxy.configure(limits={"caller": {"concurrency": stated}})
    host = await host_at(pair[0])

    running = host.start(host.call("wait"))
    await eventually(lambda: calendar.blocked)
    taken = await pair[1].runtime.services.store.read(
        lambda connection: connection.execute(places.select()).all()
    )
    calendar.release()
    await running

    assert len(taken) == shared


async def test_rates_and_places_are_shared(proxy, calendar, pair, host_at):
    await proxy.change("calendar", limits={"concurrency": 1, "queue": 0})
    await proxy.configure(limits={"caller": {"rate": "6/h"}})
    await pair[1].runtime.reload()
    hosts = [await host_at(server) for server in pair]

    running = hosts[0].start(hosts[0].call("wait"))
    await eventually(lambda: calendar.blocked)
    assert "too many calls running" in (await hosts[1].call("echo")).text
    calendar.release()
    await running
    await proxy.change("calendar", limits=None)
    await pair[1].runtime.reload()

    assert [(await hosts[n % 2].call("echo")).refusal for n in range(6)] == [None] * 4 + [
        "rate-limited"
    ] * 2


async def test_a_replica_with_other_keys_does_not_start(proxy, pair, fleet, monkeypatch, tmp_path):
    monkeypatch.setenv("PRATIQUE_KEYS", str(tmp_path / "other-keys.json"))
    with pytest.raises(Refusal, match="is missing"):
        await fleet.replica()
    Keyring.open(tmp_path)
    with pytest.raises(Refusal, match="belongs with other keys"):
        await fleet.replica()


async def test_sigterm_fails_readiness_first_and_lets_a_running_call_end(
    proxy, calendar, fleet, host_at
):
    await proxy.approve("calendar")
    served = await fleet.process("--linger", "2", "--grace", "30", "--json-logs")
    host = await host_at(served)
    running = host.start(host.call("wait"))
    await eventually(lambda: calendar.blocked)

    async def is_unready():
        return (await Browser().open(f"{served.url}/readyz"))[0] == 503

    served.process.send_signal(signal.SIGTERM)
    await eventually(is_unready)
    assert (await host.call("echo")).refusal is None
    await asyncio.sleep(3)
    calendar.release()

    assert (await running).text == "Released" and await served.stop() == 0
    assert [json.loads(line)["level"] for line in served.output.splitlines()][:1] == ["info"]


async def test_a_stream_is_resumed_through_another_replica(proxy, calendar, pair, host_at):
    host = await host_at(pair[0], SESSION)
    call = host.message("tools/call", {"name": "wait"}, meta={"progressToken": 1})
    async with open_stream(host, call) as stream:
        last = await stream.message()

    move(host, pair[1])
    async with open_stream(host, after=last["id"]) as stream:
        await eventually(lambda: calendar.blocked)
        calendar.release()

        assert "Released" in (await stream.message())["data"]
