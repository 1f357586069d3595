"""The background proxy, with real relays and the processes that they start."""

import asyncio
import os
import shutil
import signal
import stat
import sys
from pathlib import Path

import aiohttp
import psutil
import pytest

import pratique
from tests.harness import programs
from tests.harness.host import ASKABLE
from tests.harness.processes import background_pid, run
from tests.harness.proxy import Proxy
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

SESSION = "2025-11-25"
PRISONER = [sys.executable, "-I", "-S", str(Path(__file__).parents[2] / "fixtures/prisoner.py")]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def kill(proxy):
    """Kill the background proxy, and wait until it and all that it started have gone."""
    process = psutil.Process(background_pid(proxy.root))
    family = [each.pid for each in (process, *process.children(recursive=True))]
    process.send_signal(signal.SIGKILL)
    await eventually(lambda: not any(map(is_running, family)), "its processes to end")


@pytest.fixture
async def child(proxy, start_upstream):
    return await proxy.add("calendar", await start_upstream("stdio"), approve=True)


async def test_ten_relays_start_one_proxy_with_one_opa_even_in_a_deep_folder(tmp_path):
    proxy = Proxy(tmp_path / ("deep" * 30) / "workspace")
    try:
        hosts = await asyncio.gather(*(proxy.host(None, SESSION, over="stdio") for _ in range(10)))

        [process] = [
            each
            for each in psutil.process_iter(["cmdline"])
            if {"pratique.cli.background", str(proxy.root)} <= set(each.info["cmdline"] or ())
        ]
        assert [each.name() for each in process.children()].count("opa") == 1
        assert [await host.tool_names() for host in hosts] == [[]] * 10
        assert stat.S_IMODE((proxy.root / ".pratique/proxy.sock").stat().st_mode) == 0o600
    finally:
        await proxy.aclose()


async def test_a_relay_imports_no_library():
    code = "import sys, pratique.cli, pratique.relay.stdio; print(*sys.modules)"
    root = Path(pratique.__file__).parents[1]

    done = await run(sys.executable, "-S", "-c", code, cwd=root)

    assert {"asyncio", "subprocess"}.isdisjoint(done.succeeded().stdout.split())


async def test_each_child_has_its_own_hosts_folder_variables_and_log(proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "token-of-the-review")
    settings = {"env": {"API_TOKEN": "${env:API_TOKEN}"}, "shared": True, "revisions": [SESSION]}
    await proxy.add("server", command=PRISONER, approve=True, **settings)
    inside = proxy.root.parent
    first, second, third = [
        await proxy.host("server", over="stdio", cwd=cwd, env=env)
        for cwd, env in (
            (inside, {"API_TOKEN": "secret-of-the-first", "LC_PAPER": "C"}),
            (tmp_path.parent, {"API_TOKEN": "secret-of-the-second", "LC_PAPER": None}),
            (inside, {"API_TOKEN": None}),
        )
    ]

    code = "result = os.getcwd(), os.environ['API_TOKEN'][-6:], os.environ.get('LC_PAPER')"
    assert (await first.call("run", code=code)).text == f"did: ('{inside}', '-first', 'C')"
    assert (await second.call("run", code=code)).text == f"did: ('{inside.parent}', 'second', None)"
    assert "API_TOKEN is not set" in (await third.call("run", code=code)).text

    code = "result = os.environ['API_TOKEN']; print('I have', result, file=sys.stderr)"
    assert "secret-of" not in (await second.call("run", code=code)).text
    await eventually(lambda: "server: I have" in second.wire.stderr)
    assert "secret-of" not in second.wire.stderr
    assert "I have" not in first.wire.stderr


async def test_a_relative_path_is_checked_from_its_own_hosts_folder(proxy, child, tmp_path):
    child.tool("write_file", effect="write", properties={"path": {"type": "string"}})(_done)
    await proxy.approve("calendar")
    (tmp_path / "project").mkdir()
    outside = await proxy.host("calendar", over="stdio", cwd=tmp_path / "project")
    inside = await proxy.host("calendar", over="stdio", cwd=proxy.root)

    assert (await outside.call("write_file", path="pratique.yaml")).text == "done"
    assert (await inside.call("write_file", path="pratique.yaml")).refusal == "protected"


async def _done(call):
    return "done"


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
async def test_a_confined_child_cannot_reach_the_socket(proxy):
    await proxy.add("server", command=PRISONER, revisions=[SESSION], approve=True)
    await proxy.add("free", command=PRISONER, revisions=[SESSION], confine=False, approve=True)
    env = {"PATH": f"{programs.conda('bubblewrap=0.11')}:{os.environ['PATH']}"}
    free = await proxy.host("free", over="stdio", cwd=proxy.root)
    confined = await proxy.host("server", over="stdio", cwd=proxy.root, env=env)
    code = "result = socket.socket(socket.AF_UNIX).connect('.pratique/proxy.sock')"

    assert (await free.call("run", code=code)).text == "did: None"
    assert "FileNotFoundError" in (await confined.call("run", code=code)).text


async def test_a_call_in_flight_when_the_proxy_is_killed_is_not_sent_again(proxy, child, era):
    host = await proxy.host("calendar", era, over="stdio")
    await host.call("echo", text="x")
    waiting = host.start(host.call("wait"))
    await eventually(lambda: child.blocked)

    await kill(proxy)

    refusal = (await waiting).refusal_details
    assert (refusal["type"], refusal["may_have_been_sent"]) == ("outcome-unknown", True)
    reply = await host.call("echo", text="again")
    assert "again" in reply.text
    assert reply.result["_meta"]["pratique/notice"]["type"] == "state-lost"
    assert [call.params["name"] for call in child.calls] == ["echo", "wait", "echo"]


async def test_a_silent_hosts_session_goes_on_under_the_next_proxy(proxy, calendar):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", SESSION, over="stdio")
    await host.listen("calendar://today")

    await kill(proxy)
    (await proxy.cli("stdio", "--workspace", proxy.root)).succeeded()

    await host.hears("tools/list_changed")
    await eventually(
        lambda: calendar.update_resource("calendar://today", "x") or host.heard("resources/updated")
    )


async def test_a_late_answer_to_a_dead_proxys_question_approves_nothing(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.configure(approvals={"wait": "30s"})
    await proxy.policy('confirm contains "sure?" if input.target.name == "create_event"')
    answers = []

    def answer(method, params):
        answers.append(asyncio.get_running_loop().create_future())
        return answers[-1]

    host = await proxy.host("calendar", SESSION, over="stdio", capabilities=ASKABLE, answer=answer)
    host.start(host.call("create_event", title="harmless"))
    await eventually(lambda: answers)
    await kill(proxy)
    await host.hears("cancelled")
    second = host.start(host.call("create_event", title="harmful"))
    await eventually(lambda: answers[1:])

    answers[0].set_result({"action": "accept", "content": {}})
    await host.request("ping")
    answers[1].set_result({"action": "decline"})

    assert (await second).refusal == "denied"
    assert calendar.calls == []


async def test_an_edit_applies_at_once_and_keeps_the_child(proxy, child):
    host = await proxy.host("calendar", over="stdio")
    await host.call("echo", text="x")

    await proxy.policy('deny contains "no" if input.target.name == "create_event"')

    async def is_denied():
        return (await host.call("create_event", title="x")).refusal == "denied"

    await eventually(is_denied)
    await host.call("echo", text="x")
    assert len({id(call.connection) for call in child.calls}) == 1


async def test_stop_lets_a_call_finish_and_the_next_request_starts_a_proxy(proxy, child):
    host = await proxy.host("calendar", SESSION, over="stdio")
    waiting, pid = host.start(host.call("wait")), background_pid(proxy.root)
    await eventually(lambda: child.blocked)
    ports = psutil.Process(pid).net_connections

    stopping = asyncio.create_task(proxy.cli("stop"))
    await eventually(lambda: not (proxy.root / ".pratique/proxy.sock").exists())
    assert len([each for each in ports() if each.status == "LISTEN"]) == 1  # The console's.
    child.release()

    assert (await waiting).refusal is None
    assert "has stopped" in (await stopping).succeeded().stdout
    await eventually(lambda: not is_running(pid))
    assert "No background proxy" in (await proxy.cli("stop")).succeeded().stdout
    assert "echo" in await host.tool_names()


async def test_an_upgrade_replaces_the_proxy_under_a_running_host(proxy, child, tmp_path):
    copy = shutil.copytree(Path(pratique.__file__).parent, tmp_path / "site/pratique")
    host = await proxy.host("calendar", SESSION, over="stdio", env={"PYTHONPATH": copy.parent})
    old = background_pid(proxy.root)

    (copy / "__init__.py").write_text('VERSION = "99.0.0.1"\n')
    await eventually(lambda: not is_running(old), "the old proxy to end")
    assert (await host.call("echo", text="x")).text == "x"

    # Another installation takes over too, and the first host follows it.
    other = await proxy.host(None, SESSION, over="stdio")
    assert other.introduction["serverInfo"]["version"] == pratique.VERSION
    assert "echo" in await host.tool_names()


async def test_it_ends_when_it_has_been_idle(proxy, tmp_path):
    copy = shutil.copytree(Path(pratique.__file__).parent, tmp_path / "site/pratique")
    with (copy / "server/background.py").open("a") as file:
        file.write("IDLE = 1\n")
    host = await proxy.host(None, SESSION, over="stdio", env={"PYTHONPATH": copy.parent})
    pid = background_pid(proxy.root)
    await asyncio.sleep(2.5)
    assert is_running(pid)

    await host.close()

    await eventually(lambda: not is_running(pid), "the proxy to end")


async def test_mistakes_are_explained(proxy, calendar, tmp_path):
    async def stdio(name, folder=proxy.root):
        done = await proxy.cli("stdio", name, "--workspace", folder)
        assert done.stdout == ""
        return done.status, done.stderr

    status, said = await stdio("calendar", tmp_path)
    assert (status, "is not a workspace" in said) == (2, True)
    assert await stdio("calender") == (
        2,
        'error: pratique.yaml has no upstream "calender". Did you mean "calendar"?\n',
    )
    await proxy.cli("stop")
    proxy.write("pratique.yaml", "version: 1\nupstream: {}\n")
    assert await stdio("calendar") == (1, (await proxy.cli("review")).stderr)


async def test_console_starts_the_proxy_unless_callers_need_tokens(proxy, provider):
    for _ in range(2):
        address = (await proxy.cli("console")).succeeded().stdout.strip()
        async with aiohttp.ClientSession() as browser:
            async with browser.get(address) as page:
                assert page.status == 200
            async with browser.post(address.partition("/enter")[0] + "/mcp", json={}) as page:
                assert page.status == 401
        await kill(proxy)

    await proxy.trust(provider)
    await proxy.host(None, SESSION, over="stdio")
    assert psutil.Process(background_pid(proxy.root)).net_connections() == []
    assert "pratique serve" in (await proxy.cli("console")).stderr
