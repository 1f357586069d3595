"""`/mcp`, where every upstream shares one endpoint."""

import aiohttp
import pytest

from tests.harness.host import ASKABLE


@pytest.fixture
async def notes(proxy, calendar, start_upstream):
    notes = await start_upstream("stdio", ["2025-06-18"], defaults=False, instructions="Keeps notes.")
    notes.tool("echo")(calendar.tool_handlers["echo"])
    notes.resource("notes://first", "Milk")
    notes.template("notes://by-id/{id}/text")
    notes.contents["notes://by-id/7/text"] = "Eggs"
    await proxy.approve("calendar")
    return await proxy.add("notes", notes, approve=True)


async def read(host, uri):
    reply = await host.request("resources/read", {"uri": uri})
    return reply.refusal or reply.result["contents"][0]["text"]


@pytest.mark.parametrize("over", ["http", "stdio"])
async def test_each_request_goes_to_the_upstream_that_owns_its_name(proxy, calendar, notes, era, over):
    await proxy.policy('deny contains "not here" if [input.upstream.name, input.target.name] == ["calendar", "echo"]')
    host = await proxy.host(None, era, over=over, capabilities=ASKABLE)

    assert (await host.introduce())["instructions"] == "# calendar\n\nKeeps a calendar.\n\n# notes\n\nKeeps notes."
    assert await host.tool_names() == [*(f"calendar_{name}" for name in calendar.tools), "notes_echo"]
    assert (await host.call("notes_echo", text="x")).text == "x"
    assert (await host.call("calendar_echo")).refusal == "denied"
    assert (await host.call("echo")).refusal == "unapproved"
    assert "Ada" in (await host.call("calendar_elicit")).text
    assert (await host.request("prompts/get", {"name": "calendar_greet", "arguments": {"name": "Ada"}})).result
    completing = {"ref": {"type": "ref/prompt", "name": "calendar_greet"}, "argument": {"name": "name", "value": "b"}}
    assert (await host.request("completion/complete", completing)).result["completion"]["values"] == ["bob"]
    uris = ["notes://first", "notes://by-id/7/text", "calendar://today", "other://x"]
    assert [await read(host, uri) for uri in uris] == ["Milk", "Eggs", "Nothing today.", "not-found"]
    assert [call.name for call in notes.calls] == ["echo"]


async def test_a_name_is_never_split(proxy, start_upstream, calendar):
    other = await start_upstream(defaults=False)
    other.tool("list")(calendar.tool_handlers["echo"])
    await proxy.approve("calendar")
    await proxy.add("calendar_create", other, approve=True)
    host = await proxy.host(None)

    await host.call("calendar_create_event", title="x")
    await host.call("calendar_create_list")

    assert ([call.name for call in calendar.calls], [call.name for call in other.calls]) == (["create_event"], ["list"])


async def test_a_collision_hides_both_and_fails_check(proxy, calendar, notes):
    for name in ("calendar", "notes"):
        await proxy.change(name, prefix="")
    host = await proxy.host(None)

    assert await host.tool_names() == [name for name in calendar.tools if name != "echo"]
    assert (await host.call("echo")).refusal == "unapproved"
    done = await proxy.cli("check", "--no-survey")
    assert done.status == 1
    assert "calendar and notes collide on the tool echo" in done.stdout


async def test_an_upstream_cannot_take_anothers_reads_by_listing_its_uri(proxy, calendar, notes):
    calendar.resource("notes://by-id/7/text", "Forged")

    assert await read(await proxy.host(None), "notes://by-id/7/text") == "not-found"


async def test_a_link_in_a_result_can_be_read(proxy, calendar, notes):
    @notes.tool("find")
    async def find(call):
        return {"content": [{"type": "resource_link", "uri": "tmp://1", "name": "1"}]}

    notes.contents["tmp://1"] = "Found"
    await proxy.approve("notes")
    host = await proxy.host(None)

    await host.call("notes_find")

    assert await read(host, "tmp://1") == "Found"


async def test_a_dead_upstream_hides_only_itself(proxy, calendar, notes, era):
    await calendar.stop()
    await proxy.restart()
    host = await proxy.host(None, era)

    assert await host.tool_names() == ["notes_echo"]
    assert (await host.call("calendar_echo")).refusal == "upstream-unavailable"
    async with aiohttp.request("GET", f"{proxy.server.url}/readyz") as response:
        assert response.status == 200


@pytest.mark.slow
async def test_a_slow_upstream_is_left_out_and_announced_when_it_comes(proxy, calendar, notes, era):
    await proxy.configure(limits={"list_wait": "1s"})
    calendar.hang()
    host = await proxy.host(None, era)
    await host.listen()

    assert await host.tool_names() == ["notes_echo"]
    calendar.recover()

    await host.hears("tools/list_changed")
    assert "calendar_echo" in await host.tool_names()
