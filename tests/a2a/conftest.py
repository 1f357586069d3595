import contextlib

import pytest

from fixtures.agent import Agent


@pytest.fixture
async def start_agent():
    """Takes the arguments of `Agent`."""
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *arguments: stack.enter_async_context(Agent(*arguments))


@pytest.fixture
async def planner(start_agent, proxy, provider):
    """An approved agent that can't tell callers apart. Callers may name loopback webhooks."""
    agent = await start_agent()
    await proxy.trust(provider)
    await proxy.configure(egress={"allow": ["127.0.0.1"]})
    return await proxy.add("planner", agent, approve=True)


@pytest.fixture(params=["JSONRPC", "HTTP+JSON"])
def binding(request):
    return request.param


@pytest.fixture
async def alice(proxy, planner):
    return await proxy.delegator("planner")
