import asyncio
import shutil

import pytest

from pratique.workspace import watch


@pytest.fixture
async def changes(folder, monkeypatch):
    monkeypatch.setattr(watch, "INTERVAL", 0.001)
    changes = watch.changes(folder)
    await anext(changes)
    yield changes
    await changes.aclose()


def before_each_look(monkeypatch, steps):
    """Do one step before each of the watcher's looks. Returns the steps that remain."""
    look = watch._look
    remaining = list(steps)

    def step_and_look(workspace):
        if remaining:
            remaining.pop(0)()
        return look(workspace)

    monkeypatch.setattr(watch, "_look", step_and_look)
    return remaining


def save_by_rename(folder):
    shutil.copy2(folder.settings_file, folder.root / "draft").replace(folder.settings_file)


def replace_folder(folder):
    shutil.copytree(folder.policies.rename(folder.root / "old"), folder.policies)


def add_nested_policy(folder):
    (folder.policies / "team").mkdir()
    (folder.policies / "team/rules.rego").write_text("package team")


@pytest.mark.parametrize(
    "edit",
    [
        save_by_rename,
        replace_folder,
        add_nested_policy,
        lambda folder: folder.settings_file.unlink(),
        lambda folder: shutil.rmtree(folder.policies),
        lambda folder: (folder.registry / "git.json").write_text("{}"),
    ],
)
async def test_edit_is_reported_and_so_is_the_next(folder, changes, edit):
    edit(folder)
    assert await asyncio.wait_for(anext(changes, "ended"), 10) is None
    folder.policies.mkdir(exist_ok=True)
    (folder.policies / "main.rego").write_text("package changed")
    assert await asyncio.wait_for(anext(changes, "ended"), 10) is None


async def test_swapped_link_is_reported(folder, changes):
    first = folder.policies.rename(folder.root / "first")
    second = shutil.copytree(first, folder.root / "second")
    (folder.root / "current").symlink_to(first)
    folder.policies.symlink_to("current")
    (folder.registry / "git.json").touch()
    await anext(changes)

    (folder.root / "next").symlink_to(second)
    (folder.root / "next").replace(folder.root / "current")
    assert await asyncio.wait_for(anext(changes, "ended"), 10) is None


async def test_nothing_is_reported_until_a_checkout_has_settled(folder, changes, monkeypatch):
    remaining = before_each_look(
        monkeypatch, [(folder.policies / f"{number}.rego").touch for number in range(8)]
    )
    await anext(changes)
    assert remaining == []


async def test_other_files_wake_nobody(folder, changes, monkeypatch):
    (folder.root / ".venv").mkdir()
    others = [
        folder.state() / "store.db",
        folder.root / ".venv/a.json",
        folder.policies / ".main.rego.swp",
    ]
    for file in others:
        file.touch()
    remaining = before_each_look(
        monkeypatch, [lambda: None] * 5 + [(folder.policies / "last.rego").touch]
    )
    await anext(changes)
    assert remaining == []


async def test_cancelling_ends_the_watch(changes, monkeypatch):
    monkeypatch.setattr(watch, "INTERVAL", 3600)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(changes), 0.01)
    assert await anext(changes, "ended") == "ended"
