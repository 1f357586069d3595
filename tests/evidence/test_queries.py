import asyncio
from datetime import UTC, datetime

import pytest
from sqlalchemy import event

from pratique.evidence import queries
from pratique.evidence.queries import Filter
from pratique.store.records import position_before


@pytest.fixture(autouse=True)
async def calls(ledger):
    def call(number):
        fields = {
            "upstream": f"u{number % 2}",
            "caller": {"subject": f"s{number}"},
            "target": {"name": f"t{number}"},
        }
        return ledger.append("receipt", str(number), fields | {"outcome": "ok"}, sync=False)

    await asyncio.gather(*map(call, range(10)))


def numbers(records):
    return [int(record.fields["operation_id"]) for record in records]


async def test_pages_neither_skip_nor_repeat(store, ledger):
    first = await queries.newest(store, Filter(upstream="u1"), 3)
    await ledger.append("refusal", "10", {"upstream": "u1"}, sync=False)
    second = await queries.newest(store, Filter(upstream="u1"), 3, before=first[-1].position)

    assert (numbers(first), numbers(second)) == ([9, 7, 5], [3, 1])


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (Filter(subject="s4"), [4]),
        (
            Filter(
                target="t3", outcome="ok", kind="receipt", since=datetime(2000, 1, 1, tzinfo=UTC)
            ),
            [3],
        ),
        (Filter(target="t3", upstream="u0"), []),
        (Filter(since=datetime(2999, 1, 1, tzinfo=UTC)), []),
        (Filter(subject="' OR 1=1 --"), []),
    ],
)
async def test_filters_narrow(store, wanted, expected):
    assert numbers(await queries.newest(store, wanted, 50)) == expected


async def test_no_query_reads_through_the_bodies(store, sql):
    asked = []
    event.listen(store._engine, "before_cursor_execute", lambda *call: asked.append(call[2:4]))
    rare = Filter(upstream="rare")
    await queries.newest(store, rare, 50)
    await queries.newest(store, rare, 50, before=9)
    await queries.between(store, rare, 0, 9)
    await store.read(lambda tx: position_before(rare, 50, 9, tx))
    await queries.operation_records(store, "1")
    await queries.unknown_outcomes(store, 10)

    plans = [
        sql("EXPLAIN QUERY PLAN " + query, values).fetchall()
        for query, values in asked
        if query != "BEGIN"
    ]
    steps = [step for plan in plans for *_, step in plan if step.startswith(("SCAN", "SEARCH"))]
    assert len(plans) == 6
    assert [step for step in steps if "INDEX" not in step and "(rowid=?)" not in step] == []
