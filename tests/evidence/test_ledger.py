import asyncio
import subprocess
import sys
from decimal import Decimal

import pytest
from sqlalchemy import text

from pratique.core.refusals import Refusal, RefusalType
from pratique.evidence import ledger as ledger_module
from pratique.evidence.ledger import Ledger
from pratique.evidence.queries import Filter, newest, operation_records, unknown_outcomes
from pratique.evidence.verify import verify
from pratique.store.store import unavailable
from pratique.store.writers import live_writers

CRASH = """
import asyncio, os, pathlib, signal, sys
from pratique.evidence.ledger import Ledger
from pratique.keys.keyring import Keyring
from pratique.store.store import Store, store_url
from tests.stores import open_store
async def main(folder):
    ledger = await Ledger.open(await open_store(store_url(folder)), Keyring.open(folder), "stdio")
    await ledger.append("intent", "open", {"upstream": "git"}, sync=True)
    await ledger.append("intent", "done", {}, sync=True)
    await ledger.announce({})
    await ledger.append("receipt", "done", {"outcome": "ok"}, sync=False)
    os.kill(os.getpid(), signal.SIGKILL)
asyncio.run(main(pathlib.Path(sys.argv[1])))
"""
BREAK = "CREATE TRIGGER broken BEFORE INSERT ON records BEGIN SELECT no_such_function(); END"
MEND = "DROP TRIGGER broken"


def receipt(ledger, operation_id, **options):
    return ledger.append("receipt", operation_id, {"outcome": "ok"}, sync=False, **options)


def ids(records):
    return [record.fields["operation_id"] for record in records]


async def recorded(store, keyring):
    assert (await verify(store, keyring)).faults == []
    return ids(await newest(store, Filter(), 1000))[::-1]


async def until_healthy(ledger):
    async with asyncio.timeout(10):
        while True:
            try:
                return ledger.require_healthy()
            except Refusal:
                await asyncio.sleep(0.01)


async def test_concurrent_records_keep_their_order_in_one_chain(store, keyring, ledger):
    names = [f"op{number}" for number in range(200)]
    await asyncio.gather(*(receipt(ledger, name) for name in names))

    assert await recorded(store, keyring) == names


async def test_fields_come_back_exactly(store, ledger):
    fields = {
        "caller": {"subject": "é\0"},
        "price": Decimal("0.10000000000000000001"),
        "big": 2**70,
    }
    await ledger.append("refusal", "op", fields, sync=False)

    [record] = await operation_records(store, "op")
    assert (
        record.fields.items()
        >= {**fields, "version": 1, "kind": "refusal", "writer": ledger.writer_id}.items()
    )


async def test_huge_name_is_stored_as_its_start_and_digest(store, keyring, ledger, sql):
    await ledger.append("refusal", "op", {"target": {"name": "x" * 1_000_000}}, sync=False)

    assert sql("SELECT length(body) < 1000, length(target) FROM records").fetchall() == [(1, 200)]
    assert await recorded(store, keyring) == ["op"]


async def test_fields_cannot_pose_as_the_chain(ledger):
    with pytest.raises(ValueError, match="previous"):
        await ledger.append("act", None, {"previous": "x"}, sync=False)


async def test_synced_record_is_committed_with_a_sync(ledger):
    levels = []
    hooks = [lambda connection: levels.append(connection.scalar(text("PRAGMA synchronous")))]
    await ledger.append("intent", "op", {}, sync=True, hooks=hooks)
    await receipt(ledger, "op", hooks=hooks)

    assert levels == [2, 1]


async def test_failing_companion_takes_only_its_own_record_with_it(store, keyring, ledger, sql):
    sql("CREATE TABLE spent (name)")

    def spend(name):
        return lambda connection: connection.execute(
            text("INSERT INTO spent VALUES (:name)"), {"name": name}
        )

    results = await asyncio.gather(
        receipt(ledger, "a", hooks=[spend("a")]),
        receipt(ledger, "b", hooks=[spend("b"), lambda _: 1 / 0]),
        receipt(ledger, "c"),
        return_exceptions=True,
    )

    assert [type(result) for result in results] == [type(None), ZeroDivisionError, type(None)]
    assert sql("SELECT name FROM spent").fetchall() == [("a",)]
    assert await recorded(store, keyring) == ["a", "c"]
    ledger.require_healthy()


async def test_cancelled_waiter_loses_no_record(store, keyring, ledger):
    for turns in range(1, 5):
        waiter = asyncio.create_task(receipt(ledger, f"op{turns}"))
        for _ in range(turns):
            await asyncio.sleep(0)
        waiter.cancel()
    await receipt(ledger, "last")

    assert await recorded(store, keyring) == ["op1", "op2", "op3", "op4", "last"]


async def test_failing_store_refuses_intents_keeps_receipts_and_recovers_by_itself(
    store, keyring, ledger, sql, monkeypatch
):
    monkeypatch.setattr(ledger_module, "MAX_BACKLOG", 2)
    sql(BREAK)
    await receipt(ledger, "kept")
    with pytest.raises(Refusal) as refused:
        await ledger.append("intent", "never", {}, sync=True)
    await receipt(ledger, "kept too")
    with pytest.raises(Refusal):
        await receipt(ledger, "past the bound")
    with pytest.raises(Refusal):
        ledger.require_healthy()
    sql(MEND)
    await until_healthy(ledger)

    assert refused.value.type is RefusalType.STORE_UNAVAILABLE
    assert await recorded(store, keyring) == ["kept", "kept too"]


async def test_commit_that_was_wrongly_reported_as_failed_is_not_repeated(
    store, keyring, ledger, monkeypatch
):
    write = store.write

    async def lose_the_answer(*arguments):
        monkeypatch.undo()
        await write(*arguments)
        raise unavailable("the connection was lost")

    monkeypatch.setattr(store, "write", lose_the_answer)
    await receipt(ledger, "once")
    await receipt(ledger, "next")

    assert await recorded(store, keyring) == ["once", "next"]


async def test_two_commits_in_a_row_that_were_wrongly_reported_as_failed_are_not_repeated(
    store, keyring, ledger, monkeypatch
):
    write, settled = store.write, []

    async def lose_the_answer(*arguments):
        await write(*arguments)
        raise unavailable("the connection was lost")

    monkeypatch.setattr(store, "write", lose_the_answer)
    await receipt(ledger, "once", hooks=[settled.append])
    await receipt(ledger, "twice")
    monkeypatch.undo()
    await receipt(ledger, "next")

    assert await recorded(store, keyring) == ["once", "twice", "next"]
    assert len(settled) == 1


async def test_an_intent_that_was_wrongly_reported_as_failed_gets_its_outcome(
    store, keyring, ledger, monkeypatch
):
    write = store.write

    async def lose_the_answer(*arguments):
        monkeypatch.undo()
        await write(*arguments)
        raise unavailable("the connection was lost")

    monkeypatch.setattr(store, "write", lose_the_answer)
    with pytest.raises(Refusal):
        await ledger.append("intent", "unsent", {}, sync=True)
    for name in ("next", "last"):
        await receipt(ledger, name)

    assert await recorded(store, keyring) == ["unsent", "next", "unsent", "last"]
    assert [each.fields["operation_id"] for each in await unknown_outcomes(store, 10)] == ["unsent"]


async def test_open_intent_of_a_killed_writer_is_unknown_only_once_its_lease_ends(
    tmp_path, store, keyring, ledger, sql
):
    assert subprocess.run([sys.executable, "-c", CRASH, tmp_path]).returncode == -9
    await ledger.append("intent", "running", {}, sync=True)
    await ledger.announce({})
    assert await unknown_outcomes(store, 10) == []

    sql("UPDATE writers SET expires_at = 0 WHERE role = 'stdio'")
    for _ in range(2):
        await (await Ledger.open(store, keyring, "cli")).close()

    [unknown] = await unknown_outcomes(store, 10)
    assert (unknown.fields["operation_id"], unknown.fields["upstream"]) == ("open", "git")
    assert await recorded(store, keyring) == ["open", "done", "done", "running", "open"]
    assert (await verify(store, keyring)).unsigned == 0


async def test_writer_that_only_slept_takes_its_chain_back_and_settles_the_outcome(
    store, keyring, ledger, sql, proofs
):
    await ledger.append("intent", "op", {}, sync=True)
    sql("UPDATE writers SET expires_at = 0")
    await (await Ledger.open(store, keyring, "cli")).close()
    assert ids(await unknown_outcomes(store, 10)) == ["op"]

    ledger._chain._committed.renewed_at -= ledger_module.LEASE
    await receipt(ledger, "op")

    assert await unknown_outcomes(store, 10) == []
    assert [writer.id for writer in await live_writers(store, proofs)] == [ledger.writer_id]
    assert await recorded(store, keyring) == ["op"] * 3


async def test_idle_writer_signs_and_renews_by_itself(store, keyring, sql):
    ledger = await Ledger.open(store, keyring, "serve", lease=0.3)
    await receipt(ledger, "op")
    [(first,)] = sql("SELECT expires_at FROM writers")
    async with asyncio.timeout(10):
        while sql("SELECT expires_at FROM writers").fetchone() == (first,):
            await asyncio.sleep(0.01)

    assert (await verify(store, keyring)).unsigned == 0
    await ledger.close()


async def test_close_settles_open_intents_and_withdraws_the_status(store, ledger, proofs):
    await ledger.announce({"pid": 7, "problem": None})
    await ledger.append("intent", "op", {}, sync=True)
    assert [(one.role, one.status) for one in await live_writers(store, proofs)] == [
        ("serve", {"pid": 7, "problem": None})
    ]

    await ledger.close()

    assert await live_writers(store, proofs) == []
    assert ids(await unknown_outcomes(store, 10)) == ["op"]
    with pytest.raises(Refusal, match="closed"):
        await receipt(ledger, "late")
