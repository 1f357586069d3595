import asyncio
import stat
import tempfile
from pathlib import Path

import aiohttp
import psutil
import pytest

from pratique.core.refusals import Refusal, RefusalType
from pratique.net.http import HttpClient
from pratique.policy import managed
from pratique.workspace.problems import BrokenWorkspace
from tests.harness.waiting import eventually
from tests.policy.asking import INQUIRY, policies, tool


def children():
    return {child for child in psutil.Process().children() if child.name() == "opa"}


@pytest.fixture
async def running(serve):
    before = children()
    engine = await serve(policies("allow if data.open", {"open": False}))
    [process] = children() - before
    [address] = [word for word in process.cmdline() if word.startswith("--addr=")]
    return engine, process, Path(address.removeprefix("--addr=unix://"))


async def test_a_dead_engine_refuses_and_then_comes_back(running):
    engine, process, _ = running
    process.kill()
    with pytest.raises(Refusal) as raised:
        await engine.decide(INQUIRY, tool("a"), {})
    assert raised.value.type is RefusalType.POLICY_UNAVAILABLE

    while process.is_running() or not engine.healthy():
        await asyncio.sleep(0.01)
    assert not (await engine.decide(INQUIRY, tool("a"), {})).allow


async def test_a_hung_engine_is_replaced(running, monkeypatch):
    monkeypatch.setattr(managed, "HUNG_AFTER", 0.1)
    engine, process, _ = running
    process.suspend()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(engine.hidden(INQUIRY, [tool("a")]), 0.1)

    await eventually(lambda: not process.is_running() and engine.healthy())
    assert not (await engine.decide(INQUIRY, tool("a"), {})).allow


async def test_the_socket_is_private_and_takes_no_changes(running):
    engine, process, socket = running
    assert stat.S_IMODE(socket.parent.stat().st_mode) == 0o700
    assert process.net_connections("inet") == []

    http = HttpClient(lambda: aiohttp.UnixConnector(str(socket)))
    for method, path, body in [
        ("PUT", "policies/extra", b"package pratique\nallow := true"),
        ("PUT", "data/open", b"true"),
        ("PUT", "data", b'{"open": true}'),
        ("DELETE", "policies/policies/main.rego", None),
    ]:
        assert (await http.fetch(method, f"http://opa/v1/{path}", body=body)).status == 400
    await http.close()
    assert not (await engine.decide(INQUIRY, tool("a"), {})).allow


async def test_closing_leaves_no_process_or_folder(running):
    engine, process, socket = running
    await engine.close()
    assert not process.is_running()
    assert not socket.parent.exists()
    assert not engine.healthy()


async def test_a_refused_policy_leaves_no_process(serve):
    before = children()
    with pytest.raises(BrokenWorkspace, match="grups"):
        await serve(policies('allow if "a" in input.caller.grups'))
    assert children() == before


async def test_a_long_temporary_folder_does_not_break_the_socket(serve, tmp_path, monkeypatch):
    long = tmp_path / ("x" * 120)
    long.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    assert (await serve(policies("allow := true"))).healthy()
