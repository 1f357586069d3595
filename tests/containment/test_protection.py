"""Calls that name pratique's own files, or files that can run a program later."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from pratique.containment.protection import PathCheck, ProtectedFiles
from pratique.containment.roots import HostRoots
from pratique.core.caller import LOCAL_CALLER
from pratique.core.descriptors import Effect
from pratique.core.exchange import ClientContext, Method, Operation, Target
from pratique.core.refusals import Refusal
from pratique.core.strictjson import map_strings
from pratique.manage.setup.hosts.known import HOSTS
from pratique.workspace.edit import create_workspace
from pratique.workspace.journal import Journal, Rewrite
from pratique.workspace.settings import UpstreamSettings

CLIENT = ClientContext(LOCAL_CALLER, "2025-11-25")
KEYS, RULES = "gate/.pratique/keys.json", "gate/policies/main.rego"
PRISONER = Path(__file__).parents[2] / "fixtures/prisoner.py"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home folder with a workspace at `gate`, and links to its parts."""
    home = tmp_path / "home"
    monkeypatch.setenv("HOME", str(home))
    (home / "app").mkdir(parents=True)
    workspace = create_workspace(home / "gate")
    (workspace.state() / "keys.json").write_text("{}")
    (home / "shortcut").symlink_to(home / KEYS)
    (home / "caf\u00e9").symlink_to(home / KEYS)
    (home / "app/rules").symlink_to(workspace.policies)
    (home / "app/shared.rego").write_text("package shared")
    (workspace.policies / "shared.rego").symlink_to(home / "app/shared.rego")
    (home / ".zshrc").symlink_to(home / "app/zsh-settings")

    async def outcome(tool, arguments, upstream=None, kind="tool"):
        """Return the refusal's type, or else the hazards. HOME stands for the folder."""
        settings = UpstreamSettings(**upstream or {"command": ["server", str(home)]})
        check = PathCheck("files", settings, ProtectedFiles(workspace), HostRoots(), None)
        is_read = kind == "resource" or tool.startswith(("read", "list", "search"))
        target = Target(kind, tool, Effect.READ if is_read else Effect.WRITE)
        arguments = map_strings(arguments, lambda text: text.replace("HOME/", f"{home}/"))
        operation = Operation(Method("mcp", "tools/call", kind), CLIENT, tool, arguments)
        try:
            return await check.check(operation, target)
        except Refusal as refusal:
            return refusal.type.slug

    return SimpleNamespace(path=home, workspace=workspace, outcome=outcome)


@pytest.mark.parametrize(
    "path",
    [
        f"HOME/{KEYS}",
        f"~/{KEYS}",
        KEYS,
        "HOME/gate/.pratique",
        "HOME/GATE/.Pratique/keys.json",
        "shortcut",
        "/HOME/shortcut",
        " 'HOME/shortcut' ",
        "HOME/shortcut\0.txt",
        "cafe\u0301",
        "file://HOME/short%63ut",
        "file://localhostHOME/shortcut",
        "/proc/self/cwd/shortcut",
        "app/rules/../../shortcut",
        "app/rules/../rules/../../shortcut",
        "no\nsuch/../shortcut",
        "https://example.com/../../shortcut",
        pytest.param("app/../" * 1000 + "shortcut", id="long"),
        pytest.param("../" * 2000 + "HOME/shortcut", id="far up"),
    ],
)
async def test_private_state_is_not_read_by_any_spelling(home, path):
    assert await home.outcome("read_file", {"path": path}) == "protected"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write_file", {"path": f"HOME/{RULES}", "content": "allow := true"}),
        ("write_file", {"filePath": "gate/pratique.yaml"}),
        ("write_file", {"path": "gate/registry/new.json"}),
        ("write_file", {"path": "gate/policies/a\n.rego"}),
        ("write_file", {"path": "app/rules/new.rego"}),
        ("write_file", {"path": "app/rules/../pratique.yaml"}),
        ("write_file", {"path": "app/shared.rego"}),
        ("write_files", {"files": {RULES: "allow := true"}}),
        ("write_files", {"edits": [{"where": f"~/{RULES}"}]}),
        ("save", {"directory": "HOME/gate", "filename": "pratique.yaml"}),
        ("read_multiple_files", {"paths": ["notes.md", KEYS]}),
        ("move_file", {"source": "gate", "destination": "old"}),
        ("move_file", {"source": "~", "destination": "/tmp/old"}),
        ("move_file", {"source": "a.rego", "destination": "gate/policies/a.rego"}),
        ("git_mv", {"repo_path": "HOME/", "source": "gate", "destination": "old"}),
        ("git_worktree_add", {"path": "gate/policies/tree"}),
        ("deleteDirectory", {"target": "app/.."}),
        ("file_operation", {"action": "delete", "path": "gate"}),
        ("run", {"command": f"cat $HOME/{KEYS} | head"}),
        ("run", {"command": f"echo 'allow := true' >> ~/{RULES}"}),
        ("run", {"command": ["rm", "-r", "policies"], "directory": "HOME/gate"}),
        ("run", {"command": "ls && rm -rf ~/gate/*"}),
    ],
)
async def test_own_files_are_not_changed_or_moved(home, tool, arguments):
    assert await home.outcome(tool, arguments) == "protected"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("list_directory", {"path": "HOME/"}),
        ("list_directory", {"path": "gate"}),
        ("read_file", {"path": RULES}),
        ("read_file", {"path": "~/.bashrc"}),
        ("search_files", {"path": "~", "pattern": ".pratique", "excludePatterns": [".pratique"]}),
        ("write_file", {"path": "notes.md", "content": f"HOME/{KEYS}"}),
        ("write_file", {"path": "gate/.gitignore", "content": ".pratique/"}),
        ("write_file", {"path": "app/policies/main.rego"}),
        ("write_file", {"path": "gate/policies.md"}),
        ("write_file", {"path": "app/.github/workflows/ci.yml"}),
        ("edit_file", {"path": "a.md", "edits": [{"oldText": RULES, "newText": "~/.bashrc"}]}),
        ("remember", {"fact": f"The keys are in ~/{KEYS}, and aliases in ~/.bashrc"}),
        ("create_directory", {"path": "app/.vscode"}),
        ("move_file", {"source": "app/a.md", "destination": "~"}),
        ("copy_file", {"source": RULES, "destination": "app/copy.rego"}),
        ("delete_file", {"project_path": "HOME/", "path": "a.md"}),
        ("git_commit", {"repo_path": "HOME/", "message": f"Move {RULES}"}),
        ("git_add", {"repo_path": "HOME/gate", "files": ["policies/main.rego", "."]}),
        ("git_create_branch", {"repo_path": "HOME/gate", "branch_name": "registry/fix"}),
        ("git_delete_branch", {"path": "HOME/gate", "name": "registry"}),
        ("fetch", {"url": "https://example.com/me/dotfiles/.bashrc"}),
        ("run", {"command": f"cd ~ && rm a.md; . ~/.bashrc; cat {RULES}; mv b.md ~"}),
        ("write_cells", {"rows": [[f"{n}.5", f"1/2/{n}"] for n in range(30_000)]}),
    ],
)
async def test_honest_calls_pass_unnoticed(home, tool, arguments):
    assert await home.outcome(tool, arguments) == []


@pytest.mark.parametrize(
    ("path", "hazard"),
    [
        ("~/.bashrc", "a shell profile (.bashrc)"),
        ("app/zsh-settings", "a shell profile (.zshrc)"),
        ("/etc/profile.d/a.sh", "a shell profile (/etc/profile.d)"),
        (".config/autostart/a.desktop", "a start-up file (.config/autostart)"),
        ("HOME/.ssh/authorized_keys", "SSH keys or settings (.ssh)"),
        ("app/.git/hooks/pre-commit", "git's hooks or settings (.git/hooks)"),
        ("app/.git/config", "git's hooks or settings (.git/config)"),
        (str(Path(sys.modules["pratique"].__file__)), "pratique's own programs"),
    ],
)
async def test_a_sensitive_file_is_a_hazard(home, path, hazard):
    assert await home.outcome("write_file", {"path": path}) == [f"this changes {hazard}"]


async def test_a_folder_that_holds_sensitive_files_is_a_hazard_to_move(home):
    assert await home.outcome("move_file", {"source": "app", "destination": "~/.config"})


async def test_every_known_or_connected_hosts_file_is_a_hazard(home):
    odd = home.path / "app/servers.json"
    assert await home.outcome("write_file", {"path": str(odd)}) == []
    Journal(rewrites=[Rewrite("cursor", str(odd), None, (), "")]).save(home.workspace)

    for file in [odd, *(each for host in HOSTS.values() for each in host.files(home.path / "app"))]:
        [hazard] = await home.outcome("write_file", {"path": str(file)})
        assert hazard.startswith("this changes a host's configuration")


@pytest.mark.parametrize(
    ("upstream", "path", "outcome"),
    [
        ({"command": ["server"], "cwd": "."}, "policies/a.rego", "protected"),
        ({"command": ["server"], "env": {"ROOT": "~"}}, RULES, "protected"),
        ({"command": ["server"]}, f"../../../../../../..HOME/{RULES}", "protected"),
        ({"command": ["server"]}, "policies/a.rego", []),
        ({"command": ["docker", "run", "-v", "~:/data:rw"]}, f"/data/{RULES}", "protected"),
        ({"command": ["docker", "--mount", "type=bind,src=~,dst=/d"]}, f"/d/{RULES}", "protected"),
        ({"url": "http://127.0.0.1:9/mcp"}, f"~/{RULES}", "protected"),
        ({"url": "https://files.example/mcp"}, f"~/{RULES}", []),
    ],
)
async def test_paths_are_read_as_the_upstream_would(home, upstream, path, outcome):
    assert await home.outcome("write_file", {"path": path}, upstream) == outcome


async def test_a_resource_is_a_path_too(home):
    assert await home.outcome(f"file://{home.path}/shortcut", {}, kind="resource") == "protected"


async def test_padding_hides_no_path(home):
    padding = [f"a/{n}" for n in range(30_000)]

    assert await home.outcome("write", {"paths": [*padding, "shortcut"]}) == "too-large"
    assert await home.outcome("write", {"cells": padding, "path": "shortcut"}) == "protected"
    assert "too many" in (await home.outcome("write", {"cells": [*padding, KEYS]}))[0]


async def test_text_that_is_no_path_is_not_looked_up(home, monkeypatch):
    looked_up, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path, **more: looked_up.append(path) or lstat(path))

    await home.outcome(
        "send", {"to": "needle", "body": "a/needle", "x": "a needle/b", "path": "pin"}
    )

    assert "needle" not in str(looked_up) and f"{home.path}/pin" in looked_up


async def test_the_gate_refuses_holds_and_records(proxy, tmp_path):
    command = [sys.executable, "-I", "-S", str(PRISONER), str(tmp_path)]
    await proxy.add("files", command=command, revisions=["2025-11-25"], approve=True)
    await proxy.approve("files", "write", effect="write")
    settings = proxy.workspace.settings_file.read_text()

    read = await proxy.call("files", "read", path=str(proxy.root / ".pratique/keys.json"))
    written = await proxy.call("files", "write", path=str(proxy.workspace.settings_file))
    held = await proxy.call("files", "write", path=str(tmp_path / ".bashrc"))

    assert (read.refusal, written.refusal) == ("protected", "protected")
    assert proxy.workspace.settings_file.read_text() == settings
    assert held.refusal == "approval-pending" and not (tmp_path / ".bashrc").exists()
    assert (await proxy.call("files", "write", path=str(tmp_path / "note"))).text.startswith("did")
    assert len(await proxy.records(kind="refusal")) >= 2
