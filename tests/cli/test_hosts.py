"""`import` and `connect`, on files as people keep them."""

import json
import os
import stat
import sys
import tomllib

import pytest

from pratique.manage.review.reviews import quietly
from pratique.manage.setup.hosts import connecting, jsonc, restoring
from pratique.manage.setup.hosts.changes import diff
from pratique.manage.setup.hosts.hostfile import HostFile
from pratique.manage.setup.hosts.importing import import_files
from pratique.manage.setup.hosts.known import HOSTS
from pratique.workspace.load import load_settings
from pratique.workspace.problems import BrokenWorkspace

KEY = "sk-live-0123456789abcdefghijklmnop"

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("home")]


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = (
        content
        if isinstance(content, str | bytes)
        else json.dumps(content, indent=2, ensure_ascii=False)
    )
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def upstreams(proxy):
    settings = load_settings(proxy.workspace)
    return {
        name: each.model_dump(exclude_defaults=True) for name, each in settings.upstreams.items()
    }


def snapshot(root):
    return {
        path: path.read_bytes()
        for path in root.rglob("*")
        if path.is_file() and "store" not in path.name and ".db" not in path.name
    }


async def test_every_hosts_file_is_found_and_a_second_run_changes_nothing(proxy, home, tmp_path):
    project, static = tmp_path / "app", {"Authorization": "Bearer ${env:TOKEN}"}
    files = {name: host.files(project) for name, host in HOSTS.items()}
    save(
        files["claude-desktop"][0],
        {"mcpServers": {"git": {"command": "git-a"}, "Café Notes": {"command": "notes"}}},
    )
    save(
        files["cursor"][0],
        {"mcpServers": {"git": {"command": "git-b"}, "off": {"command": "x", "disabled": True}}},
    )
    save(
        files["windsurf"][0],
        {
            "mcpServers": {
                "git": {"command": "git-a"},
                "w": {"serverUrl": "https://w.example.com", "headers": static},
            }
        },
    )
    save(
        files["gemini"][0],
        {
            "mcpServers": {
                "g": {
                    "httpUrl": "https://g.example.com",
                    "headers": {"Authorization": "Bearer $TOKEN"},
                }
            }
        },
    )
    save(
        files["claude-code"][0],
        {
            "projects": {
                str(project): {"mcpServers": {"日本": {"command": "cmd", "args": ["/c", "j"]}}}
            }
        },
    )
    save(
        files["codex"][0],
        '[mcp_servers.c]\nurl = "https://c.example.com"\nbearer_token_env_var = "TOKEN"\n',
    )
    save(project / ".env", "DB_PASSWORD='correct horse'\n")
    entry = '{"command": "v", "args": ["${workspaceFolder}/src",], "env": {"K": "${input:key}"}, '
    entry += '"envFile": "${workspaceFolder}/.env"}'
    save(files["vscode"][1], f'// mine\n{{"servers": {{"v": {entry}, /* more */}}, "inputs": []}}')
    proxy.write("pratique.yaml", "# keep me\nversion: 1\nupstreams:  # and me\n")

    done = (await proxy.cli("import", "--project", project)).succeeded()

    credential = {"type": "static", "headers": static}
    secrets = {
        "DB_PASSWORD": "${file:.pratique/secrets/v/DB_PASSWORD}",
        "K": "${file:.pratique/secrets/v/key}",
    }
    assert upstreams(proxy) == {
        "git": {"command": ("git-a",)},
        "Cafe-Notes": {"command": ("notes",)},
        "server": {"command": ("j",), "cwd": str(project)},
        "git-cursor": {"command": ("git-b",)},
        "v": {"command": ("v", f"{project}/src"), "cwd": str(project), "env": secrets},
        **{
            name: {"url": f"https://{name}.example.com", "credential": credential} for name in "gcw"
        },
    }
    assert (
        (proxy.root / "pratique.yaml")
        .read_text()
        .startswith("# keep me\nversion: 1\nupstreams:  # and me\n")
    )
    assert "The host asks for key" in done.stdout and "It is disabled" in done.stdout
    before = snapshot(proxy.root)
    assert (
        "Nothing was added" in (await proxy.cli("import", "--project", project)).succeeded().stdout
    )
    assert snapshot(proxy.root) == before


async def test_inline_secrets_move_to_private_files(proxy, tmp_path):
    arguments = [
        "--api-key",
        "hunter2hunter2",
        "--token=abcdefgh12",
        "postgres://me:swordfish99@db/app",
        "--port",
        "5432",
    ]
    servers = {
        "a": {
            "command": "a",
            "args": arguments,
            "env": {"OPENAI": KEY, "LOG": "debug", "KEY_FILE": "/etc/key"},
        },
        "b": {
            "url": "https://b.example.com/mcp?apiKey=zzzzzzzz9&v=2",
            "headers": {"Authorization": "Bearer opensesame"},
        },
    }

    done = (
        await proxy.cli("import", save(tmp_path / "host.json", {"mcpServers": servers}))
    ).succeeded()

    shown = (proxy.root / "pratique.yaml").read_text() + done.output
    assert not any(
        secret in shown
        for secret in (KEY, "hunter2", "abcdefgh", "swordfish", "zzzz", "opensesame")
    )
    expand, (a, b) = (
        (await proxy.services()).references.expand,
        load_settings(proxy.workspace).upstreams.values(),
    )
    assert list(map(expand, a.command[1:])) == arguments and a.command[-1] == "5432"
    assert {name: expand(value) for name, value in a.env.items()} == servers["a"]["env"] and a.env[
        "KEY_FILE"
    ] == "/etc/key"
    assert (expand(b.url), expand(b.credential.headers["Authorization"])) == (
        servers["b"]["url"],
        "Bearer opensesame",
    )
    assert {
        stat.S_IMODE(each.stat().st_mode) for each in proxy.root.glob(".pratique/secrets/*/*")
    } == {0o600}


async def test_a_secret_is_known_by_any_of_its_usual_names(proxy, tmp_path):
    secrets = {name: f"value-of-{name}" for name in ("DB_PASS", "MYSQL_PWD", "GITHUB_PAT")}
    secrets["SLACK_WEBHOOK_URL"] = "https://hooks.example.com/services/T1/B2/c3"
    secrets["DETA_PROJECT_KEY"] = "a0abcyxz_aSecretValue"
    ordinary = {
        "SONAR_PROJECT_KEY": "com.acme:my-app-2",
        "GIT_AUTHOR": "ann",
        "SESSION_TTL": "30m",
        "AUTH_URL": "https://example.com/in",
    }
    servers = {"a": {"command": "a", "env": secrets | ordinary}}

    (await proxy.cli("import", save(tmp_path / "host.json", {"mcpServers": servers}))).succeeded()

    written = load_settings(proxy.workspace).upstreams["a"].env
    assert {name for name, value in written.items() if value.startswith("${")} == {*secrets}
    expand = (await proxy.services()).references.expand
    assert {name: expand(value) for name, value in written.items()} == secrets | ordinary


async def test_a_key_in_a_urls_path_is_a_secret_and_a_tenants_id_is_not(proxy, tmp_path):
    key, tenant = "Zk3q9XvB7mT2pL8wR5nY1cD4", "8f14e45f-ceea-467f-a9d1-0c3b7a2d6e90"
    url = f"https://mcp.example.com/{tenant}/Sales_Analytics_MCP_Server_v2/{key}/mcp?v=2"
    servers = {"a": {"url": url, "oauth": False}}

    (await proxy.cli("import", save(tmp_path / "host.json", {"mcpServers": servers}))).succeeded()

    written = load_settings(proxy.workspace).upstreams["a"].url
    assert key not in written and f"{tenant}/Sales_Analytics" in written
    assert (await proxy.services()).references.expand(written) == url


async def test_add_warns_of_a_secret_in_a_command(proxy):
    done = (await proxy.cli("add", "a", "--", "server", "--api-key", "hunter2hunter2")).succeeded()

    assert "command[2] is now written in pratique.yaml" in done.output


async def test_the_same_entry_in_two_projects_is_two_servers(proxy, tmp_path):
    servers = {"mcpServers": {"db": {"command": "python3", "args": ["server.py"], "cwd": "."}}}
    files = [
        save(tmp_path / each, servers)
        for each in ("a/.mcp.json", "b/.mcp.json", "b/.cursor/mcp.json")
    ]

    for file in files:
        (await proxy.cli("import", file)).succeeded()

    folders = [each.cwd for each in load_settings(proxy.workspace).upstreams.values()]
    assert folders == [str(tmp_path / "a"), str(tmp_path / "b")]


async def test_another_program_with_the_words_of_a_relay_is_imported(proxy, tmp_path):
    words = ["stdio", "x", "--workspace", "/srv/x"]
    servers = {
        "other": {"command": "code-server", "args": ["--transport", *words]},
        "ours": {"command": "/usr/bin/pratique", "args": words},
    }

    (await proxy.cli("import", save(tmp_path / "host.json", {"mcpServers": servers}))).succeeded()

    assert list(load_settings(proxy.workspace).upstreams) == ["other"]


async def test_a_secret_that_a_person_filled_in_outlasts_a_mended_entry(proxy, tmp_path):
    async def take(command):
        entry = {"command": command, "env": {"TOKEN": "${input:token}"}}
        file = save(tmp_path / "host.json", {"mcpServers": {"k": entry}})
        renewing = [(str(file), ("mcpServers", "k"))]
        await import_files(
            await proxy.services(), [file], tmp_path, is_named=True, renewing=renewing
        )

    await take("misspelt")
    (secret := proxy.root / ".pratique/secrets/k/token").write_text("typed by hand")
    await take("server")

    assert load_settings(proxy.workspace).upstreams["k"].command == ("server",)
    assert secret.read_text() == "typed by hand"


def test_a_diff_masks_the_secrets_of_an_entry_that_cannot_be_imported(tmp_path):
    entry = {
        "command": "a",
        "args": ["--api-key", "sunshine12", "--pass=moonlight"],
        "envFile": "missing.env",
    }
    before = HostFile.read(save(tmp_path / "host.json", {"mcpServers": {"a": entry}}))

    shown = "\n".join(diff(before, before.with_entries({("mcpServers", "a"): None})))

    assert "--api-key" in shown and "sunshine" not in shown and "moonlight" not in shown


async def test_an_empty_name_approves_nothing(proxy, calendar):
    done = await proxy.cli("approve", "", "--effect", "read", "--yes")

    assert done.status and not (proxy.root / "registry/calendar.json").exists()


async def test_a_server_that_asks_for_a_sign_in_gets_an_oauth_credential(
    proxy, start_upstream, tmp_path
):
    servers = {
        "open": (await start_upstream()).settings,
        "closed": (await start_upstream(token="x")).settings,
    }

    done = await proxy.cli("import", save(tmp_path / "host.json", {"mcpServers": servers}))

    assert [each.get("credential") for each in upstreams(proxy).values()] == [
        None,
        {"type": "oauth"},
    ]
    assert "pratique login closed" in done.stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"mcpServers": {}}'.encode("utf-16"), "not UTF-8"),
        ('{"mcpServers": {\n"a": {"command": "x"}\n"b": {}}}', "line 3"),
        ('{"mcpServers": {"a": {}, "a": {}}}', "duplicate key"),
        ('{"mcpServers": []}', "not an object"),
        ('{"mcpServers": {"a": {"args": []}}}', "either a command or a URL"),
    ],
)
async def test_a_broken_file_names_its_cause(proxy, tmp_path, content, cause):
    done = await proxy.cli("import", save(tmp_path / "host.json", content))

    assert done.status == 1 and cause in done.stdout and "Traceback" not in done.output


@pytest.fixture
async def imported(proxy, home, start_upstream):
    """Import and approve a host's file that lists one working server and one broken one."""

    async def imported(host, template):
        good, bad = await start_upstream(), await start_upstream()
        file = save(
            HOSTS[host].files(home)[0], template.replace("GOOD", good.url).replace("BAD", bad.url)
        )
        (await proxy.cli("import")).succeeded()
        bad.down = True
        assert (await proxy.cli("approve", "--yes")).status == 1
        return file

    return imported


JSON = """{
\t// my servers
\t"mcpServers": {
\t\t"Café": {"url": "GOOD", "headers": {"X-Key": "opensesame"}, "timeout": 9}, // works
\t\t"bad": {"url": "BAD"},
\t},
\t"theme": "dark"
}
"""


@pytest.mark.parametrize(
    "saved", [JSON, "\ufeff" + JSON.replace("\n", "\r\n")], ids=["clean", "bom-crlf"]
)
async def test_write_rewrites_what_passes_and_undo_restores_every_byte(proxy, imported, saved):
    file = await imported("cursor", saved)
    original = file.read_bytes()
    printed = json.loads((await proxy.cli("connect", "cursor")).succeeded().stdout)
    assert file.read_bytes() == original

    done = await proxy.cli("connect", "cursor", "--write")

    text = file.read_bytes().decode()
    servers = jsonc.loads(text.removeprefix("\ufeff"))["mcpServers"]
    launch = ["-P", "-m", "pratique", "stdio", "Cafe", "--workspace", str(proxy.root)]
    assert (
        servers["Café"]
        == printed["mcpServers"]["Café"]
        == {"timeout": 9, "command": sys.executable, "args": launch}
    )
    assert "url" in servers["bad"] and done.status == 1 and "bad is left as it was" in done.stderr
    assert "// my servers" in text and "// works" in text and "opensesame" not in text + done.output
    assert (text[0] == "\ufeff", "\n" not in text.replace("\r\n", "")) == (saved != JSON,) * 2
    assert "It is unchanged" in (await proxy.cli("connect", "cursor", "--write")).stdout
    assert "Nothing was added" in (await proxy.cli("import")).stdout

    (await proxy.cli("connect", "cursor", "--undo")).succeeded()
    assert file.read_bytes() == original


async def test_undo_keeps_what_the_host_wrote_meanwhile(proxy, imported):
    toml = (
        '# mine\nmodel = "a"\n\n[mcp_servers.good]  # works\nurl = "GOOD"\n'
        "startup_timeout_sec = 9\n"
    )
    toml += '\n[mcp_servers.bad]\nurl = "BAD"\n'
    file = await imported("codex", toml)
    original = tomllib.loads(file.read_text())

    await proxy.cli("connect", "codex", "--write")
    assert tomllib.loads(file.read_text())["mcp_servers"]["good"].keys() == {
        "command",
        "args",
        "startup_timeout_sec",
    }
    file.write_text(file.read_text().replace('"a"', '"b"'))
    (await proxy.cli("connect", "codex", "--undo")).succeeded()

    assert (
        tomllib.loads(file.read_text()) == {**original, "model": "b"}
        and "# works" in file.read_text()
    )


async def test_a_failed_write_leaves_the_original_whole(proxy, imported, monkeypatch):
    file = await imported("cursor", JSON)
    original, services, sync = file.read_bytes(), await proxy.services(), os.fsync

    def full_disk(descriptor):
        if any(
            os.path.samestat(os.fstat(descriptor), each.stat()) for each in file.parent.iterdir()
        ):
            raise OSError(28, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(BrokenWorkspace, match="No space left"):
        await connecting.write(services, connecting.ConnectRequest(HOSTS["cursor"]), quietly)

    assert file.read_bytes() == original and list(file.parent.iterdir()) == [file]
    assert await restoring.undo(proxy.workspace, HOSTS["cursor"]) == []


async def test_a_team_gets_urls_and_a_registered_client(proxy, calendar, home, provider):
    await proxy.approve("calendar")
    await proxy.trust(provider, host_client_id="hosts")
    await proxy.configure(public_url="https://gate.example.com")
    file = save(HOSTS["vscode"].files(home)[0], {"servers": {"other": {"command": "x"}}})

    (await proxy.cli("connect", "vscode", "--write")).succeeded()

    entry = {
        "type": "http",
        "url": "https://gate.example.com/mcp/calendar",
        "oauth": {"clientId": "hosts"},
    }
    assert json.loads(file.read_text()) == {
        "servers": {"calendar": entry, "other": {"command": "x"}}
    }
    assert "as a connector" in (await proxy.cli("connect", "claude-desktop")).stderr


@pytest.mark.parametrize(
    "text",
    [
        '{"s": {"a": 1, "b": 2}}',
        '{\n  "s": {\n    "b": 2, // b\n    "a": "//,}"\n  }\n}',
        "",
        '{"s":{}}',
    ],
)
@pytest.mark.parametrize("value", [None, {"x": [1]}])
def test_an_edit_changes_one_member_and_leaves_valid_json(text, value):
    before = jsonc.loads(text).get("s", {})

    edited = jsonc.with_value(text, ("s", "a"), value)

    after = json.loads(edited.replace("// b", "")).get("s", {})
    assert after == {key: item for key, item in {**before, "a": value}.items() if item is not None}


async def test_a_host_is_given_a_tool_set_which_counts_as_guarded(proxy, calendar, monkeypatch):
    monkeypatch.setenv("CALENDAR_KEY", KEY)
    credential = {"type": "static", "headers": {"x-key": "${env:CALENDAR_KEY}"}}
    await proxy.change("calendar", credential=credential)
    await proxy.approve("calendar")
    sets = {"desk": {"tools": ["calendar/echo"]}, "typo": {"tools": ["calendar/ecko"]}}
    await proxy.configure(toolsets=sets)
    file = save(HOSTS["cursor"].files(proxy.root)[0], {"mcpServers": {}})
    original = file.read_bytes()

    done = await proxy.cli("connect", "cursor", "desk", "typo", "--write")

    [(name, entry)] = json.loads(file.read_text())["mcpServers"].items()
    assert (name, entry["args"][3:5]) == ("desk", ["stdio", "desk"])
    assert "CALENDAR_KEY" in entry["env"]
    assert done.status == 1 and "matches no approved tool" in done.stderr
    assert (await proxy.cli("status", "--json")).json["unguarded"] == []
    assert "Nothing was added" in (await proxy.cli("import")).stdout
    (await proxy.cli("disconnect")).succeeded()
    assert file.read_bytes() == original
