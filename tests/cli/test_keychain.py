"""Secrets in GNOME Keyring, on a D-Bus of the test's own."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile

import mcp
import pytest

from pratique.manage.setup.hosts.known import HOSTS
from tests.cli.test_hosts import save
from tests.harness.processes import run
from tests.harness.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("home")]

BUS = """<busconfig><type>session</type><listen>unix:path=%s/bus</listen><policy context="default">
<allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>"""
STORED = """
import json, secretstorage
found = secretstorage.search_items(secretstorage.dbus_init(), {"service": "pratique"})
print(json.dumps([each.get_secret().decode() for each in found]))
"""
BEARER = {"type": "static", "headers": {"Authorization": "Bearer ${keyring:notes}"}}


async def stored():
    """The secrets in the keychain, or None if it does not answer yet."""
    done = await run(sys.executable, "-c", STORED)
    return None if done.status else done.json


@pytest.fixture
async def keychain(home, monkeypatch):
    """The process of an unlocked keychain."""
    if not (shutil.which("gnome-keyring-daemon") and shutil.which("dbus-daemon")):
        pytest.skip("needs gnome-keyring and dbus-daemon")

    async def start(*command):
        process = await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.PIPE)
        stack.push_async_callback(process.wait)
        stack.callback(process.kill)
        return process

    async def answers():
        return await stored() is not None

    async with contextlib.AsyncExitStack() as stack:
        # A socket's path must be short.
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        monkeypatch.setenv("XDG_RUNTIME_DIR", folder)
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", f"unix:path={folder}/bus")
        monkeypatch.delenv("PYTHON_KEYRING_BACKEND")
        await start("dbus-daemon", f"--config-file={save(home / 'bus.conf', BUS % folder)}")
        await eventually(lambda: os.path.exists(f"{folder}/bus"), "the bus")
        daemon = await start("gnome-keyring-daemon", "--foreground", "--unlock", "-c", "secrets")
        daemon.stdin.write(b"password")
        daemon.stdin.close()
        await eventually(answers, "the keychain")
        yield daemon


async def test_setup_moves_a_secret_to_where_a_host_with_few_variables_finds_it(
    proxy, home, keychain, start_upstream
):
    notes = await start_upstream(token="opensesame")
    entry = {"url": notes.url, "headers": {"Authorization": "Bearer opensesame"}}
    file = save(HOSTS["cursor"].files(home)[0], {"mcpServers": {"notes": entry}})

    (await proxy.cli("setup", "--yes", "--workspace", proxy.root)).succeeded()

    assert await stored() == ["opensesame"] and not (proxy.root / ".pratique/secrets").exists()
    assert "${keyring:" in proxy.workspace.settings_file.read_text()
    launch = json.loads(file.read_text())["mcpServers"]["notes"]
    launch["env"]["XDG_CACHE_HOME"] = os.environ["XDG_CACHE_HOME"]
    async with mcp.Client(mcp.StdioServerParameters(**launch)) as client:
        answer = (await client.call_tool("echo", {"text": "say opensesame"})).content[0].text
    assert answer.startswith("say ") and "opensesame" not in answer

    (await proxy.cli("remove", "notes", "--yes")).succeeded()
    assert await stored() == []


async def test_a_keychain_that_hangs_holds_up_only_the_calls_that_need_it(
    proxy, calendar, keychain, start_upstream
):
    await proxy.add("notes", await start_upstream(token="second"), credential=BEARER)
    assert "pratique secret set notes" in (await proxy.cli("check", "--no-survey")).stderr
    saved = (await proxy.cli("secret", "set", "notes", input="second\n")).succeeded()
    assert saved.stdout == "${keyring:notes}\n"
    (await proxy.cli("approve", "--yes")).succeeded()
    (await proxy.cli("secret", "set", "notes", input="first")).succeeded()

    keychain.send_signal(signal.SIGSTOP)
    await proxy.serve()
    assert (await proxy.call("notes", "echo", text="x")).refusal == "credential-unavailable"
    assert (await proxy.call("calendar", "echo", text="x")).refusal is None

    async def is_served():
        return (await proxy.call("notes", "echo", text="x")).refusal is None

    keychain.send_signal(signal.SIGCONT)
    assert await stored() == ["first"] and not await is_served()
    (await proxy.cli("secret", "set", "notes", input="second")).succeeded()
    await eventually(is_served, "the new value", patience=40)
    (await proxy.cli("secret", "delete", "notes")).succeeded()
    assert await stored() == []


async def test_without_a_keychain_a_secret_goes_to_a_private_file(proxy, tmp_path):
    nowhere = {
        "PYTHON_KEYRING_BACKEND": None,
        "XDG_RUNTIME_DIR": tmp_path,
        "DBUS_SESSION_BUS_ADDRESS": f"unix:path={tmp_path}/bus",
    }
    (tmp_path / "bus").touch()

    done = await proxy.cli("secret", "set", "notes", input="swordfish\n", env=nowhere)

    file = proxy.root / ".pratique/secrets/notes"
    assert done.succeeded().stdout == "${file:.pratique/secrets/notes}\n"
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("swordfish", 0o600)
    for name, value in (("../keys.json", "x"), ("notes", "\n")):
        assert (await proxy.cli("secret", "set", name, input=value, env=nowhere)).status == 2
    assert file.read_text() == "swordfish"


async def test_import_falls_back_to_a_file_if_the_keychain_stays_locked(proxy, home, keychain):
    lock = "import secretstorage as s; s.get_default_collection(s.dbus_init()).lock()"
    (await run(sys.executable, "-c", lock)).succeeded()
    entry = {"command": "notes", "env": {"API_KEY": "opensesame"}}

    file = save(home / "host.json", {"mcpServers": {"notes": entry}})
    (await proxy.cli("import", file)).succeeded()

    assert (proxy.root / ".pratique/secrets/notes/API_KEY").read_text() == "opensesame"
