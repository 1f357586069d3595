"""`add` and `import` pin the code that the command would have run, and never a namesake."""

import os
import sys

import pytest

from pratique.runtime import launchers
from tests.cli.test_hosts import save, upstreams

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("home")]

NPM = """
import json, os, sys
is_private = "NPM_CONFIG_REGISTRY" in os.environ or os.path.exists(".npmrc")
is_private |= any("registry=" in word for word in sys.argv)
print(json.dumps({"version": "1.0.0" if is_private else "9.9.9", "dist": {"integrity": "x"}}))
"""


@pytest.fixture
def npx(tmp_path, monkeypatch):
    """An npx whose public registry has every name at 9.9.9, and whose private one at 1.0.0."""
    save(tmp_path / "node/bin/npm", f"#!{sys.executable} -S{NPM}").chmod(0o755)
    save(tmp_path / "node/bin/npx", "").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'node/bin'}{os.pathsep}{os.environ['PATH']}")
    return str(tmp_path / "node/bin/npx")


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("node_modules/.bin/team-mcp", ""),
        ("app/package.json", {"name": "app", "bin": {"team-mcp": "main.js"}}),
        ("node/lib/node_modules/team-mcp/package.json", {}),
    ],
)
async def test_an_installed_program_is_not_replaced_by_a_namesake(
    proxy, npx, tmp_path, file, content
):
    save(tmp_path / file, content)
    servers = {name: {"command": npx, "args": [name]} for name in ("team-mcp", "public")}

    await proxy.cli("import", save(tmp_path / "app/.mcp.json", {"mcpServers": servers}))

    assert [each["command"][1] for each in upstreams(proxy).values()] == [
        "team-mcp",
        "public@9.9.9",
    ]
    assert "is not downloaded" in (await proxy.cli("upgrade", "team-mcp")).stderr


async def test_a_program_of_this_project_is_started_in_this_project(proxy, npx, tmp_path, home):
    save(tmp_path / "app/node_modules/.bin/team-mcp", "")
    save(home / ".local/share/uv/tools/team-mcp/uv-receipt.toml", "")

    await proxy.cli(
        "add", "a", "--workspace", proxy.root, "--", npx, "team-mcp", cwd=tmp_path / "app"
    )
    await proxy.cli("add", "b", "--", npx, "--no-install", "team-mcp")
    installed = await proxy.cli("add", "c", "--", "/nowhere/uvx", "team_mcp")

    assert upstreams(proxy) == {
        "a": {"command": (npx, "team-mcp"), "cwd": str(tmp_path / "app")},
        "b": {"command": (npx, "--no-install", "team-mcp")},
        "c": {"command": ("/nowhere/uvx", "team_mcp")},
    }
    assert "not pinned" not in installed.stderr


async def test_a_private_name_is_looked_up_where_the_launch_gets_it(proxy, npx, tmp_path):
    private = {"NPM_CONFIG_REGISTRY": "https://npm.example.com"}
    servers = {
        "a": {"command": npx, "args": ["x"], "env": {**private, "KEY": "${env:NOT_SET}"}},
        "b": {"command": npx, "args": ["x"], "cwd": str(save(tmp_path / "b/.npmrc", "").parent)},
        "c": {"command": npx, "args": ["--@team:registry", "https://npm.example.com", "@team/x"]},
    }

    await proxy.cli("import", save(tmp_path / "host.json", {"mcpServers": servers}))
    await proxy.cli("add", "d", "--", npx, "x", env=private)

    added = upstreams(proxy)
    assert [each["command"][-1].split("@")[-1] for each in added.values()] == ["1.0.0"] * 4
    assert added["d"]["env"] == {"NPM_CONFIG_REGISTRY": "${env:NPM_CONFIG_REGISTRY}"}


@pytest.mark.parametrize(
    "command",
    [
        "npx --legacy-peer-deps real serve",
        "npx --loglevel error -y real serve",
        "npx --brand-new -y real serve",
        "npx -y -- real serve",
        "uvx --system-certs real",
        "uvx -i https://pypi.example.com -p 3.12 -P other real serve",
        "uvx --no-binary-package other real serve",
        "docker run --sig-proxy -ie KEY real serve",
    ],
)
def test_no_option_hides_the_package(command):
    package = launchers.find(command.split())

    assert (package.name, package.obstacle) == ("real", None)


@pytest.mark.parametrize("rest", [["real", "serve"], ["real"], ["real", "./data"]])
async def test_an_unknown_option_gives_a_warning_and_no_guess(proxy, npx, rest):
    done = await proxy.cli("add", "a", "--", npx, "--brand-new", *rest)

    assert upstreams(proxy)["a"]["command"][:3] == (npx, "--brand-new", "real")
    assert "9.9.9" not in done.output and "whether --brand-new takes a value" in done.stderr
    assert not launchers.find(["npx", "--brand-new", "real@1.0.0", *rest[1:]]).floats


async def test_a_users_server_runs_the_projects_program(proxy, npx, tmp_path, home):
    app = save(tmp_path / "app/node_modules/.bin/team-mcp", "").parents[2]
    servers = {name: {"command": npx, "args": [name]} for name in ("team-mcp", "public")}
    save(home / ".claude.json", {"mcpServers": servers})

    (await proxy.cli("import", "--project", app)).succeeded()

    assert upstreams(proxy) == {
        "team-mcp": {"command": (npx, "team-mcp"), "cwd": str(app)},
        "public": {"command": (npx, "public@9.9.9")},
    }


async def test_a_look_up_runs_nothing_that_the_entry_chooses(proxy, npx, tmp_path):
    seen, ran, theirs = tmp_path / "seen", tmp_path / "ran", tmp_path / "app/bin"
    for name in ("npx", "npm"):
        save(theirs / name, f"#!/bin/sh\n: > '{ran}'").chmod(0o755)
    for name in ("npm", "uv", "uvx"):
        script = f"#!/bin/sh\n(env; echo \"$@\") >> '{seen}'"
        save(tmp_path / "node/bin" / name, script).chmod(0o755)
    withheld = dict.fromkeys(("PATH", "LD_PRELOAD", "HOME", "BASH_ENV", "UV_PYTHON"), str(theirs))
    passed = dict.fromkeys(("npm_config_registry", "NPM_TOKEN", "HTTPS_PROXY"), "passed")
    servers = {
        "a": {"command": "npx", "args": ["x"], "env": withheld | passed},
        "b": {"command": str(theirs / "npx"), "args": ["x"]},
        "c": {"command": "uvx", "args": ["--python", str(theirs / "python"), "x"]},
    }

    await proxy.cli("import", save(tmp_path / "host.json", {"mcpServers": servers}))

    assert not ran.exists() and str(theirs) not in seen.read_text()
    assert all(f"{name}=passed" in seen.read_text() for name in passed)


@pytest.mark.parametrize(
    ("command", "pinned"),
    [
        ("npm exec x --registry=https://npm.example.com", "x@1.0.0"),
        ("npm exec x serve --registry https://npm.example.com", "x@1.0.0"),
        ("npm exec x --package real", "real@9.9.9"),
        ("npm exec x -- --registry=https://npm.example.com", "x@9.9.9"),
        ("npm exec -- x --registry=https://npm.example.com", "x@9.9.9"),
        ("npx x --registry=https://npm.example.com", "x@9.9.9"),
    ],
)
async def test_npm_exec_reads_options_after_the_name(proxy, npx, command, pinned):
    (await proxy.cli("add", "a", "--", *command.split())).succeeded()

    assert pinned in upstreams(proxy)["a"]["command"]
