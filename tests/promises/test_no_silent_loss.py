"""Promise 7: preserve, degrade explicitly, or refuse."""

import pytest

from fixtures.upstream import STATELESS, RpcError
from fixtures.upstream.call import text_result
from tests.harness.host import ASKABLE

SESSION = "2025-11-25"
VISIT = {"mode": "url", "message": "Sign in", "url": "https://example.com/in"}
VISITOR = {"elicitation": {"form": {}, "url": {}}}


def accept(method, params):
    return {"action": "accept"}


async def test_the_hosts_own_era_is_spoken_where_it_is_pinned(proxy, calendar, era):
    await proxy.approve("calendar")

    await (await proxy.host("calendar", era)).call("echo")

    assert calendar.calls[0].revision == era


async def test_an_outage_is_no_reason_to_fall_back_to_another_revision(proxy, calendar):
    await proxy.approve("calendar")
    calendar.requests.clear()
    calendar.down = True

    assert (await proxy.call("calendar", "echo")).refusal == "upstream-unavailable"
    assert calendar.methods == ["server/discover"]
    assert await proxy.findings() == []


async def test_roots_cross_to_a_session_upstream_only_where_accepted(proxy, start_upstream):
    calendar = await proxy.add("calendar", await start_upstream("http", [SESSION]), approve=True)
    host = await proxy.host("calendar", capabilities=ASKABLE)

    assert (await host.call("roots")).error
    assert "roots" not in calendar.calls[0].connection.capabilities

    await proxy.change("calendar", accept_lossy=["roots"])
    assert "file:///project" in (await host.call("roots")).text


async def test_content_that_an_old_host_lacks_is_refused_or_visibly_replaced(proxy, calendar):
    @calendar.tool("link")
    async def link(call):
        return {"content": [{"type": "resource_link", "uri": "calendar://today", "name": "today"}]}

    await proxy.approve("calendar")
    host = await proxy.host("calendar", "2025-03-26")

    refused = await host.call("link")
    assert (refused.refusal, refused.refusal_details["may_have_been_sent"]) == ("unsupported", True)
    assert "accept_lossy" in refused.text

    await proxy.change("calendar", accept_lossy=["newer-content"])
    [block] = (await host.call("link")).result["content"]
    assert block["type"] == "text"
    assert "calendar://today" in block["text"]


async def test_output_that_is_no_object_reaches_a_session_host_only_where_accepted(
    proxy, start_upstream
):
    calendar = await start_upstream("http", [STATELESS])

    @calendar.tool("days", outputSchema={"type": "array"})
    async def days(call):
        return text_result("[1]", structuredContent=[1])

    await proxy.add("calendar", calendar, approve=True)
    host = await proxy.host("calendar", SESSION)
    assert "days" not in await host.tool_names()
    assert (await host.call("days")).refusal == "unsupported"

    await proxy.change("calendar", accept_lossy=["non-object-output"])
    assert "outputSchema" not in (await host.list())[-1]
    assert (await host.call("days")).result == text_result("[1]")


@pytest.mark.parametrize(("host_era", "upstream_era"), [(SESSION, STATELESS), (STATELESS, SESSION)])
async def test_url_elicitation_crosses_eras_only_where_accepted(
    proxy, start_upstream, host_era, upstream_era
):
    calendar = await start_upstream("http", [upstream_era])

    @calendar.tool("visit")
    async def auth(call):
        named = {} if call.stateless else {"elicitationId": "e1"}
        return (await call.ask_one("elicitation/create", VISIT | named))["action"]

    await proxy.add("calendar", calendar, approve=True)
    host = await proxy.host("calendar", host_era, capabilities=VISITOR, answer=accept)
    assert (await host.call("visit")).text != "accept"
    assert host.questions == []

    await proxy.change("calendar", accept_lossy=["url-elicitation"])
    assert (await host.call("visit")).text == "accept"
    assert ("elicitationId" in host.questions[0]["params"]) == (host_era == SESSION)


async def test_a_required_visit_is_an_error_in_its_own_era_and_a_question_in_the_other(
    proxy, start_upstream
):
    calendar = await start_upstream("http", [SESSION])
    host = None

    @calendar.tool("private")
    async def private(call):
        if not host.questions:
            raise RpcError(
                -32042, "Sign in first", {"elicitations": [VISIT | {"elicitationId": "e1"}]}
            )
        return "Welcome"

    await proxy.add("calendar", calendar, accept_lossy=["url-elicitation"], approve=True)

    host = await proxy.host("calendar", SESSION, capabilities=VISITOR)
    assert (await host.call("private")).error["code"] == -32042
    host = await proxy.host("calendar", capabilities=VISITOR, answer=accept)
    assert (await host.call("private")).text == "Welcome"


async def test_tasks_are_not_declared_across_eras(proxy, start_upstream, era):
    other = SESSION if era == STATELESS else STATELESS
    await proxy.add(
        "calendar", await start_upstream("http", [other], with_tasks=True), approve=True
    )
    host = await proxy.host(
        "calendar", era, capabilities={"extensions": {"io.modelcontextprotocol/tasks": {}}}
    )

    assert "tasks" not in str((await host.introduce())["capabilities"])
    assert (
        await host.request("tools/call", {"name": "report", "task": {}})
    ).text == "Report for everybody"


async def test_host_revisions_can_be_restricted(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.configure(host_revisions=["2025-06-18"])

    refused = await (await proxy.host("calendar")).call("echo")
    assert (refused.status, refused.error["code"]) == (400, -32022)
    assert refused.error["data"]["supported"] == ["2025-06-18"]
    assert (await proxy.host("calendar", "2024-11-05")).revision == "2025-06-18"

    await proxy.configure(host_revisions=[STATELESS])
    host = await proxy.host("calendar", SESSION, initialize=False)
    assert (await host.initialize()).error["data"]["supported"] == [STATELESS]
