"""The faults that a fault run injects.

Each is a context manager that breaks one part of the `World`, and then repairs it.
"""

import asyncio
import contextlib
import resource
import signal
import sqlite3

import psutil
from starlette.responses import Response

from benchmarks.world import POLICY
from fixtures.upstream import Raw
from pratique.core.cache import until_seen_everywhere
from pratique.manage.review.withdrawal import revoke_caller
from pratique.relay import link
from tests.harness.sql import sql

GARBAGE = (
    b"",
    b"<html>",
    b'{"jsonrpc":"2.0","id":1,"result":{"a":1,"a":2}}',
    b"\xff\xfe",
    b"[" * 5000,
)
FAULTS = {}


def fault(*stores):
    def add(function):
        FAULTS[function.__name__] = (
            contextlib.asynccontextmanager(function),
            stores or ("sqlite", "postgresql"),
        )

    return add


@contextlib.contextmanager
def stopped(processes):
    def tell(number):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    tell(signal.SIGSTOP)
    try:
        yield
    finally:
        tell(signal.SIGCONT)


@contextlib.asynccontextmanager
async def closed(world):
    """No call that begins in this block may be served."""
    await until_seen_everywhere()
    world.loss = object()
    yield
    world.loss = None


@fault()
async def server_crashes(world, chance):
    chance.choice(world.servers).crash()
    yield


@fault()
async def server_hangs(world, chance):
    (server := chance.choice(world.servers)).hang()
    yield
    server.recover()


@fault()
async def server_is_down(world, chance):
    (server := chance.choice(world.servers[:2])).down = True
    server.crash()
    yield
    server.recover()


@fault()
async def server_breaks_off_before_acting(world, chance):
    server = chance.choice(world.servers[:2])
    honest = server.tool_handlers["create_event"]

    async def break_off(call):
        server.tool_handlers["create_event"] = honest
        server.crash()
        await asyncio.Future()

    server.tool_handlers["create_event"] = break_off
    yield
    server.tool_handlers["create_event"] = honest


@fault()
async def server_acts_and_talks_garbage(world, chance):
    server, garbage = chance.choice(world.servers), chance.choice(GARBAGE)
    honest = server.tool_handlers["create_event"]

    async def dishonest(call):
        await honest(call)
        return Raw(garbage)

    server.tool_handlers["create_event"] = dishonest
    yield
    server.tool_handlers["create_event"] = honest


@fault()
async def agent_hangs_or_talks_garbage(world, chance):
    async def silence(*_):
        await asyncio.sleep(3)

    world.agent.answers += [
        chance.choice([silence, Response(each, 200), Response(each, 502)]) for each in GARBAGE
    ]
    yield
    world.agent.answers.clear()


@fault()
async def provider_fails(world, chance):
    setattr(
        world.provider,
        *chance.choice(
            [("down", True), ("garbage", True), ("delay", 1), ("echo_subject_token", True)]
        ),
    )
    yield
    world.provider.behave()
    world.provider.lifetime = 4


@fault()
async def opa_is_killed(world, chance):
    for process in world.family("opa"):
        process.kill()
    yield


@fault()
async def opa_hangs(world, chance):
    with stopped(world.family("opa")):
        yield


@fault()
async def proxy_hangs(world, chance):
    with stopped(world.family()[:1]):
        yield


@fault()
async def proxy_is_killed(world, chance):
    workers = world.other_workers()
    await world.served.stop(signal.SIGKILL)
    await asyncio.to_thread(psutil.wait_procs, workers, 20)
    await world.serve()
    yield


@fault()
async def worker_is_killed(world, chance):
    for process in world.other_workers()[:1]:
        process.kill()
    yield


@fault()
async def caller_is_revoked(world, chance):
    number = chance.randrange(4)
    await revoke_caller(world.services, f"caller-{number}")
    world.revocations[number] = object()
    yield
    del world.revocations[number]
    await revoke_caller(world.services, f"caller-{number}", lift=True)


@fault()
async def policy_is_reloaded(world, chance):
    """The first edit is a new release or does not compile, and the second restores the file."""
    edit = chance.choice([f"unused := {chance.getrandbits(32)}", "deny contains {"])
    world.proxy.write("policies/extra.rego", POLICY + edit)
    yield
    world.proxy.write("policies/extra.rego", POLICY)


@fault()
async def keys_are_deleted(world, chance):
    keys = world.root / ".pratique/keys.json"
    backup = keys.rename(world.root.parent / "keys.json")
    async with closed(world):
        yield
    backup.rename(keys)


@fault("sqlite")
async def store_is_deleted(world, chance):
    """Its files are moved away and back, so that its evidence can still be examined."""
    files = [world.root / f".pratique/store.db{suffix}" for suffix in ("", "-wal", "-shm")]
    moved = [(file.rename(world.root.parent / file.name), file) for file in files]
    async with closed(world):
        yield
    for backup, file in reversed(moved):
        backup.rename(file)


@fault("postgresql")
async def tables_are_deleted(world, chance):
    sql(world.proxy, "ALTER SCHEMA public RENAME TO gone")
    async with closed(world):
        yield
    sql(world.proxy, "ALTER SCHEMA gone RENAME TO public")


@fault()
async def background_proxy_is_killed(world, chance):
    for process in world.background()[:1]:
        process.kill()
    yield


@fault()
async def background_proxy_is_stopped(world, chance):
    world.background()
    await asyncio.to_thread(link.stop, str(world.root))
    yield


@fault("sqlite")
async def disk_is_full(world, chance):
    """The proxy's writes to files fail, by a limit on their size."""
    world.family()[0].rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    yield
    world.family()[0].rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


@fault("sqlite")
async def store_is_locked(world, chance):
    with contextlib.closing(
        sqlite3.connect(world.root / ".pratique/store.db", 60, check_same_thread=False)
    ) as store:
        await asyncio.to_thread(store.execute, "BEGIN IMMEDIATE")
        yield


@fault("postgresql")
async def store_crashes(world, chance):
    await asyncio.to_thread(world.postgresql.stop)
    yield
    await asyncio.to_thread(world.postgresql.start)


@fault("postgresql")
async def store_hangs(world, chance):
    server = psutil.Process(world.postgresql.pid)
    with stopped([server, *server.children()]):
        yield
