"""Moving, pruning and exporting what is stored, and rotating its keys."""

import json
from datetime import UTC, datetime

import jwt
import pytest
from sqlalchemy import delete, update

from pratique.evidence.retention import prune
from pratique.evidence.verify import verify
from pratique.store.statements import timestamp
from pratique.store.tables import records
from tests.harness.browser import Browser
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow


async def verified(proxy):
    services = await proxy.services()
    await services.ledger.announce({})
    return await verify(services.store, services.keyring)


async def prune_before(proxy, moment):
    services = await proxy.services()
    await services.ledger.announce({})
    await prune(services.store, services.ledger, services.keyring, timestamp(moment))


async def test_everything_moves_from_sqlite_to_postgresql_and_back(
    proxy, calendar, postgresql, tmp_path
):
    await proxy.approve("calendar")
    await proxy.revoke("calendar", "count")
    await proxy.grant(
        (await proxy.call("calendar", "delete_event", title="é")).refusal_details["approval_id"]
    )
    await proxy.policy('confirm contains "it is new" if input.target.name == "create_event"')
    held = await proxy.call("calendar", "create_event", title="first")
    await proxy.grant(held.refusal_details["approval_id"], "always")
    before = await proxy.records()

    for name, store in (("up", {"url": postgresql.new_database()}), ("down", None)):
        (await proxy.cli("store", "export", tmp_path / name)).succeeded()
        await proxy.stop()
        for file in (proxy.root / ".pratique").glob("store.db*"):
            file.unlink()
        await proxy.configure(store=store)
        (tmp_path / "cut").write_bytes((tmp_path / name).read_bytes()[:-5])
        assert "cut short" in (await proxy.cli("store", "restore", tmp_path / "cut")).stderr
        (await proxy.cli("store", "restore", tmp_path / name)).succeeded()
        assert (
            "has records already" in (await proxy.cli("store", "restore", tmp_path / name)).stderr
        )

        assert (await proxy.records())[: len(before)] == before
        assert (await proxy.call("calendar", "count")).refusal == "revoked"
        assert (await proxy.call("calendar", "delete_event", title="é")).refusal == (
            None if store else "approval-pending"
        )
        assert not (await proxy.call("calendar", "create_event", title=name)).refusal
        assert (await verified(proxy)).faults == []
    assert (await proxy.cli("store", "export", tmp_path / "up")).status == 1 and (
        tmp_path / "up"
    ).exists()


async def test_old_records_go_and_the_rest_still_verifies_and_still_shows_damage(
    either_store, proxy, calendar
):
    await proxy.approve("calendar")
    await proxy.call("calendar", "echo")
    await proxy.restart()
    await proxy.call("calendar", "echo")
    cut = datetime.now(UTC)
    for _ in range(2):
        await proxy.call("calendar", "count")

    await prune_before(proxy, cut)
    await proxy.restart()

    assert [each.get("act") or each["target"]["name"] for each in await proxy.records()] == [
        "count",
        "count",
        "prune",
    ]
    report = await verified(proxy)
    assert report.faults == [] and len(report.checkpoint.chains) == 2, (
        "a chain with nothing left is forgotten"
    )
    first = delete(records).where(
        records.c.operation_id == (await proxy.records())[0]["operation_id"]
    )
    await (await proxy.services()).store.write(lambda connection: connection.execute(first).close())
    assert [fault.type for fault in (await verified(proxy)).faults] == ["removed"]


async def test_a_record_that_is_made_to_look_old_is_not_removed(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.call("calendar", "echo")
    aged = update(records).values(time="2001-01-01T00:00:00.000000Z")
    await (await proxy.services()).store.write(lambda connection: connection.execute(aged).close())

    await prune_before(proxy, datetime(2002, 1, 1, tzinfo=UTC))

    kept = await proxy.records(loads=True)
    assert len(kept) > 2 and kept[-1]["target"]["name"] == "echo"
    assert [fault.type for fault in (await verified(proxy)).faults] == ["edited"] * len(kept)


async def test_each_export_for_a_siem_gives_only_what_is_new(proxy, calendar, tmp_path):
    await proxy.approve("calendar")
    lines = []
    for calls in (2, 0, 1):
        for _ in range(calls):
            await proxy.call("calendar", "echo")
        lines.append(
            (await proxy.cli("log", "export", "--cursor", tmp_path / "cursor"))
            .succeeded()
            .stdout.splitlines()
        )

    every = await proxy.records(loads=True)
    assert list(map(len, lines)) == [len(every) - 1, 0, 1]
    assert [json.loads(line)["digest"] for each in lines for line in each] == [
        r["digest"] for r in every
    ]
    assert (await proxy.cli("log", "export", "--cursor", proxy.root / "pratique.yaml")).status == 2


async def test_keys_rotate_under_a_running_server(proxy, calendar):
    await proxy.change("calendar", credential={"type": "mint"})
    await proxy.approve("calendar")
    await proxy.call("calendar", "echo", text="before")
    old, keyring = (
        jwt.get_unverified_header(calendar.calls[0].token)["kid"],
        (await proxy.services()).keyring,
    )

    async def published():
        return [
            key["kid"]
            for key in json.loads(
                (await Browser().open(f"{proxy.server.url}/.well-known/jwks.json"))[1]
            )["keys"]
        ]

    (await proxy.cli("keys", "rotate")).succeeded()
    await eventually(lambda: keyring.token_key_id != old)
    assert await published() == [old, keyring.token_key_id]
    (await proxy.cli("keys", "retire")).succeeded()
    await eventually(lambda: old not in keyring.token_keys)

    assert (
        await published() == [keyring.token_key_id]
        and (await proxy.cli("log", "verify")).status == 0
    )
    operation = (await proxy.recorded(kind="receipt"))["operation_id"]
    assert (await proxy.cli("log", "show", operation, "--json")).json["arguments"] == {
        "text": "before"
    }
    assert (proxy.root / ".pratique/keys.json").stat().st_mode & 0o777 == 0o600


async def test_new_keys_wait_for_a_replica_with_its_own_copy(on_postgresql, proxy, calendar, fleet):
    await proxy.approve("calendar")
    await fleet.sign_releases()
    await fleet.publish()
    keyring = (await fleet.replica()).runtime.services.keyring
    old = keyring.token_key_id

    assert (await proxy.cli("keys", "rotate")).status == 1 and (
        await proxy.cli("keys", "retire")
    ).status == 1
    assert (await verify((await proxy.services()).store, keyring)).faults == []
    keyring.path.write_bytes((proxy.root / ".pratique/keys.json").read_bytes())
    (await proxy.cli("keys", "rotate")).succeeded()

    assert keyring.token_key_id == old and len(keyring.token_keys) == 2
