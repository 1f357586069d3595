"""The fixtures that every test may use. The guide is in `tests/harness/__init__.py`."""

import contextlib

import pytest

from fixtures.provider import Provider
from fixtures.upstream import Upstream
from tests.harness.host import Host
from tests.harness.proxy import Proxy


@pytest.fixture
async def start_upstream():
    """Takes the arguments of `Upstream`."""
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_async_context(Upstream(*arguments, **options))


@pytest.fixture
async def start_host(start_upstream):
    """Takes the arguments of `Host.of`. Asking for `start_upstream` makes the upstreams outlive it."""
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_async_context(Host.of(*arguments, **options))


@pytest.fixture
async def proxy(tmp_path, start_upstream):
    async with contextlib.aclosing(Proxy(tmp_path / "workspace")) as proxy:
        yield proxy


@pytest.fixture
async def calendar(proxy, start_upstream):
    return await proxy.add("calendar", await start_upstream())


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(params=["2026-07-28", "2025-11-25"], ids=["stateless", "session"])
def era(request):
    """The newest revision of each era."""
    return request.param
