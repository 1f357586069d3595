"""A list that an upstream gives only in part costs only what is missing."""

import asyncio
import itertools

import pytest

from fixtures.upstream import Raw, RpcError
from pratique.manage.review.reports import review_json
from pratique.manage.review.reviews import surveyed_review
from pratique.workspace.load import load_release
from pratique.workspace.pinfile import read_pins


async def review_of(proxy):
    release = load_release(proxy.workspace)
    return review_json(await surveyed_review(await proxy.services(), release, "calendar"))


async def fails(call):
    raise RpcError(-32603, "No database")


async def forbids(call):
    return Raw(b"Forbidden", 403)


async def hangs(call):
    await asyncio.Event().wait()


async def has_no_list(call):
    return {"resources": "none"}


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (fails, "it answered resources/list with error -32603"),
        (forbids, "the request failed as credential-refused"),
        (has_no_list, "its answer to resources/list has no list"),
        pytest.param(
            hangs, "it did not finish answering resources/list in 3 s", marks=pytest.mark.slow
        ),
    ],
)
async def test_a_failing_list_costs_no_other_and_the_review_says_so(
    proxy, calendar, handler, cause
):
    calendar.on("resources/list")(handler)
    await proxy.change("calendar", startup="3s" if handler is hangs else "60s")
    await proxy.approve("calendar")
    host = await proxy.host("calendar")

    assert (await host.call("echo", text="x")).text == "x"
    assert await host.list("prompts")
    assert (await host.request("resources/list")).error
    assert (await review_of(proxy))["missing"] == [
        {"kind": "resource", "message": f"Some or all resources are missing, because {cause}."}
    ]


@pytest.mark.parametrize("page", [{"resources": None}, {}, {"resources": [], "nextCursor": ""}])
async def test_an_empty_list_may_be_written_in_several_ways(proxy, calendar, page):
    @calendar.on("resources/list")
    async def empty(call):
        return page

    await proxy.approve("calendar")

    assert (await (await proxy.host("calendar")).request("resources/list")).result[
        "resources"
    ] == []
    assert (await review_of(proxy))["missing"] == []


@pytest.mark.parametrize(
    "fault", ["second page fails", "repeats a cursor", "never ends", "bad entries"]
)
async def test_part_of_a_list_is_served_and_the_other_pins_stay(proxy, calendar, fault):
    await proxy.configure(limits={"descriptors": 30})
    await proxy.approve("calendar")
    pins, numbers = read_pins(proxy.workspace, "calendar"), itertools.count()

    @calendar.on("tools/list")
    async def partly(call):
        tools = [calendar.tools["echo"]]
        if fault == "bad entries":
            return {"tools": [None, {"name": 7}, *tools, "text"]}
        if fault == "second page fails" and "cursor" in call.params:
            raise RpcError(-32603, "Gone")
        return {"tools": tools, "nextCursor": str(next(numbers) if fault == "never ends" else 1)}

    host = await proxy.host("calendar")
    listed = (await host.request("tools/list")).result
    review = await review_of(proxy)

    assert listed["tools"] == [calendar.tools["echo"]]
    assert listed["_meta"]["pratique/notice"]["type"] == "incomplete"
    assert (await host.call("echo", text="x")).text == "x"
    assert (await host.call("count")).refusal == "not-offered"
    assert ([gap["kind"] for gap in review["missing"]], review["findings"]) == (["tool"], [])
    assert read_pins(proxy.workspace, "calendar") == pins

    del calendar.handlers["tools/list"]
    assert await host.tool_names() == list(calendar.tools)
    assert await proxy.findings() == []


async def test_a_server_none_of_whose_lists_works_is_an_outage(proxy, calendar):
    for name in ("tools", "prompts", "resources", "resources/templates"):
        calendar.on(f"{name}/list")(fails)

    assert "tools/list with error -32603" in (await review_of(proxy))["outage"]["message"]


@pytest.mark.slow
async def test_the_commands_say_what_is_missing_and_check_fails_only_for_tools(proxy, calendar):
    calendar.on("prompts/list")(fails)
    await proxy.approve("calendar")

    assert "Some or all prompts are missing" in (await proxy.cli("review", "calendar")).stdout
    assert "Some or all prompts are missing" in (await proxy.cli("check")).succeeded().stdout
    calendar.on("tools/list")(fails)
    assert (await proxy.cli("check")).status == 1
