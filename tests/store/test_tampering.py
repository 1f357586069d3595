"""Somebody who can write the store but has no keys gains no authority and undoes no revocation."""

import asyncio
import json
from datetime import UTC, datetime

import aiohttp
import pytest

from pratique.console import passes
from pratique.core.cache import FRESH_FOR
from pratique.core.digests import bytes_digest
from pratique.core.refusals import Refusal
from pratique.evidence.retention import prune
from pratique.store.statements import timestamp
from tests.harness.sql import saved, sql

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("either_store")]


async def status_with(url, token):
    async with aiohttp.request("GET", url, headers={"authorization": f"Bearer {token}"}) as answer:
        return answer.status


async def faults(proxy):
    return [fault["type"] for fault in (await proxy.cli("log", "verify", "--json")).json["faults"]]


async def test_forged_edited_and_returned_tokens_are_refused(proxy, calendar):
    await proxy.configure(auth={"tokens": True})
    made = [
        (await proxy.cli("token", "issue", name, "--json")).json
        for name in ("kept", "edited", "revoked")
    ]
    put_back = saved(proxy, "tokens")
    (await proxy.cli("token", "revoke", "revoked")).succeeded()
    put_back()
    sql(proxy, "UPDATE tokens SET claims = replace(claims, 'edited', 'root')")
    forged = f"prq_{'a' * 12}_{'b' * 48}"
    copy = "INSERT INTO tokens SELECT ?, ?, claims, expires_at, proof FROM tokens WHERE id = ?"
    sql(proxy, copy, "a" * 12, bytes_digest(forged.encode()), made[0]["id"])

    url = await proxy.url("calendar")
    tokens = [*(each["token"] for each in made), forged]
    assert [await status_with(url, token) == 401 for token in tokens] == [False, True, True, True]


async def test_console_sign_ins_cannot_be_raised_or_put_back(proxy):
    services = await proxy.services()
    url = f"{proxy.server.admin_url}/api/v1/approvals"
    token = await passes.issue(services, "token", {"name": "eve", "role": "VIEWER"})
    link = await passes.issue(services, "link", {"name": "eve", "role": "VIEWER"})
    put_back = saved(proxy, "passes")

    sql(proxy, "UPDATE passes SET holder = replace(holder, 'VIEWER', 'MAINTAINER')")
    assert await status_with(url, token) == 401
    put_back()
    assert await status_with(url, token) == 200 and await passes.holder_of(
        services, "link", link, spend=True
    )
    put_back()
    assert await passes.holder_of(services, "link", link, spend=True) is None
    (await proxy.cli("console", "--sign-out-all")).succeeded()
    put_back()
    assert await status_with(url, token) == 401


async def test_console_link_never_leads_to_a_forged_server(proxy):
    await proxy.start()
    [(status,)] = sql(proxy, "SELECT status FROM writers")
    forged = json.dumps(json.loads(status) | {"console": "http://127.0.0.1:1"})
    sql(
        proxy,
        "INSERT INTO writers SELECT 'forged', role, '9999', expires_at, settled, ?, "
        "proof FROM writers",
        forged,
    )

    assert (await proxy.cli("console")).stdout.startswith(f"{proxy.server.admin_url}/")


async def test_a_repeat_is_not_given_another_calls_result(proxy, calendar):
    await proxy.approve("calendar")
    host = await proxy.host("calendar")

    def call(key):
        params = {"name": "echo", "arguments": {"text": key}}
        return host.request("tools/call", params, meta={"pratique/idempotency-key": key})

    assert [(await call(key)).text for key in ("secret", "mine", "mine")] == [
        "secret",
        "mine",
        "mine",
    ]
    sql(
        proxy,
        "UPDATE claims SET operation_id = ?",
        (await proxy.records(kind="intent"))[0]["operation_id"],
    )

    assert (await call("mine")).refusal == "outcome-unknown" and len(calendar.calls) == 2


async def test_revocations_outlast_their_rows_a_restart_and_pruning(proxy, calendar):
    await proxy.approve("calendar")
    registry = (proxy.root / "registry/calendar.json").read_text()
    await proxy.revoke("calendar", "count")
    proxy.write("registry/calendar.json", registry)
    (await proxy.cli("revoke", "--caller", "local")).succeeded()
    services = await proxy.services()
    await services.ledger.act({"act": "newest"})
    await services.ledger.announce({})
    await prune(services.store, services.ledger, services.keyring, timestamp(datetime.now(UTC)))
    assert not [each for each in await proxy.records() if each.get("act", "").startswith("revoke")]

    sql(proxy, "UPDATE revocations SET digest = 'other'")
    sql(proxy, "DELETE FROM barred")
    await asyncio.sleep(FRESH_FOR)

    assert (await proxy.call("calendar", "echo")).refusal == "revoked"
    await proxy.restart()
    assert (await proxy.call("calendar", "echo")).refusal == "revoked"
    assert await faults(proxy) == ["revocation", "revocation"]
    (await proxy.cli("store", "accept")).succeeded()
    (await proxy.cli("revoke", "--caller", "local", "--lift")).succeeded()
    assert [(await proxy.call("calendar", tool)).refusal for tool in ("echo", "count")] == [
        None,
        "revoked",
    ]
    assert await faults(proxy) == []


@pytest.mark.parametrize("how", ["deleted", "edited", "put back"])
async def test_a_damaged_list_of_revocations_closes_the_gate(proxy, calendar, how):
    await proxy.approve("calendar")
    put_back = saved(proxy, "withdrawals")
    (await proxy.cli("revoke", "--caller", "local")).succeeded()
    if how == "put back":
        put_back()
    else:
        sql(
            proxy,
            "DELETE FROM withdrawals"
            if how == "deleted"
            else "UPDATE withdrawals SET entries = '{}'",
        )

    assert (await proxy.call("calendar", "echo")).refusal == "store-unavailable"
    assert await faults(proxy) == ["revocation"]
    await proxy.stop()
    for _ in range(2):
        with pytest.raises(Refusal, match="store accept"):
            await proxy.start()
        sql(proxy, "DELETE FROM checkpoints")
    (await proxy.cli("store", "accept")).succeeded()
    assert (await proxy.call("calendar", "echo")).refusal == "revoked" and calendar.calls == []


async def test_a_running_server_notices_an_older_list_with_its_own_checkpoint(proxy, calendar):
    await proxy.approve("calendar")
    copies = [saved(proxy, table) for table in ("withdrawals", "checkpoints")]
    (await proxy.cli("revoke", "--caller", "local")).succeeded()
    assert (await proxy.call("calendar", "echo")).refusal == "revoked"
    for put_back in copies:
        put_back()
    await asyncio.sleep(FRESH_FOR)

    assert (await proxy.call("calendar", "echo")).refusal == "store-unavailable"
