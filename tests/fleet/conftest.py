import pytest

from fixtures.upstream import STATELESS
from tests.harness.fleet import Fleet
from tests.harness.host import Host
from tests.harness.wires import HttpWire


@pytest.fixture
async def fleet(proxy):
    async with Fleet(proxy) as fleet:
        yield fleet


@pytest.fixture
def host_at(fleet):
    async def host_at(server, revision=STATELESS, **options):
        host = await Host(HttpWire(f"{server.url}/mcp/calendar"), revision, **options).open()
        fleet.push_async_callback(host.close)
        return host

    return host_at


@pytest.fixture
async def on_postgresql(proxy, postgresql):
    await proxy.configure(store={"url": postgresql.new_database()})
