"""A receipt outlasts a failure of the store that only its hook meets."""

import pytest

from pratique.store.statements import select_rows
from tests.harness.sql import sql


async def test_a_receipt_is_written_once_the_table_of_its_hook_is_back(proxy, either_store):
    ledger = (await proxy.services()).ledger

    def settle(tx):
        select_rows(tx, "SELECT * FROM missing", ())

    await ledger.append("receipt", "a", {"outcome": "ok"}, sync=False, hooks=[settle])
    await ledger.act({"act": "during"})
    assert await proxy.records(kind="receipt") == []

    sql(proxy, "CREATE TABLE missing (id TEXT)")
    await ledger.act({"act": "after"})
    assert [each["operation_id"] for each in await proxy.records(kind="receipt")] == ["a"]


async def test_a_hook_that_breaks_a_constraint_is_not_tried_for_ever(proxy, either_store):
    services, tries = await proxy.services(), []

    def settle(tx):
        tries.append(tx)
        for _ in range(2):
            services.payloads.put(tx, "a", "result", {})

    with pytest.raises(Exception, match=r"(?i)unique"):
        await services.ledger.append("receipt", "a", {}, sync=False, hooks=[settle])
    await services.ledger.act({"act": "after"})

    assert len(tries) == 1
