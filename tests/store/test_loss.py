"""Losing the store or the keys closes the gate, and only a person's command makes them again."""

import asyncio
import shutil

import aiohttp
import pytest

from pratique.core.cache import FRESH_FOR
from tests.harness.sql import sql

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("either_store")]


def lose_store(proxy):
    if "store" in proxy.settings:
        sql(proxy, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    else:
        (proxy.root / ".pratique/store.db").unlink()


def clone(proxy, *private):
    """The workspace as git gives it, and these files of `.pratique`."""
    copy = shutil.copytree(
        proxy.root, proxy.root.with_name("clone"), ignore=shutil.ignore_patterns(".pratique")
    )
    for name in private:
        (copy / ".pratique").mkdir(exist_ok=True)
        shutil.copy(proxy.root / ".pratique" / name, copy / ".pratique")
    return copy


async def assert_closed(proxy, cause):
    await asyncio.sleep(FRESH_FOR)
    assert (await proxy.call("calendar", "echo")).refusal == "store-unavailable"
    async with aiohttp.request("GET", f"{proxy.server.url}/readyz") as answer:
        assert answer.status == 503
    for command in (["status"], ["revoke", "calendar"], ["log", "verify"]):
        done = await proxy.cli(*command)
        assert (done.status, done.stdout) == (1, "") and cause in done.stderr


@pytest.fixture
async def used(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.revoke("calendar", "count")
    assert (await proxy.call("calendar", "echo")).refusal is None


async def test_a_lost_store_closes_the_gate_until_a_backup_is_restored(
    used, proxy, calendar, tmp_path
):
    (await proxy.cli("store", "export", tmp_path / "backup")).succeeded()
    lose_store(proxy)

    await assert_closed(proxy, "store is gone")
    assert len(calendar.calls) == 1 and not (proxy.root / ".pratique/store.db").exists()

    await proxy.stop()
    (await proxy.cli("store", "restore", tmp_path / "backup")).succeeded()
    assert [(await proxy.call("calendar", tool)).refusal for tool in ("echo", "count")] == [
        None,
        "revoked",
    ]
    (await proxy.cli("log", "verify")).succeeded()


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize("lost", ["store.db-wal", "store.db-shm"])
async def test_a_lost_write_ahead_log_closes_the_gate(used, proxy, calendar, lost):
    (proxy.root / ".pratique" / lost).unlink()
    await asyncio.sleep(FRESH_FOR)

    assert (await proxy.call("calendar", "echo")).refusal == "store-unavailable"
    async with aiohttp.request("GET", f"{proxy.server.url}/readyz") as answer:
        assert answer.status == 503
    assert len(calendar.calls) == 1


async def test_lost_keys_close_the_gate_until_they_are_put_back(used, proxy, tmp_path):
    keys = proxy.root / ".pratique/keys.json"
    keys.rename(tmp_path / "kept")

    await assert_closed(proxy, "keys.json is missing")
    assert "a store already" in (await proxy.cli("store", "create")).stderr and not keys.exists()

    (await proxy.cli("init", tmp_path / "other")).succeeded()
    await proxy.cli("status", cwd=tmp_path / "other")
    shutil.copy(tmp_path / "other/.pratique/keys.json", keys)
    await assert_closed(proxy, "other keys")

    (tmp_path / "kept").replace(keys)
    assert (await proxy.call("calendar", "echo")).refusal is None
    (await proxy.cli("log", "verify")).succeeded()


async def test_a_person_can_begin_again_after_losing_both(used, proxy):
    lose_store(proxy)
    (proxy.root / ".pratique/keys.json").unlink()
    await assert_closed(proxy, "pratique store create")

    await proxy.stop()
    (await proxy.cli("store", "create")).succeeded()

    assert (await proxy.call("calendar", "echo")).refusal is None
    assert (await proxy.records())[0]["act"] == "create-store"
    (await proxy.cli("log", "verify")).succeeded()


async def test_a_store_that_a_new_folder_made_does_not_pass_for_the_lost_one(used, proxy):
    lose_store(proxy)
    replica = clone(proxy, "keys.json")
    if "store" in proxy.settings:
        assert "store create" in (await proxy.cli("status", cwd=replica)).stderr, (
            "a new replica makes no store"
        )
    (await proxy.cli("store", "create", cwd=replica)).succeeded()
    if "store" not in proxy.settings:
        for file in (proxy.root / ".pratique").glob("store.db-*"):
            file.unlink()
        shutil.copy(replica / ".pratique/store.db", proxy.root / ".pratique")

    await assert_closed(proxy, "not the store that this workspace used")

    await proxy.stop()
    (await proxy.cli("store", "accept")).succeeded()
    assert (await proxy.call("calendar", "echo")).refusal is None


async def test_a_clone_makes_keys_only_for_a_store_of_its_own(used, proxy):
    copy = clone(proxy)

    done = await proxy.cli("log", "verify", cwd=copy)

    has_own = "store" not in proxy.settings
    assert (done.status == 0, (copy / ".pratique/keys.json").exists()) == (has_own, has_own)


async def test_a_backup_is_restored_only_with_its_own_keys(used, proxy, tmp_path):
    (await proxy.cli("store", "export", tmp_path / "backup")).succeeded()
    count = len(await proxy.records(loads=True))
    await proxy.stop()
    lose_store(proxy)
    copy = clone(proxy)

    assert (
        "keys.json is missing"
        in (await proxy.cli("store", "restore", tmp_path / "backup", cwd=copy)).stderr
    )
    (await proxy.cli("log", cwd=copy)).succeeded()
    assert (
        "other keys" in (await proxy.cli("store", "restore", tmp_path / "backup", cwd=copy)).stderr
    )
    shutil.copy(proxy.root / ".pratique/keys.json", copy / ".pratique")
    (await proxy.cli("store", "restore", tmp_path / "backup", cwd=copy)).succeeded()
    verified = (await proxy.cli("log", "verify", "--json", cwd=copy)).succeeded()
    assert verified.json["records"] == count >= 3
