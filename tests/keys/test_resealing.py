"""After a rotation, nothing that is stored needs the older sealing key."""

import json

import pytest
from sqlalchemy import LargeBinary

from pratique.store import tables
from pratique.store.resealing import sealed_columns
from tests.harness.sql import sql


def test_every_encrypted_column_is_sealed_again():
    binary = {
        c
        for table in tables.metadata.sorted_tables
        for c in table.c
        if isinstance(c.type, LargeBinary)
    }

    assert binary - set(sealed_columns({})) == {tables.bundles.c.bundle}


@pytest.mark.slow
async def test_what_was_stored_works_once_the_older_key_is_gone(either_store, proxy, calendar):
    await proxy.configure(auth={"tokens": True})
    await proxy.approve("calendar")
    await proxy.revoke("calendar", "count")
    tokens = [
        (await proxy.cli("token", "issue", name)).stdout.strip() for name in ("alice", "edited")
    ]
    sql(proxy, "UPDATE tokens SET claims = replace(claims, 'edited', 'root')")
    host = await proxy.host("calendar", token=tokens[0])
    keyed = {"name": "echo", "arguments": {"text": "once"}}
    await host.request("tools/call", keyed, meta={"pratique/idempotency-key": "k"})
    await proxy.grant((await host.call("delete_event", title="x")).refusal_details["approval_id"])
    for number in range(120):
        await host.call("echo", text=str(number))
    keys = proxy.root / ".pratique/keys.json"
    [old] = json.loads(keys.read_text())["seal"]

    (await proxy.cli("keys", "rotate")).succeeded()
    assert old.encode() not in {
        bytes(sealed)[:8] for (sealed,) in sql(proxy, "SELECT sealed FROM payloads")
    }
    (await proxy.cli("keys", "retire", "--sealing")).succeeded()
    await proxy.restart()

    assert old not in keys.read_text()
    assert (
        await host.request("tools/call", keyed, meta={"pratique/idempotency-key": "k"})
    ).text == "once"
    assert (await host.call("count")).refusal == "revoked" and len(calendar.calls) == 121
    assert (await host.call("delete_event", title="x")).refusal is None
    assert [
        each["sub"] for each in (await proxy.cli("token", "list", "--json")).json["tokens"]
    ] == ["alice"]
    (await proxy.cli("log", "verify")).succeeded()
