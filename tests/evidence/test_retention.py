"""Evidence stays bounded: checkpoints don't grow, and retention passes an unknown outcome."""

import pytest

from pratique.evidence import queries, retention
from pratique.evidence.ledger import Ledger
from pratique.evidence.verify import verify
from pratique.store.statements import timestamp


@pytest.fixture
def faults(store, keyring):
    async def find():
        return [(fault.type, fault.sequence) for fault in (await verify(store, keyring)).faults]

    return find


@pytest.fixture
def prune(store, keyring, ledger, sql):
    """Remove all that retention may, and return the operation ids of the calls that are left."""

    async def run():
        await ledger.act({"act": "newest"})
        await ledger.announce({})
        await retention.prune(store, ledger, keyring, timestamp())
        left = sql("SELECT operation_id FROM records WHERE kind != 'act' ORDER BY position")
        return [operation_id for (operation_id,) in left]

    return run


async def call(ledger, operation_id, outcome="ok"):
    await ledger.append("intent", operation_id, {"upstream": "calendar"}, sync=False)
    await ledger.append("receipt", operation_id, {"outcome": outcome}, sync=False)


async def run_processes(store, keyring, count):
    for number in range(count):
        ledger = await Ledger.open(store, keyring, "cli")
        await call(ledger, f"op{number}")
        await ledger.close()


async def test_a_checkpoint_does_not_grow_with_the_processes_that_have_run(store, keyring, sql):
    sizes = []
    for _ in range(50):
        await run_processes(store, keyring, 1)
        sizes.append(sql("SELECT sum(length(body)) FROM checkpoints").fetchone()[0])

    assert max(sizes[25:]) < max(sizes[:25]) + 100
    report = await verify(store, keyring)
    assert (report.records, report.chains, report.unsigned, report.faults) == (100, 50, 0, [])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("DELETE FROM records WHERE operation_id = 'op0'", ("removed", 1)),
        ("DELETE FROM records WHERE position = 2", ("removed", 2)),
        ("UPDATE records SET outcome = 'error' WHERE position = 2", ("edited", 2)),
        ("DELETE FROM archives", ("bad-checkpoint", None)),
        ("UPDATE archives SET body = replace(body, ':2,', ':1,')", ("bad-checkpoint", None)),
        ("UPDATE archives SET body = 'not json'", ("bad-checkpoint", None)),
    ],
)
async def test_tampering_with_an_archived_chain_is_noticed_also_after_retention(
    store, keyring, sql, faults, prune, change, expected
):
    await run_processes(store, keyring, 18)
    assert sql("SELECT count(*) FROM archives").fetchone() == (1,)
    sql(change)
    assert (await faults())[0] == expected

    await prune()
    assert (await faults())[0] == expected


async def test_retention_removes_archived_chains(store, keyring, sql, faults, prune, monkeypatch):
    monkeypatch.setattr(retention, "PAGE", 3)
    await run_processes(store, keyring, 20)

    assert await prune() == []
    assert await faults() == []
    assert sql("SELECT count(*) FROM archives").fetchone() == (0,)


@pytest.mark.parametrize("page", [1, 2000])
async def test_an_unknown_outcome_keeps_only_its_own_records_until_it_is_resolved(
    store, ledger, faults, prune, monkeypatch, page
):
    monkeypatch.setattr(retention, "PAGE", page)
    await call(ledger, "before")
    await call(ledger, "lost", "unknown")
    await call(ledger, "after")

    assert await prune() == ["lost", "lost"]
    await call(ledger, "later")
    assert await prune() == ["lost", "lost"]
    assert await faults() == []
    [listed] = await queries.unknown_outcomes(store, 10)
    assert listed.fields["operation_id"] == "lost"

    await ledger.append("act", "lost", {"act": "resolve", "outcome": "happened"}, sync=False)
    assert await prune() == []
    assert await faults() == []


async def test_the_intent_of_a_killed_process_is_kept_with_its_unknown_receipt(
    store, keyring, ledger, sql, faults, prune
):
    killed = await Ledger.open(store, keyring, "stdio")
    await killed.append("intent", "lost", {}, sync=False)
    await call(killed, "after")
    sql("UPDATE writers SET expires_at = 0")
    await ledger.announce({})

    assert await prune() == ["lost", "lost"]
    assert await faults() == []
    await killed.close()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("DELETE FROM records WHERE kind = 'intent'", ("removed", 1)),
        ("DELETE FROM records WHERE kind = 'receipt'", ("removed", 2)),
        ("UPDATE records SET upstream = 'other' WHERE kind = 'intent'", ("edited", 1)),
        ("UPDATE records SET outcome = 'ok' WHERE kind = 'receipt'", ("edited", 2)),
        ("UPDATE records SET position = 99 WHERE kind = 'intent'", ("reordered", 1)),
    ],
)
async def test_tampering_with_a_kept_record_is_noticed_also_after_retention(
    ledger, sql, faults, prune, change, expected
):
    await call(ledger, "lost", "unknown")
    await call(ledger, "after")
    assert await prune() == ["lost", "lost"]
    sql(change)
    assert await faults() == [expected]

    await prune()
    assert await faults() == [expected]


async def test_archives_that_lost_their_checkpoint_do_not_stop_retention(store, keyring, sql):
    await run_processes(store, keyring, 18)
    sql("DELETE FROM checkpoints")
    await run_processes(store, keyring, 18)
    ledger = await Ledger.open(store, keyring, "serve")
    await ledger.act({"act": "newest"})

    await retention.prune(store, ledger, keyring, timestamp())
    await ledger.close()

    left = sql("SELECT position FROM records WHERE kind != 'act' ORDER BY position").fetchall()
    assert left == [(position,) for position in range(1, 37)], "only the unsigned records stay"
    assert [fault.type for fault in (await verify(store, keyring)).faults] == ["unsigned"] * 18
