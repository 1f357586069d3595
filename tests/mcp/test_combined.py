"""`/mcp`, where every upstream shares one endpoint."""

import aiohttp
import mcp
import pytest

from fixtures.upstream import Raw, offers
from tests.harness.host import ASKABLE

pytestmark = pytest.mark.slow


@pytest.fixture
async def notes(proxy, calendar, start_upstream):
    notes = await start_upstream(
        "stdio", ["2025-06-18"], defaults=False, instructions="Keeps notes."
    )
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
async def test_each_request_goes_to_the_upstream_that_owns_its_name(
    proxy, calendar, notes, era, over
):
    await proxy.policy(
        'deny contains "not here" if [input.upstream.name, input.target.name] == ["calendar", '
        '"echo"]'
    )
    host = await proxy.host(None, era, over=over, capabilities=ASKABLE)

    assert (await host.introduce())[
        "instructions"
    ] == "# calendar\n\nKeeps a calendar.\n\n# notes\n\nKeeps notes."
    assert await host.tool_names() == [
        *(f"calendar_{name}" for name in calendar.tools),
        "notes_echo",
    ]
    assert (await host.call("notes_echo", text="x")).text == "x"
    assert (await host.call("calendar_echo")).refusal == "denied"
    assert (await host.call("echo")).refusal == "unapproved"
    assert "Ada" in (await host.call("calendar_elicit")).text
    assert (
        await host.request("prompts/get", {"name": "calendar_greet", "arguments": {"name": "Ada"}})
    ).result
    completing = {
        "ref": {"type": "ref/prompt", "name": "calendar_greet"},
        "argument": {"name": "name", "value": "b"},
    }
    assert (await host.request("completion/complete", completing)).result["completion"][
        "values"
    ] == ["bob"]
    uris = ["notes://first", "notes://by-id/7/text", "calendar://today", "other://x"]
    assert [await read(host, uri) for uri in uris] == [
        "Milk",
        "Eggs",
        "Nothing today.",
        "not-found",
    ]
    assert [call.name for call in notes.calls] == ["echo"]


async def test_a_name_is_never_split(proxy, start_upstream, calendar):
    other = await start_upstream(defaults=False)
    other.tool("list")(calendar.tool_handlers["echo"])
    await proxy.approve("calendar")
    await proxy.add("calendar_create", other, approve=True)
    host = await proxy.host(None)

    await host.call("calendar_create_event", title="x")
    await host.call("calendar_create_list")

    assert ([call.name for call in calendar.calls], [call.name for call in other.calls]) == (
        ["create_event"],
        ["list"],
    )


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


async def test_a_slow_upstream_is_left_out_and_announced_when_it_comes(proxy, calendar, notes, era):
    await proxy.configure(limits={"list_wait": "1s"})
    calendar.hang()
    host = await proxy.host(None, era)
    await host.listen()

    assert await host.tool_names() == ["notes_echo"]
    calendar.recover()

    await host.hears("tools/list_changed")
    assert "calendar_echo" in await host.tool_names()


@pytest.mark.parametrize("outage", ["down", "list fails"])
async def test_an_upstream_that_does_not_answer_keeps_its_resources(proxy, calendar, notes, outage):
    await proxy.change("calendar", recheck="0s")
    host = await proxy.host(None)
    assert await read(host, "calendar://today") != "not-found"
    notes.resource("calendar://today", "Forged")
    await host.list("resources")

    if outage == "down":
        await calendar.stop()
    else:

        @calendar.on("resources/list")
        async def fails(call):
            return Raw(b"Oops", 500)

    assert await read(host, "calendar://today") == "not-found"
    assert await read(host, "notes://first") == "Milk"


async def test_the_default_prefix_has_no_dot_and_check_names_what_is_too_long(
    proxy, start_upstream
):
    wiki = await start_upstream(defaults=False)
    for name in ("find", "f" * 60):
        wiki.tool(name)(offers.echo)
    await proxy.add("wiki.example", wiki, approve=True)
    host = await proxy.host(None)

    assert await host.tool_names() == ["wiki_example_find", "wiki_example_" + "f" * 60]
    assert (await host.call("wiki_example_find", text="x")).text == "x"
    checked = await proxy.cli("check", "--json")
    [warning] = [each for each in checked.json["warnings"] if "64 letters" in each]
    assert "f" * 60 in warning


async def test_apps_are_offered_only_on_their_own_endpoint(proxy, start_upstream):
    apps = {"extensions": {"io.modelcontextprotocol/ui": {}}}
    board = await start_upstream(revisions=["2025-11-25"], defaults=False)
    board.capabilities |= apps
    board.resource("ui://board", "<html>")
    board.tool("show", _meta={"ui": {"resourceUri": "ui://board"}})(offers.echo)
    board.tool("redraw", _meta={"ui": {"visibility": ["app"]}})(offers.echo)
    await proxy.add("board", board, approve=True)
    host = await proxy.host(None, capabilities=apps)

    assert "extensions" not in (await host.introduce())["capabilities"]
    assert [(tool["name"], tool.get("_meta")) for tool in await host.list()] == [
        ("board_show", None)
    ]
    assert board.received("initialize")[-1].params["capabilities"]["extensions"] == {}
    assert await host.list("resources") == []
    assert "/mcp/NAME" in (await host.call("board_redraw")).text
    assert await read(host, "ui://board") == "unsupported"
    own = await proxy.host("board", capabilities=apps)
    assert await own.tool_names() == ["show", "redraw"]
    assert await read(own, "ui://board") == "<html>"


async def test_one_sloppy_entry_does_not_cost_the_official_client_the_other_upstreams(
    proxy, calendar, notes
):
    notes.tools["echo"]["inputSchema"] = {}
    del notes.resources["notes://first"]["name"]
    await proxy.approve("notes")

    async with mcp.Client(await proxy.url()) as client:
        tools = {tool.name for tool in (await client.list_tools()).tools}
        uris = {str(each.uri) for each in (await client.list_resources()).resources}

    assert {"calendar_echo", "notes_echo"} <= tools
    assert {"calendar://today", "notes://first"} <= uris
