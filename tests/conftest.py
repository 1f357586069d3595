"""The fixtures that every test may use. The guide is in `tests/harness/__init__.py`."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from fixtures.authorizer import Authorizer
from fixtures.provider import Provider
from fixtures.upstream import Upstream
from pratique.core.tasks import closing
from pratique.keys.keyring import Keyring
from pratique.store.proofs import Proofs
from pratique.store.store import store_url
from tests.harness import programs
from tests.harness.host import Host
from tests.harness.postgresql import Postgresql
from tests.harness.processes import stop_background_proxies
from tests.harness.proxy import Proxy
from tests.harness.receiver import Receiver
from tests.stores import open_store

FIRST_RELEASE = "40ce88e"


def pytest_configure():
    """Exempt all that tests reach from this machine's HTTP proxy, which installers may need.

    `NO_PROXY` also reaches the official clients and the processes that tests start.
    """
    # No test may reach the keychain of the person who runs it.
    os.environ["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"
    inherited = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    exempt = ",".join(filter(None, [inherited, "localhost,127.0.0.1,::1,.test"]))
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = "*" if inherited == "*" else exempt
    os.environ["DBUS_SESSION_BUS_ADDRESS"] = "disabled:"  # No test may notify a real desktop.


@pytest.fixture
def tmp_path(tmp_path):
    """A background proxy outlives its hosts, so those in a test's folder are stopped after it."""
    yield tmp_path
    stop_background_proxies(tmp_path)


@pytest.fixture
def no_proxy_variables(monkeypatch):
    """Removes this machine's proxy variables, for a test of how requests are routed."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
async def start_upstream():
    """Takes the arguments of `Upstream`."""
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_async_context(
            Upstream(*arguments, **options)
        )


@pytest.fixture
async def start_host(start_upstream):
    """Takes the arguments of `Host.of`.

    Asking for `start_upstream` makes the upstreams outlive it.
    """
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_async_context(
            Host.of(*arguments, **options)
        )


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


@pytest.fixture(scope="session")
def postgresql():
    with Postgresql() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request, tmp_path):
    """The URL of an empty store."""
    return (
        store_url(tmp_path)
        if request.param == "sqlite"
        else request.getfixturevalue("postgresql").new_database()
    )


@pytest.fixture
async def store(database):
    async with closing(await open_store(database)) as store:
        yield store


@pytest.fixture
def proofs(tmp_path):
    return Proofs(Keyring.open(tmp_path))


@pytest.fixture
async def either_store(proxy, database):
    """Puts `proxy` on each kind of store. Ask for it before anything starts the server."""
    if database.startswith("postgresql"):
        await proxy.configure(store={"url": database})


@pytest.fixture
async def receiver():
    async with Receiver() as receiver:
        yield receiver


@pytest.fixture
def authorizer():
    with Authorizer() as authorizer:
        yield authorizer


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """Install the first release from Git with its locked requirements, and return its command."""
    folder = tmp_path_factory.mktemp("first-release")
    archive = ["git", "archive", "--output", folder / "source.tar", FIRST_RELEASE]
    subprocess.run(archive, cwd=Path(__file__).parents[1], check=True)
    shutil.unpack_archive(folder / "source.tar", folder / "source", filter="data")
    source = folder / "source"
    programs.install_python(folder / "env", "--constraints", source / "requirements.txt", source)
    return folder / "env/bin/pratique"
