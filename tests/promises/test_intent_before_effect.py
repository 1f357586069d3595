"""Promise 6: an effect is on record before it is sent, is sent once, and may end as unknown."""

import signal

import pytest

from fixtures.upstream import STATELESS, Raw
from pratique.core.digests import value_digest
from tests.harness.host import ASKABLE
from tests.harness.waiting import eventually

UPSTREAMS = [
    ("http", STATELESS),
    ("http", "2025-11-25"),
    ("stdio", "2025-11-25"),
    ("sse", "2024-11-05"),
]


async def approve_payments(proxy, name, upstream):
    @upstream.tool("pay", effect="write")
    async def pay(call):
        upstream.effects.append("pay")
        await upstream.block(call)
        return "Paid"

    await proxy.approve(name)
    await proxy.approve(name, "pay", effect="write")  # As irreversible, it would be held.


async def test_the_intent_is_stored_when_the_upstream_gets_the_call(proxy, calendar):
    await approve_payments(proxy, "calendar", calendar)
    host = await proxy.host("calendar", headers={"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})
    paying = host.start(host.call("pay", amount=5))
    await eventually(lambda: calendar.blocked)

    [intent] = await proxy.records(target="pay")
    calendar.release()
    result = (await paying).result
    receipt = await proxy.recorded(kind="receipt")

    assert (intent["kind"], intent["arguments_digest"]) == ("intent", value_digest({"amount": 5}))
    assert receipt["operation_id"] == intent["operation_id"]
    assert (receipt["outcome"], receipt["result_digest"]) == ("ok", value_digest(result))
    assert (receipt["trace_id"], receipt["revision"]) == ("ab" * 16, STATELESS)
    assert receipt["release"] == proxy.server.runtime.gates().release.digest
    assert receipt["target"]["digest"] in (proxy.root / "registry/calendar.json").read_text()
    assert receipt["decision"] == {"allow": True}
    assert receipt["timings"]["total_ms"] > 0


@pytest.mark.parametrize("labelled", ["tool", "upstream"])
async def test_a_read_that_reaches_the_outside_has_an_intent(proxy, calendar, labelled):
    await proxy.approve("calendar")
    if labelled == "tool":
        await proxy.approve("calendar", "wait", labels=["external"])
    else:
        await proxy.change("calendar", labels=["external"])
    host = await proxy.host("calendar")

    host.start(host.call("wait"))
    await eventually(lambda: calendar.blocked)

    [intent] = await proxy.records(target="wait")
    assert (intent["kind"], intent["target"]["effect"]) == ("intent", "read")


@pytest.mark.parametrize(("transport", "revision"), UPSTREAMS)
async def test_a_crash_in_mid_call_is_unknown_and_the_call_is_not_sent_again(
    proxy, start_upstream, transport, revision
):
    bank = await proxy.add("bank", await start_upstream(transport, [revision]))
    await approve_payments(proxy, "bank", bank)
    host = await proxy.host("bank")
    paying = host.start(host.call("pay"))
    await eventually(lambda: bank.blocked)

    bank.crash()

    refusal = (await paying).refusal_details
    assert (refusal["type"], refusal["may_have_been_sent"], refusal["retry"]) == (
        "outcome-unknown",
        True,
        False,
    )
    assert (await proxy.recorded(kind="receipt"))["outcome"] == "unknown"
    assert not (await host.call("echo")).refusal
    assert bank.effects == ["pay"]


async def test_a_gateway_error_after_a_write_is_unknown_but_after_a_read_only_an_outage(
    proxy, calendar
):
    async def bad_gateway(call):
        return Raw(b"<html>", 502, {"content-type": "text/html"})

    calendar.tool("pay", effect="write")(bad_gateway)
    calendar.tool("look")(bad_gateway)
    await proxy.approve("calendar")
    await proxy.approve("calendar", "pay", effect="write")

    assert (await proxy.call("calendar", "pay")).refusal == "outcome-unknown"
    assert (await proxy.call("calendar", "look")).refusal == "upstream-unavailable"


async def test_a_call_that_could_not_connect_is_known_not_to_have_been_sent(proxy, calendar):
    await proxy.approve("calendar")
    await calendar.stop()

    refusal = (await proxy.call("calendar", "create_event", title="x")).refusal_details

    assert (refusal["type"], refusal["may_have_been_sent"], refusal["retry"]) == (
        "upstream-unavailable",
        False,
        True,
    )


async def test_a_cancelled_write_is_unknown(proxy, calendar, era):
    await approve_payments(proxy, "calendar", calendar)
    host = await proxy.host("calendar", era)
    paying = host.start(host.call("pay"))
    await eventually(lambda: calendar.blocked)

    paying.cancel()

    assert (await proxy.recorded(kind="receipt"))["outcome"] == "unknown"


async def test_a_call_of_several_rounds_has_one_intent_and_one_receipt(proxy, calendar):
    await proxy.approve("calendar", effect="write")

    await (await proxy.host("calendar", capabilities=ASKABLE)).call("elicit")

    assert len(calendar.calls) == 2
    assert [record["kind"] for record in await proxy.records(target="elicit")] == [
        "intent",
        "receipt",
    ]


async def test_a_killed_proxy_has_left_its_intent(proxy, calendar):
    await approve_payments(proxy, "calendar", calendar)
    served = await proxy.serve()
    host = await proxy.host("calendar")
    host.start(host.call("pay"))
    await eventually(lambda: calendar.blocked)

    await served.stop(signal.SIGKILL)

    assert [record["kind"] for record in await proxy.records(target="pay")] == ["intent"]
    (await proxy.cli("log", "verify")).succeeded()
