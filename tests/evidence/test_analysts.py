"""An analyst can tell which host made a call, and follow what one person did."""

import hashlib
import json

import pytest

from tests.harness.host import INFO
from tests.harness.waiting import eventually


async def test_a_record_names_the_host_and_the_digest_of_the_idempotency_key(proxy, calendar, era):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", era)
    call = {"name": "create_event", "arguments": {"title": "x"}}
    await host.request("tools/call", call, meta={"pratique/idempotency-key": "order-17"})

    receipt = await proxy.recorded(kind="receipt")
    assert receipt["host"] == {"name": INFO["name"], "version": INFO["version"]}
    assert receipt["idempotency_key_digest"] == f"sha256:{hashlib.sha256(b'order-17').hexdigest()}"
    assert "order-17" not in str(receipt) and "cancellation_acknowledged" not in receipt


async def test_a_call_that_its_host_gave_up_was_not_acknowledged(proxy, calendar):
    await proxy.approve("calendar")
    host = await proxy.host("calendar")
    waiting = host.start(host.call("wait"))
    await eventually(lambda: calendar.blocked)
    waiting.cancel()

    assert (await proxy.recorded(kind="receipt"))["cancellation_acknowledged"] is False


@pytest.mark.slow
async def test_log_selects_by_time_and_by_client(either_store, proxy, calendar, provider):
    await proxy.approve("calendar")
    await proxy.trust(provider)
    for client in ("desk", "Desk", "desk%"):
        token = await proxy.token("calendar", client_id=client, name="Alice Ng")
        await (await proxy.host("calendar", token=token)).call("echo", text="x")
    last = await proxy.recorded(kind="receipt")

    async def clients(*options):
        done = (await proxy.cli("log", "--json", "--kind", "receipt", *options)).succeeded()
        return [json.loads(line)["caller"]["client"] for line in done.stdout.splitlines()]

    assert await clients("--client", "desk") == ["desk"]
    assert await clients("--client", INFO["name"], "--until", last["time"]) == ["desk", "Desk"]
    by_name = await proxy.cli("log", "--caller", "alice ng", "--timeline")
    assert by_name.stdout.startswith("Alice Ng (alice) on ")
    assert (await proxy.cli("log", "--until", "1h", "--follow")).status == 2


@pytest.mark.slow
async def test_a_timeline_has_each_call_once_with_its_arguments_and_approver(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.call("calendar", "create_event", title="\x1b[2J\u202e" + "long " * 100)
    await proxy.call("calendar", "delete_event", title="lunch")
    await proxy.grant(await proxy.pending())
    await proxy.call("calendar", "delete_event", title="lunch")

    shown = (await proxy.cli("log", "--caller", "local", "--timeline")).succeeded().stdout

    day, created, cut, held, _, why, deleted, arguments, approver = shown.splitlines()
    assert day.endswith("in UTC")
    assert f"ok          calendar create_event  through {INFO['name']}" in created
    assert cut.endswith("…") and "\x1b" not in shown and "\u202e" not in shown
    assert "refused" in held and why.strip().startswith("approval-pending: ")
    assert "ok          calendar delete_event" in deleted
    assert (arguments.strip(), approver.strip()) == ('{"title":"lunch"}', "approved by maintainer")
    assert (await proxy.cli("log", "--timeline")).status == 2
