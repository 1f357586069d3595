import json

import pytest

from pratique.core.digests import bytes_digest
from pratique.evidence.ledger import Ledger
from pratique.evidence.verify import verify


@pytest.fixture(autouse=True)
async def chain(store, keyring):
    """Five records of a writer that has gone."""
    ledger = await Ledger.open(store, keyring, "serve")
    for number in range(1, 6):
        await ledger.append(
            "receipt", f"op{number}", {"outcome": "ok", "reason": "true"}, sync=False
        )
    await ledger.close()
    return ledger.writer_id


@pytest.fixture
def faults(store, keyring):
    async def find():
        return [(fault.type, fault.sequence) for fault in (await verify(store, keyring)).faults]

    return find


def rewrite(sql, first, last):
    """Edit a record and recompute the digests, as someone would who has read the format."""
    for sequence in range(first, last + 1):
        record = json.loads(
            sql("SELECT body FROM records WHERE position = ?", [sequence]).fetchone()[0]
        )
        record["previous"] = sql(
            "SELECT digest FROM records WHERE position = ?", [sequence - 1]
        ).fetchone()[0]
        body = json.dumps(record | {"reason": "false"})
        sql(
            "UPDATE records SET body = ?, digest = ? WHERE position = ?",
            [body, bytes_digest(body.encode()), sequence],
        )


async def test_untouched_evidence_verifies(store, keyring):
    steps = []
    report = await verify(store, keyring, lambda *step: steps.append(step))

    assert (report.records, report.chains, report.unsigned, report.faults, steps) == (
        5,
        1,
        0,
        [],
        [(5, 5)],
    )


@pytest.mark.parametrize("sequence", [1, 3, 5])
@pytest.mark.parametrize(
    "change",
    [
        "body = replace(body, 'true', 'false')",
        "body = 'not json'",
        "body = x'ff00'",
        "body = CAST(x'ff' AS TEXT)",
        "body = '[]'",
        "digest = 'sha256:0'",
        "outcome = 'refused'",
        "upstream = 'other'",
        "time = '2000'",
    ],
)
async def test_edited_record_is_named(store, keyring, sql, chain, change, sequence):
    sql(f"UPDATE records SET {change} WHERE sequence = {sequence}")

    [fault] = (await verify(store, keyring)).faults
    assert fault.message == f"Record {sequence} of {chain} (operation op{sequence}) was edited."


@pytest.mark.parametrize(
    ("removed", "first"), [("1", 1), ("3", 3), ("5", 5), ("4, 5", 4), ("1, 2, 3, 4, 5", 1)]
)
async def test_removed_records_are_named(sql, faults, removed, first):
    sql(f"DELETE FROM records WHERE sequence IN ({removed})")

    assert await faults() == [("removed", first)]


async def test_moved_record_is_named(sql, faults):
    sql("UPDATE records SET position = 99 WHERE sequence = 2")

    assert await faults() == [("reordered", 2)]


async def test_swapped_and_renumbered_records_are_named(sql, faults):
    for old, new in [(2, 99), (3, 2), (99, 3)]:
        sql(f"UPDATE records SET position = {new}, sequence = {new} WHERE sequence = {old}")

    assert await faults() == [("reordered", 2), ("reordered", 3)]


async def test_recomputing_one_digest_hides_nothing(sql, faults):
    rewrite(sql, 3, 3)

    assert await faults() == [("edited", 3)]


async def test_later_writers_never_sign_a_rewritten_chain(store, keyring, sql, faults, chain):
    rewrite(sql, 3, 5)
    sql("INSERT INTO writers VALUES (?, 'serve', '', 0, 0, '{}', NULL)", [chain])
    await (await Ledger.open(store, keyring, "cli")).close()

    assert await faults() == [("rewritten", 5)]


async def test_recovery_never_signs_a_rewritten_chain(store, keyring, sql, faults):
    stalled = await Ledger.open(store, keyring, "stdio")
    for _ in range(3):
        await stalled.append("act", None, {}, sync=False)
    await stalled.announce({})
    await stalled.append("act", None, {}, sync=False)
    rewrite(sql, 7, 9)
    sql("UPDATE writers SET expires_at = 0")
    await (await Ledger.open(store, keyring, "cli")).close()

    assert await faults() == [("rewritten", 3), ("inserted", 4)]
    await stalled.close()


async def test_record_added_to_an_ended_chain_is_named(sql, faults):
    sql(
        "INSERT INTO records SELECT 6, writer, 6, digest, time, kind, operation_id, outcome, "
        "upstream, subject, target,"
        " json_set(body, '$.sequence', 6) FROM records WHERE sequence = 5"
    )
    rewrite(sql, 6, 6)

    assert await faults() == [("inserted", 6)]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("DELETE FROM checkpoints", [("unsigned", 1)]),
        (
            "UPDATE checkpoints SET body = replace(body, 'true', 'false')",
            [("bad-checkpoint", None), ("unsigned", 1)],
        ),
    ],
)
async def test_tampering_with_the_checkpoint_stays_visible(
    store, keyring, sql, faults, change, expected
):
    sql(change)
    assert await faults() == expected

    await (await Ledger.open(store, keyring, "cli")).close()
    assert await faults() == expected


async def test_running_writer_remembers_a_chain_that_was_deleted_with_the_checkpoint(
    ledger, sql, faults
):
    sql("DELETE FROM records")
    sql("DELETE FROM checkpoints")
    await ledger.close()

    assert await faults() == [("removed", 1)]
