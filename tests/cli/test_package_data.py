"""Copying a server's data loses nothing and moves no code. `tests/outside` uses real launchers."""

import hashlib
import os
from types import SimpleNamespace

import pytest

from pratique.core.errors import UsageError
from pratique.manage.review.upgrade import Upgrade, hand_over_data
from pratique.manage.setup.hosts.handover import return_data, take_data
from pratique.manage.setup.hosts.hostfile import HostFile
from pratique.manage.setup.package_data import carry_data
from pratique.runtime.packages import Launch
from pratique.workspace.folder import Workspace
from pratique.workspace.journal import Import, Journal, Rewrite
from pratique.workspace.references import References
from pratique.workspace.settings import Settings
from tests.cli.test_hosts import save

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def install(tmp_path):
    """Lay out a package as npx does, with files written later, and return its launch and folder."""
    save(tmp_path / "bin/npm", f"#!/bin/sh\necho '{tmp_path}'").chmod(0o755)

    def install(spec, written):
        modules = (
            tmp_path / "_npx" / hashlib.sha512(spec.encode()).hexdigest()[:16] / "node_modules"
        )
        for name in ("notes/index.js", "notes/words.json", "notes/seed.json", ".package-lock.json"):
            os.utime(save(modules / name, spec), (1000, 1000))
        for name, text in written.items():
            save(modules / "notes" / name, text)
        command = [str(tmp_path / "bin/npx"), "-y", spec]
        return Launch(command, {}, None, References(tmp_path)), modules / "notes"

    return install


def content(folder):
    return {path.name: path.read_text() for path in folder.rglob("*") if path.is_file()}


async def test_data_is_copied_and_what_it_replaces_is_saved(install, tmp_path):
    code = {"index.js": "changed", "index": "shadow", "run": "#!/bin/sh", "package.json": "{}"}
    old, source = install("notes", {"db": "mine", "seed.json": "edited", **code})
    new, target = install("notes@2.0.0", {"db": "empty", "db-wal": "stale"})
    (source / "link.txt").symlink_to(source / "db")
    before = content(source)

    await carry_data(old, new)

    shipped = {"index.js": "notes@2.0.0", "words.json": "notes@2.0.0"}
    assert content(target) == {"db": "mine", "seed.json": "edited", **shipped}
    saved = {"db": "empty", "db-wal": "stale", "seed.json": "notes@2.0.0"}
    assert content(tmp_path / ".pratique/backups") == saved and content(source) == before


async def test_a_second_host_does_not_replace_the_data_in_use(install):
    old, source = install("notes", {"db": "second"})
    new, target = install("notes@2.0.0", {"db": "first"})

    [note] = await carry_data(old, new, is_in_use=True)

    assert content(target)["db"] == "first" and str(source.parents[1]) in note


async def test_another_upstream_of_the_same_package_does_not_replace_it_either(install, tmp_path):
    old, _ = install("notes", {"db": "last week's"})
    new, target = install("notes@2.0.0", {"db": "today's"})
    entry = {"command": old.command[0], "args": old.command[1:]}
    file = HostFile.read(save(tmp_path / "h.json", {"mcpServers": {"a": entry, "b": entry}}))
    a, b = file.entries
    journal = Journal(
        imports=[Import("cursor", str(file.path), place, place[-1], "") for place in (a, b)],
        rewrites=[Rewrite("cursor", str(file.path), None, (a,), "")],
    )
    pinned = {name: {"command": new.command} for name in "ab"}
    settings = Settings.model_validate({"version": 1, "upstreams": pinned})

    await take_data(Workspace(tmp_path), journal, settings, file, b)

    assert content(target)["db"] == "today's"


async def test_a_tool_that_only_depends_on_the_package_gives_no_data(tmp_path):
    environments = tmp_path / "environments-v2/x"
    layouts = {
        "old": ({"notes-1": "Requires-Dist: notes[a]; extra == 'all'"}, "notes/db"),
        "other": ({"notes-1": "", "mailer-1": "Requires-Dist: Notes>=1"}, "mailer/token.json"),
        "new": ({"notes-2": ""}, None),
    }
    for name, (packages, written) in layouts.items():
        site = environments / name / "lib/python3.12/site-packages"
        for package, needs in packages.items():
            save(site / f"{package}.dist-info/METADATA", f"Name: {package[:-2]}\n{needs}")
            os.utime(save(site / f"{package}.dist-info/RECORD", ""), (1000, 1000))
        if written:
            os.utime(save(site / written, name), (2000, 2000 + len(name)))
    uv = f"[ $1 = cache ] && echo '{tmp_path}' || echo '{environments}/new/bin/python'"
    save(tmp_path / "bin/uv", f"#!/bin/sh\n{uv}").chmod(0o755)
    old, new = (
        Launch([str(tmp_path / "bin/uvx"), spec], {}, None, References(tmp_path))
        for spec in ("notes", "notes==2")
    )

    await carry_data(old, new)

    assert content(environments / "new").keys() == {"METADATA", "RECORD", "db"}


async def test_a_copy_that_fails_is_an_error(install):
    old, _ = install("notes", {"data/db": "mine"})
    new, _ = install("notes@2.0.0", {"data": "a file where the folder belongs"})

    with pytest.raises(UsageError, match="could not be copied"):
        await carry_data(old, new)


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("action", ["upgrade", "undo"])
async def test_upgrade_and_undo_keep_another_upstreams_data(install, tmp_path, action, is_shared):
    old, _ = install("notes@1.0.0", {"db": "a's"})
    new, target = install("notes@2.0.0", {"db": "b's"})
    pinned = {"a": {"command": old.command}, "b": {"command": new.command if is_shared else ["x"]}}
    save(tmp_path / "pratique.yaml", {"version": 1, "upstreams": pinned})
    workspace = Workspace(tmp_path)

    if action == "upgrade":
        services = SimpleNamespace(workspace=workspace, references=old.references)
        proposal = SimpleNamespace(review=SimpleNamespace(upstream="a", pins={}))
        await hand_over_data(services, Upgrade(old.package, new.package, proposal))
    else:
        entry = {"command": new.command[0], "args": new.command[1:]}
        file = HostFile.read(save(tmp_path / "h.json", {"mcpServers": {"a": entry}}))
        [place] = file.entries
        rewrite = Rewrite("cursor", str(file.path), None, (place,), "")
        journal = Journal(imports=[Import("cursor", str(file.path), place, "a", "")])
        await return_data(workspace, journal, rewrite, file)

    assert content(target)["db"] == ("b's" if is_shared else "a's")
