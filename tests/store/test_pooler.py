"""A PostgreSQL store behind PgBouncer, which gives each transaction any server connection."""

import asyncio
import shutil

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("apt-get"), reason="PgBouncer comes from Debian"),
]


@pytest.fixture
def pooled(postgresql):
    with postgresql.pooled_database() as url:
        yield url


@pytest.mark.parametrize("query", ["", "?prepare_threshold=None"])
async def test_calls_and_commands_work_in_transaction_mode(pooled, proxy, start_upstream, query):
    await proxy.configure(store={"url": pooled + query})
    calendar = await proxy.add("calendar", await start_upstream(), approve=True)
    host = await proxy.host("calendar")

    for batch in range(10):
        calls = [host.call("create_event", title=f"{batch} {each}") for each in range(6)]
        assert [reply.refusal for reply in await asyncio.gather(*calls)] == [None] * 6

    assert len(calendar.calls) == 60
    (await proxy.cli("log", "verify")).succeeded()
