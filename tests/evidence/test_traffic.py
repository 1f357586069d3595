"""The counts behind the console's charts."""

import asyncio

import pytest

from pratique.a2a.methods import GET_CARD
from pratique.evidence import traffic as module
from pratique.evidence.traffic import LISTS, SPANS, keep_counts, traffic
from pratique.mcp.methods import INTRODUCE, LISTINGS


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(module, "SAVE_AFTER", 5)
    monkeypatch.setattr(module, "PAGE", 7)


async def record(ledger, number, outcome="ok", method="tools/call", took=10):
    fields = {"outcome": outcome, "method": method, "timings": {"total_ms": took}}
    kind = "refusal" if outcome == "refused" else "receipt"
    await asyncio.gather(*(ledger.append(kind, "a", fields, sync=False) for _ in range(number)))


async def totals(store, span="hour"):
    steps = await traffic(store, span)
    return [sum(step[name] for step in steps) for name in ("calls", "refusals", "refused_lists")]


@pytest.mark.parametrize("span", SPANS)
async def test_each_record_is_counted_once_whoever_saves_the_counts(store, ledger, span):
    await record(ledger, 30)
    await ledger.append("intent", "a", {}, sync=False)
    await asyncio.gather(keep_counts(store), keep_counts(store), traffic(store, span))
    await record(ledger, 2, "refused")
    await record(ledger, 1, "refused", "tools/list")
    await record(ledger, 1, "tool-error")

    assert await totals(store, span) == await totals(store, span) == [31, 2, 1]


async def test_saved_counts_spare_a_page_the_records(store, ledger, sql):
    await record(ledger, 30)
    await keep_counts(store)
    sql("UPDATE records SET body = ''")

    assert await totals(store) == [30, 0, 0]


@pytest.mark.parametrize("damage", ["counts = '['", "counts = '{}'", "position = 1000"])
async def test_damaged_counts_are_made_again(store, ledger, sql, damage):
    await record(ledger, 30)
    await keep_counts(store)
    sql(f"UPDATE traffic SET {damage}")
    sql("UPDATE records SET body = 'x' WHERE position = 1")

    assert await totals(store) == [29, 0, 0]


async def test_latency_is_within_five_percent(store, ledger, sql):
    await record(ledger, 90, took=0.42)
    await record(ledger, 10, took=1234)
    sql("UPDATE records SET body = json_set(body, '$.time', (SELECT min(time) FROM records))")

    [step] = [step for step in await traffic(store, "day") if step["calls"]]

    assert [step["p50"], step["p95"]] == pytest.approx([0.42, 1234], rel=0.05)


def test_the_lists_are_those_of_the_method_tables():
    methods = [INTRODUCE, GET_CARD, *(listing.method for listing in LISTINGS.values())]
    assert {method.name for method in methods} == LISTS
