"""However a call is repeated, it has one effect."""

import asyncio
import signal
import time

import pytest
from sqlalchemy import update

from pratique.runtime.runtime import tidy
from pratique.store.tables import writers
from pratique.workspace.settings import RetentionSettings
from tests.harness.sql import bytes_on_disk
from tests.harness.waiting import eventually

KEY = "pratique/idempotency-key"


@pytest.fixture
async def bank(proxy, calendar):
    @calendar.tool("pay", effect="irreversible")
    async def pay(call):
        calendar.effects.append(call.arguments)
        if call.arguments.get("slow"):
            await calendar.block(call)
        return f"Payment {len(calendar.effects)}"

    await proxy.policy("allow := true", file="main.rego")
    await proxy.approve("calendar")
    return calendar


def pay(host, key=None, **arguments):
    return host.request(
        "tools/call", {"name": "pay", "arguments": arguments}, meta=key and {KEY: key}
    )


async def test_the_same_key_returns_the_stored_result_also_after_a_restart(
    either_store, proxy, bank
):
    first = await pay(await proxy.host("calendar"), "k1", amount=5)
    await proxy.restart()
    stateless = await proxy.host("calendar")
    session = await proxy.host(None, "2025-11-25", headers={"idempotency-key": "k1"})

    assert (await pay(stateless, "k1", amount=5)).result == first.result
    assert (await session.call("calendar_pay", amount=5)).result == {
        "content": first.result["content"]
    }
    assert (await pay(stateless, "k1", amount=6)).refusal == "idempotency-conflict"
    [call] = bank.calls
    assert call.meta[KEY] == call.headers["idempotency-key"] == "k1"
    assert (await pay(stateless, "k2", amount=5)).text == "Payment 2"


@pytest.mark.slow
async def test_fifty_racing_uses_of_one_key_cause_one_effect(either_store, proxy, bank):
    hosts = [await proxy.host("calendar")]
    await proxy.serve()
    hosts.append(await proxy.host("calendar"))
    await asyncio.gather(*(host.call("echo") for host in hosts))
    (await proxy.cli("history", "clear")).succeeded()  # Or containment would hold each payment.

    replies = await asyncio.gather(*(pay(hosts[number % 2], "k1") for number in range(50)))

    assert {reply.text for reply in replies} == {"Payment 1"}
    assert len(bank.effects) == 1


async def test_a_key_is_bound_to_its_caller_here_and_upstream(proxy, provider, bank):
    await proxy.trust(provider)
    alice, bob = [
        await proxy.host("calendar", token=await proxy.token("calendar", name))
        for name in ("alice", "bob")
    ]

    assert [(await pay(host, "k1")).text for host in (alice, bob)] == ["Payment 1", "Payment 2"]
    assert len({call.meta[KEY] for call in bank.calls}) == 2


async def test_a_stored_result_still_needs_the_policy(proxy, bank):
    host = await proxy.host("calendar")
    await pay(host, "k1")
    await proxy.policy('deny contains "no" if input.target.name == "pay"')

    assert (await pay(host, "k1")).refusal == "denied"


async def test_a_key_expires_and_a_malformed_one_is_refused(proxy, bank):
    await proxy.configure(idempotency={"keys": "0s"})
    host = await proxy.host("calendar")

    assert [(await pay(host, "k1")).text for _ in range(2)] == ["Payment 1", "Payment 2"]
    for key in ("a\r\nb", "é", "x" * 201, 7):
        assert (await pay(host, key)).refusal == "invalid-arguments"


async def test_a_call_that_was_never_sent_uses_up_no_key(proxy, bank):
    await proxy.change("calendar", url=bank.url, retries=0)
    host = await proxy.host("calendar")
    await host.list()
    bank.token = "another"
    assert (await pay(host, "k1")).refusal == "credential-refused"
    bank.token = None

    assert (await pay(host, "k1")).text == "Payment 1"


@pytest.mark.parametrize("key", ["k1", None])
@pytest.mark.slow
async def test_sigkill_between_commit_and_receipt_causes_no_second_effect(
    either_store, proxy, bank, key
):
    served = await proxy.serve()
    host = await proxy.host("calendar")
    host.start(pay(host, key, slow=True))
    await eventually(lambda: bank.blocked)
    await served.stop(signal.SIGKILL)
    [intent] = await proxy.records(kind="intent")
    services = await proxy.services()
    lapsed = update(writers).where(writers.c.id == intent["writer"]).values(expires_at=time.time())
    await services.store.write(lambda connection: connection.execute(lapsed).close())
    await proxy.restart()
    host = await proxy.host("calendar")

    assert (await pay(host, key, slow=True)).refusal == "outcome-unknown"
    assert len(bank.effects) == 1
    status = await proxy.cli("status")
    assert (status.status, intent["operation_id"] in status.stdout) == (1, True)

    (await proxy.cli("log", "resolve", intent["operation_id"], "--did-not-happen")).succeeded()
    host.start(pay(host, key, slow=True))
    await eventually(lambda: len(bank.effects) == 2)
    (await proxy.cli("status")).succeeded()
    (await proxy.cli("log", "verify")).succeeded()


async def test_what_a_person_found_to_have_happened_is_not_sent_again(proxy, bank):
    await proxy.change("calendar", deadline="0.5s")
    host = await proxy.host("calendar")
    lost = (await pay(host, "k1", slow=True)).refusal_details
    assert lost["type"] == (await pay(host, "k1", slow=True)).refusal == "outcome-unknown"

    (await proxy.cli("log", "resolve", lost["operation_id"], "--happened")).succeeded()

    assert (await pay(host, "k1", slow=True)).refusal == "duplicate"
    assert (await proxy.cli("log", "resolve", lost["operation_id"], "--did-not-happen")).status == 2
    assert len(bank.effects) == 1


async def test_without_a_key_a_twin_is_refused_only_while_the_first_runs(proxy, bank):
    host = await proxy.host("calendar")
    first = host.start(pay(host, slow=True))
    await eventually(lambda: bank.blocked)

    assert (await pay(host, slow=True)).refusal == "duplicate"
    assert not (await pay(host)).refusal
    bank.release()
    await first
    host.start(pay(host, slow=True))
    await eventually(lambda: len(bank.effects) == 3)


async def test_without_a_key_a_twin_is_refused_after_an_undelivered_result(proxy, bank):
    host = await proxy.host("calendar", "2025-11-25")
    sending = host.start(
        host.send(host.message("tools/call", {"name": "pay", "arguments": {"slow": True}}))
    )
    await eventually(lambda: bank.blocked)
    sending.cancel()
    await asyncio.sleep(0.3)
    bank.release()
    await proxy.recorded(kind="receipt")

    refusal = (await pay(host, slow=True)).refusal_details

    assert refusal["type"] == "duplicate"
    assert 590 < refusal["retry_after"] <= 600


async def test_payloads_are_encrypted_and_erasing_them_leaves_the_chain_valid(proxy, bank):
    host = await proxy.host("calendar")
    for key in ("k1", "k2"):
        await pay(host, key, to="Zanzibar")
    first, second = [record["operation_id"] for record in await proxy.records(kind="receipt")]
    stored = bytes_on_disk(proxy.root / ".pratique")
    assert b"Zanzibar" not in stored
    assert b"Payment" not in stored
    shown = (await proxy.cli("log", "show", first)).succeeded().stdout
    assert "Zanzibar" in shown
    assert "Payment 1" in shown

    (await proxy.cli("log", "erase", first)).succeeded()
    assert (await proxy.cli("log", "show", first, "--json")).json["arguments"] is None
    assert (await pay(host, "k1", to="Zanzibar")).refusal == "duplicate"

    services = await proxy.services()
    await services.store.write(lambda tx: services.payloads.put(tx, second, "probe", {"a": 1}))
    await tidy(services, RetentionSettings(arguments="0s"), {})
    assert await services.payloads.get(second, "probe"), "its call may still be running"
    assert await services.payloads.get(second, "input") is None
    assert await services.payloads.get(second, "result")
    (await proxy.cli("log", "verify")).succeeded()


async def test_a_payload_that_differs_from_the_chain_is_reported(proxy, bank):
    await pay(await proxy.host("calendar"), to="Ada")
    operation = (await proxy.recorded(kind="receipt"))["operation_id"]
    services = await proxy.services()
    await services.payloads.erase(operation)
    await services.store.write(
        lambda c: services.payloads.put(c, operation, "input", {"arguments": {"to": "Eve"}})
    )

    done = await proxy.cli("log", "show", operation)

    assert (done.status, "DO NOT MATCH" in done.stdout) == (1, True)
