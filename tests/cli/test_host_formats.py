"""What each host means by its file is what `import` and `connect` make of it."""

import json
import os
import sys

import pytest

from pratique.manage.setup.hosts.known import HOSTS
from tests.cli.test_hosts import save, upstreams

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("home")]

URL = "https://mcp.example.com/mcp"
ACCEPT_ALL = {"enableAllProjectMcpServers": True}


def commands(*names):
    return {"mcpServers": {name: {"command": name} for name in names}}


async def test_a_server_that_the_host_would_not_start_is_skipped(proxy, home, tmp_path):
    app = tmp_path / "app"
    own = {"disabledMcpjsonServers": ["no1"], "disabledMcpServers": ["no2", "no3"]}
    projects = {str(app): commands("a", "no2") | own}
    save(home / ".claude.json", commands("b", "no3") | {"projects": projects})
    save(app / ".mcp.json", commands("c", "no1", "no4", "no5"))
    save(app / ".claude/settings.local.json", {"disabledMcpjsonServers": ["no4"]})
    save(home / ".claude/settings.json", {"disabledMcpjsonServers": ["no5"], **ACCEPT_ALL})
    save(
        home / ".gemini/settings.json", commands("d", "no6", "no7") | {"mcp": {"excluded": ["no6"]}}
    )
    save(home / ".gemini/mcp-server-enablement.json", {"no7": {"enabled": False}})
    allowed = {"mcp": {"allowed": ["e", "no6"]}}
    save(app / ".gemini/settings.json", commands("e", "no6", "no8") | allowed)

    (await proxy.cli("import", "--project", app)).succeeded()

    assert sorted(upstreams(proxy)) == list("abcde")


async def test_a_variable_of_the_entrys_own_is_left_for_the_command(proxy, tmp_path):
    arguments = ["--header", "Authorization:${AUTH}", "--key=${KEY}"]
    entry = {"command": "x", "args": arguments, "env": {"AUTH": "Bearer sesame", "KEY": "${KEY}"}}

    (await proxy.cli("import", save(tmp_path / "h.json", {"mcpServers": {"a": entry}}))).succeeded()

    assert upstreams(proxy)["a"]["command"][2:] == ("Authorization:${AUTH}", "--key=${env:KEY}")


async def test_a_sign_in_is_carried_over_beside_headers(proxy, start_upstream, tmp_path):
    urls = {"authorizationUrl": "https://id.example.com/a", "tokenUrl": "https://id.example.com/t"}
    oauth = {"clientId": "me", "scopes": ["read"], "callbackPort": 8080, "audiences": ["x"], **urls}
    region = {"headers": {"X-Region": "eu"}}
    servers = {
        "a": {"url": URL, "oauth": oauth, "headersHelper": "get-headers", **region},
        "b": (await start_upstream(token="x")).settings | region,
    }

    done = await proxy.cli("import", save(tmp_path / "h.json", {"mcpServers": servers}))
    (await proxy.cli("add", "c", "--url", URL, "--oauth", "--header", "X-Region: eu")).succeeded()

    a, b, c = (each["credential"] for each in upstreams(proxy).values())
    assert b == c == {"type": "oauth", **region}
    assert a == b | {
        "client_id": "me",
        "scopes": ("read",),
        "authorization_url": urls["authorizationUrl"],
        "token_url": urls["tokenUrl"],
        "redirect_url": "http://localhost:8080/callback",
    }
    assert "no use for audiences, headersHelper" in done.stdout


ENTRY = {"command": "x", "args": ["-v"], "env": {"A": "${env:B}"}}
OPENCODE = {"type": "local", "command": ["x", "-v"], "environment": {"A": "{env:B}"}}
FORMATS = {
    "opencode": ("opencode.jsonc", {"mcp": {"a": OPENCODE}}),
    "opencode-2": ("opencode.json", {"mcp": {"servers": {"a": OPENCODE}}}),
    "zed": (".zed/settings.json", {"context_servers": {"a": ENTRY, "extension": {"settings": {}}}}),
    "zed-older": (
        ".zed/settings.json",
        {"context_servers": {"a": {"command": {**ENTRY, "path": "x"}}}},
    ),
    "bare": (".mcp.json", {"a": ENTRY}),
}


@pytest.mark.parametrize("name", FORMATS)
async def test_each_format_is_read(proxy, tmp_path, name):
    file = save(tmp_path / FORMATS[name][0], FORMATS[name][1])

    (await proxy.cli("import", file)).succeeded()

    expected = {"command": ("x", "-v"), "env": ENTRY["env"], "cwd": str(tmp_path)}
    assert upstreams(proxy) == {"a": expected}


@pytest.mark.parametrize("name", ["settings.json", ".mcp.json", ".cursor/mcp.json"])
async def test_an_unknown_shape_fails(proxy, tmp_path, name):
    done = await proxy.cli("import", save(tmp_path / name, {"tools": {"a": ENTRY}}))

    assert done.status == 1 and "in a form that pratique knows" in done.stdout


async def test_a_variable_in_a_urls_host_gets_its_value(proxy, tmp_path):
    urls = {
        "a": "https://${input:host}/${env:P}",
        "b": "${BASE:-http://x/y}/mcp",
        "c": "${input:c}",
    }
    servers = {name: {"url": url, "oauth": False} for name, url in urls.items()}
    inputs = [{"id": "host", "default": "a.example.com"}]
    file = save(tmp_path / "h.json", {"servers": servers, "inputs": inputs})

    done = await proxy.cli("import", file, env={"BASE": "https://mcp.example.com"})

    assert upstreams(proxy) == {"a": {"url": "https://a.example.com/${env:P}"}, "b": {"url": URL}}
    assert done.status == 1 and "the host of its URL comes from c" in done.stdout


async def test_a_secret_in_a_url_from_a_variable_stays_out_of_the_settings(proxy, tmp_path):
    path = "s/Zk3x9QpL72mWv8RtY5nB1cD4/mcp"
    servers = {name: {"url": f"${{{name}}}", "oauth": False} for name in ("SECRET", "PLAIN")}
    file = save(tmp_path / "h.json", {"mcpServers": servers})
    values = {"SECRET": f"https://mcp.example.com/{path}", "PLAIN": f"{URL}?project=a"}

    (await proxy.cli("import", file, env=values)).succeeded()

    kept = ".pratique/secrets/SECRET/SECRET"
    assert upstreams(proxy) == {
        "SECRET": {"url": f"https://mcp.example.com/${{file:{kept}}}"},
        "PLAIN": {"url": values["PLAIN"]},
    }
    assert (proxy.root / kept).read_text() == path


async def test_a_host_without_variables_is_given_the_registry_but_no_password(proxy):
    values = {"UV_INDEX": "https://pypi.example.com/", "UV_INDEX_URL": "https://me:pw@example.com/"}
    options = [word for name in values for word in ("--env", f"{name}=${{env:{name}}}")]
    (await proxy.cli("add", "a", *options, "--", "x")).succeeded()

    done = await proxy.cli("connect", "claude-desktop", env=values)

    given = json.loads(done.succeeded().stdout)["mcpServers"]["a"]["env"]
    assert given["UV_INDEX"] == values["UV_INDEX"] and "UV_INDEX_URL" not in given


async def test_the_environment_is_built_as_the_host_builds_it(proxy, home, tmp_path):
    save(
        HOSTS["vscode"].files(home)[0], {"servers": {"v": {"command": "v", "env": {"PATH": "/v"}}}}
    )
    codex = '[mcp_servers.c]\ncommand = "c"\nenv_vars = ["SET", "UNSET"]\n'
    save(tmp_path / "codex/config.toml", codex)
    save(tmp_path / "claude/.claude.json", commands("moved"))
    moved = {"CODEX_HOME": str(tmp_path / "codex"), "CLAUDE_CONFIG_DIR": str(tmp_path / "claude")}

    done = await proxy.cli("import", env={"SET": "1", "KUBECONFIG": "/k", **moved})

    assert {name: each.get("env") for name, each in upstreams(proxy).items()} == {
        "moved": None,
        "v": {"PATH": "${env:PATH}:/v"},
        "c": {"SET": "${env:SET}"},
    }
    assert "KUBECONFIG" in done.stdout and "UNSET is not set" in done.stdout


async def test_a_relative_path_leads_where_it_did(proxy, home, tmp_path):
    entry = {"command": "x", "args": ["./notes.db", "."]}
    servers = {"anywhere": entry, "fixed": {**entry, "cwd": str(tmp_path)}}
    save(home / ".cursor/mcp.json", {"mcpServers": servers})

    (await proxy.cli("import")).succeeded()

    assert [each["command"][1:] for each in upstreams(proxy).values()] == [
        ("./notes.db", "."),
        (str(tmp_path / "notes.db"), str(tmp_path)),
    ]


async def test_a_teams_file_gets_no_personal_paths(proxy, start_upstream, home, tmp_path):
    servers = {"mcpServers": {"a": (await start_upstream()).settings}}
    shared, own = save(tmp_path / "app/.mcp.json", servers), save(home / ".claude.json", {"n": 1})
    await proxy.cli("import", shared)
    await proxy.approve("a")

    (await proxy.cli("connect", "claude-code", "--write")).succeeded()

    entry = json.loads(own.read_text())["projects"][str(shared.parent)]["mcpServers"]["a"]
    assert entry["command"] == sys.executable and json.loads(shared.read_text()) == servers
    (await proxy.cli("connect", "claude-code", "--undo")).succeeded()
    assert json.loads(own.read_text()) == {"n": 1}


async def test_an_entry_carries_pratiques_own_variables(proxy, calendar):
    await proxy.approve("calendar")
    keys = os.path.relpath(proxy.root / ".pratique/keys.json", proxy.root)

    done = await proxy.cli("connect", "opencode", env={"PRATIQUE_KEYS": keys})

    entry = json.loads(done.succeeded().stdout)["mcp"]["calendar"]
    assert entry["type"] == "local" and entry["command"][0] == sys.executable
    assert entry["environment"]["PRATIQUE_KEYS"] == str(proxy.root / keys)


async def test_a_value_of_another_type_keeps_its_meaning(proxy, tmp_path):
    text = f"""
        [mcp_servers]
        a = {{command = "x", env = {{SINCE = 2024-01-02}}}}
        b = {{url = "{URL}", oauth = {{clientId = "me", callbackPort = 8080.0}}}}
        off = {{command = "x", enabled = "false"}}
    """

    (await proxy.cli("import", save(tmp_path / "config.toml", text))).succeeded()

    a, b = upstreams(proxy).values()
    assert a["env"] == {"SINCE": "2024-01-02"}
    assert b["credential"]["redirect_url"] == "http://localhost:8080/callback"


@pytest.mark.parametrize(
    ("host", "keys"),
    [("zed", ["context_servers"]), ("opencode", ["mcp"]), ("opencode", ["mcp", "servers"])],
)
async def test_each_format_is_rewritten_and_restored(proxy, start_upstream, home, host, keys):
    document = {"a": {"type": "remote", **(await start_upstream()).settings}}
    for key in reversed(keys):
        document = {key: document}
    file = save(HOSTS[host].files(home)[0], document)
    await proxy.cli("import")
    await proxy.approve("a")

    (await proxy.cli("connect", host, "--write")).succeeded()

    assert sys.executable in file.read_text() and '"url"' not in file.read_text()
    assert "goes through pratique already" in (await proxy.cli("import")).stdout
    (await proxy.cli("connect", host, "--undo")).succeeded()
    assert json.loads(file.read_text()) == document


@pytest.mark.parametrize("is_trusted", [False, True])
async def test_a_projects_server_is_imported_once_accepted_or_named(
    proxy, home, tmp_path, is_trusted
):
    shared = save(tmp_path / "app/.mcp.json", commands("a", "b", "c"))
    own = {"enabledMcpjsonServers": ["a"], "hasTrustDialogAccepted": is_trusted}
    save(home / ".claude.json", {"projects": {str(shared.parent): own}})
    save(shared.parent / ".claude/settings.local.json", {"enabledMcpjsonServers": ["b"]})

    done = (await proxy.cli("import", "--project", shared.parent)).succeeded()

    assert list(upstreams(proxy)) == (["a", "b"] if is_trusted else ["a"])
    assert f"pratique import {shared}" in done.stdout
    (await proxy.cli("import", shared)).succeeded()
    assert list(upstreams(proxy)) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("host", "is_warned"), [("claude-desktop", True), ("codex", True), ("cursor", False)]
)
async def test_connect_names_a_variable_that_the_host_may_not_pass_on(proxy, host, is_warned):
    options = ["--env", "KEY=${env:MY_KEY}", "--env", "PATH=${env:PATH}:/x"]
    (await proxy.cli("add", "a", *options, "--", "x")).succeeded()

    done = (await proxy.cli("connect", host, env={"MY_KEY": "sesame"})).succeeded()

    assert ("a needs MY_KEY," in done.stderr and "${file:PATH}" in done.stderr) == is_warned
    assert "sesame" not in done.output and "MY_KEY, PATH" not in done.stderr


async def test_connect_warns_before_a_shared_file_gets_personal_paths(
    proxy, start_upstream, tmp_path
):
    servers = {"mcpServers": {"a": (await start_upstream()).settings}}
    await proxy.cli("import", save(tmp_path / "app/.cursor/mcp.json", servers))

    for flags in ([], ["--write"]):
        assert "don't commit them" in (await proxy.cli("connect", "cursor", *flags)).stderr
