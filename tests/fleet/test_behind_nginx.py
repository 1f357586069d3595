"""Three processes behind nginx on one PostgreSQL, under load from both eras."""

import asyncio
import itertools
import json
import signal
from collections import Counter

import aiohttp
import pytest

from pratique.core.digests import value_digest
from tests.harness.nginx import nginx
from tests.harness.postgresql import Postgresql
from tests.harness.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

ERAS = ("2026-07-28", "2025-11-25")
CALLERS = 8


@pytest.fixture
def own_postgresql():
    with Postgresql() as server:
        yield server


class Load:
    """Each caller writes numbered titles in turn, and retries a failed call with the same key."""

    def __init__(self, open_host):
        self.failures, self.done, self.is_over = [], Counter(), False
        self._open_host = open_host
        self._tasks = [asyncio.create_task(self._call(number)) for number in range(CALLERS)]

    async def _call(self, number):
        host, titles = None, (f"{number}-{n}" for n in range(100_000))
        title = next(titles)
        while not self.is_over:
            try:
                host = host or await self._open_host(ERAS[number % 2], f"caller-{number}")
                params = {"name": "create_event", "arguments": {"title": title}}
                reply = await host.request(
                    "tools/call", params, meta={"pratique/idempotency-key": title}
                )
                failure = (
                    None
                    if reply.status == 200 and reply.text == f"Created {title}"
                    else reply.refusal or reply.status
                )
            except (aiohttp.ClientError, AssertionError, ValueError) as error:
                failure = repr(error)
            if failure:
                self.failures.append(failure)
                host = None if failure != "store-unavailable" else host
            if failure in (None, "outcome-unknown", "duplicate"):
                title = next(titles)
            self.done[number] += not failure
            await asyncio.sleep(0.2 if failure else 0.05)

    async def goes_on(self, calls=10):
        before = self.done.copy()
        await eventually(
            lambda: all(self.done[n] >= before[n] + calls for n in range(CALLERS)), patience=90
        )

    async def stop(self):
        self.is_over = True
        await asyncio.gather(*self._tasks)


async def test_a_fleet_changes_release_and_survives_faults(
    own_postgresql, proxy, calendar, provider, fleet, host_at
):
    await proxy.configure(store={"url": own_postgresql.new_database()})
    await proxy.change("calendar", shared=True)
    await proxy.approve("calendar")
    await proxy.trust(provider, audiences=["gate"])
    await fleet.sign_releases()
    releases = [await fleet.publish()]
    replicas = [await fleet.process() for _ in range(3)]
    balancer = await fleet.enter_async_context(nginx(*(each.url for each in replicas)))

    def open_host(era, subject, at=balancer):
        return host_at(at, era, token=provider.token(subject, "gate"))

    async def records(*filters):
        return [
            json.loads(line)
            for line in (await proxy.cli("log", "--json", *filters)).stdout.splitlines()
        ]

    load = Load(open_host)
    fleet.push_async_callback(load.stop)
    await load.goes_on()
    for number, step in enumerate(
        (["publish"], ["canary", "--percent", "50", "--max-latency", "1000"])
    ):
        await proxy.policy(f"edition := {number}")
        releases.append(await fleet.create())
        (await fleet.release(*step, releases[-1])).succeeded()
        await load.goes_on()
    for _ in range(2):
        (await fleet.release("rollback")).succeeded()
        await load.goes_on()

    assert load.failures == []
    intents, receipts = await records("--kind", "intent"), await records("--kind", "receipt")
    began_on = {each["operation_id"]: each["release"] for each in intents}
    assert all(
        began_on.get(each["operation_id"], each["release"]) == each["release"] for each in receipts
    )
    assert len({each["writer"] for each in intents}) == 3
    journeys = {
        tuple(
            releases.index(key)
            for key, _ in itertools.groupby(
                e["release"] for e in intents if e["caller"]["subject"] == who
            )
        )
        for who in (f"caller-{number}" for number in range(CALLERS))
    }
    assert journeys <= {(0, 1, 0), (0, 1, 2, 1, 0)}, "a caller went back and forth between releases"

    hosts = [await open_host(ERAS[0], "alice", replica) for replica in replicas]
    approval = (await hosts[0].call("delete_event", title="once")).refusal_details["approval_id"]
    (await proxy.cli("approvals", "grant", approval, "--yes")).succeeded()
    replies = await asyncio.gather(
        *(host.call("delete_event", title="once") for host in hosts[1:] * 10)
    )
    assert [reply.text for reply in replies].count("Deleted once") == 1

    await replicas[0].stop(signal.SIGKILL)
    await load.goes_on()
    await asyncio.to_thread(own_postgresql.stop)
    await eventually(lambda: "store-unavailable" in load.failures)
    await asyncio.to_thread(own_postgresql.start)
    await load.goes_on()
    await load.stop()
    for replica in replicas[1:]:
        assert await replica.stop() == 0

    effects = Counter(value_digest(arguments) for _, arguments in calendar.effects)
    assert max(effects.values()) == 1 and len(effects) > 500
    assert effects.keys() <= {
        each["arguments_digest"] for each in await records("--kind", "intent")
    }
    (await proxy.cli("log", "verify")).succeeded()
