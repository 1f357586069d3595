import asyncio
import sqlite3
import subprocess
import sys
import threading
from functools import partial

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import event, insert, select, text
from sqlalchemy.exc import IntegrityError

from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import closing
from pratique.store import payloads, quotas, schema, tables
from pratique.store.dialects import dialect_of
from pratique.store.statements import attempt
from pratique.store.store import store_url
from tests.stores import open_store

OPEN = """
import asyncio, sys
from pratique.store.store import Store
from tests.stores import open_store
async def main():
    print(flush=True)
    sys.stdin.read()
    await (await open_store(sys.argv[1])).close()
    print("alembic" in sys.modules)
asyncio.run(main())
"""


def put(number, then=lambda connection: None):
    def work(connection):
        connection.execute(insert(tables.checkpoints).values(number=number, body="", signature=""))
        return then(connection)

    return work


async def numbers(store):
    return sorted(
        await store.read(
            lambda connection: connection.scalars(select(tables.checkpoints.c.number)).all()
        )
    )


async def in_one_group(store, *writes):
    """Hold the writing thread until all of them wait."""
    entered, release = threading.Event(), threading.Event()
    holder = asyncio.create_task(store.write(lambda _: (entered.set(), release.wait())))
    await asyncio.to_thread(entered.wait)
    group = asyncio.gather(*writes, return_exceptions=True)
    await asyncio.sleep(0)
    release.set()
    await holder
    return await group


async def test_tables_are_what_the_migrations_make(store):
    def differences(connection):
        return compare_metadata(MigrationContext.configure(connection), tables.metadata)

    assert await store.read(differences) == []
    assert ScriptDirectory(str(schema.MIGRATIONS)).get_current_head() == schema.VERSION


def test_of_processes_that_open_a_new_store_together_one_migrates_and_only_it_imports_alembic(
    database,
):
    command = [sys.executable, "-c", OPEN, database]
    processes = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()

    assert sorted(process.stdout.read() for process in processes) == [
        b"False\n",
        b"False\n",
        b"True\n",
    ]
    assert [process.wait() for process in processes] == [0, 0, 0]


async def test_newer_schema_is_refused(database, store):
    await store.write(
        lambda connection: connection.exec_driver_sql(
            "UPDATE alembic_version SET version_num = '9999'"
        )
    )

    with pytest.raises(Refusal, match=r"newer pratique.*9999.*Upgrade"):
        await open_store(database)


async def test_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    (tmp_path / "store.db").write_text("notes\n" * 100)

    with pytest.raises(Refusal, match="not a database"):
        await open_store(store_url(tmp_path))
    assert (tmp_path / "store.db").read_text() == "notes\n" * 100


async def test_folder_name_is_not_read_as_url_syntax(tmp_path):
    folder = tmp_path / "a b?mode=ro#100%20é"
    folder.mkdir()
    await (await open_store(store_url(folder))).close()

    assert (folder / "store.db").exists()


async def test_failing_writes_are_undone_and_spare_the_rest_of_their_group(store):
    commits = []
    await store.write(lambda connection: event.listen(connection, "commit", commits.append))
    commits.clear()
    works = [
        put(1),
        put(2, lambda _: 1 / 0),
        put(1),
        put(3, lambda c: c.exec_driver_sql("nonsense")),
        put(4),
    ]

    results = await in_one_group(store, *map(store.write, works))

    assert [type(result) for result in results] == [
        type(None),
        ZeroDivisionError,
        IntegrityError,
        Refusal,
        type(None),
    ]
    assert await numbers(store) == [1, 4]
    assert len(commits) == 2


async def test_write_that_fails_alone_is_undone(store):
    with pytest.raises(ZeroDivisionError):
        await store.write(put(1, lambda _: 1 / 0))
    await store.write(put(2))

    assert await numbers(store) == [2]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
async def test_group_is_synced_if_any_of_it_asks(store):
    def level(connection):
        return connection.exec_driver_sql("PRAGMA synchronous").scalar()

    normal, full = 1, 2
    assert await in_one_group(store, store.write(level), store.write(level, sync=True)) == [
        full,
        full,
    ]
    assert await store.write(level) == normal


async def test_lock_held_elsewhere_refuses_writes_until_it_is_released(
    database, store, monkeypatch
):
    monkeypatch.setattr(dialect_of(database), "LOCK_WAIT", 0.05)
    impatient = await open_store(database)
    other = dialect_of(database).engine(database).connect()
    dialect_of(database).begin_write(other, False)

    with pytest.raises(Refusal, match="lock") as refused:
        await impatient.write(put(1))
    other.invalidate()
    await impatient.write(put(2))
    await impatient.close()

    assert refused.value.type is RefusalType.STORE_UNAVAILABLE
    assert await numbers(store) == [2]


async def test_read_sees_one_snapshot(database, store):
    def twice(connection):
        first = connection.execute(select(tables.checkpoints)).all()
        with dialect_of(database).engine(database).begin() as other:
            put(1)(other)
        return first, connection.execute(select(tables.checkpoints)).all()

    assert await store.read(twice) == ([], [])
    assert await numbers(store) == [1]


async def test_close_finishes_accepted_writes_and_refuses_more(database, store):
    closing = await open_store(database)
    abandoned = asyncio.create_task(closing.write(put(1)))
    await asyncio.sleep(0)
    abandoned.cancel()
    await closing.close()

    assert await numbers(store) == [1]
    with pytest.raises(Refusal, match="closed"):
        await closing.write(put(2))


async def test_slow_searches_hold_up_no_other_read(store):
    over = threading.Event()
    searches = asyncio.gather(
        *(store.read(lambda _: over.wait(60), searching=True) for _ in range(8))
    )
    await asyncio.sleep(0)

    assert await store.read(lambda connection: connection.exec_driver_sql("SELECT 1").scalar()) == 1

    over.set()
    assert all(await searches)


async def test_a_connection_lost_among_grouped_writes_is_an_outage(postgresql):
    def lose(connection):
        connection.exec_driver_sql("SELECT pg_terminate_backend(pg_backend_pid())")

    async with closing(await open_store(postgresql.new_database())) as store:
        with pytest.raises(Refusal, match="can't use its store"):
            await store.write(lambda connection: attempt(connection, lose))
        assert (
            await store.write(lambda connection: connection.exec_driver_sql("SELECT 1").scalar())
            == 1
        )


async def test_only_expired_rows_are_removed(store):
    await store.write(lambda tx: quotas.spend(tx, "past", 1, 1.0))
    await store.write(lambda tx: quotas.spend(tx, "future", 2, 1e11))
    await store.remove_expired()
    assert await store.read(lambda tx: quotas.spent(tx, "past")) == 0
    assert await store.read(lambda tx: quotas.spent(tx, "future")) == 2


async def test_sqlite_asks_macos_to_flush_the_drives_cache(tmp_path):
    async with closing(await open_store(store_url(tmp_path))) as store:
        for name in ("fullfsync", "checkpoint_fullfsync"):
            assert await store.read(lambda tx, name=name: tx.scalar(text(f"PRAGMA {name}"))) == 1


@pytest.fixture
async def glancing(tmp_path):
    async with closing(await open_store(store_url(tmp_path))) as store:
        await store.prepare_to_glance()
        yield store


async def test_a_jot_that_finds_the_store_locked_waits_without_holding_up_the_loop(
    glancing, tmp_path
):
    other = sqlite3.connect(tmp_path / "store.db", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    jotting = asyncio.create_task(glancing.jot(put(1)))
    await asyncio.sleep(0.1)
    assert not jotting.done()
    other.close()
    await jotting
    assert await numbers(glancing) == [1]


async def test_a_jot_that_fails_leaves_no_row_and_no_lock(glancing):
    with pytest.raises(ZeroDivisionError):
        await glancing.jot(put(1, lambda _: 1 / 0))
    await glancing.write(put(2))
    await glancing.jot(put(3))
    assert await numbers(glancing) == [2, 3]


async def test_jots_alone_do_not_let_the_write_ahead_log_grow(glancing, tmp_path):
    for number in range(1500):
        await glancing.jot(partial(payloads.insert, rows=[(str(number), "input", bytes(40_000))]))
    assert (tmp_path / "store.db-wal").stat().st_size < 40 << 20
