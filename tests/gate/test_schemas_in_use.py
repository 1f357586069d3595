"""Sloppy schemas, sloppy arguments and shuffled lists, through the whole proxy."""

import pytest

from pratique.core.digests import value_digest
from tests.harness.browser import Browser

STATELESS = "2026-07-28"


def offer(upstream, **properties):
    upstream.tool("work", properties=properties)(upstream.tool_handlers["echo"])


async def listed(proxy, name="calendar"):
    reply = await (await proxy.host(name)).request("tools/list", {})
    return {each["name"]: each for each in reply.result["tools"]}


async def test_every_step_sees_the_converted_arguments(proxy, calendar):
    offer(calendar, n={"type": "integer", "x-mcp-header": "N"}, folder={"type": "string"})
    await proxy.change("calendar", revisions=[STATELESS])
    await proxy.approve("calendar", effect="write")
    await proxy.policy('confirm contains "large" if input.arguments.n == 500')
    host = await proxy.host("calendar", "2025-11-25")

    def call(**arguments):
        params = {"name": "work", "arguments": arguments}
        return host.request("tools/call", params, meta={"pratique/idempotency-key": "k"})

    waiting = host.start(call(n="5e2", folder=None))
    approval = await proxy.pending()
    [held] = await (await proxy.services()).approvals.listed("pending")
    await proxy.grant(approval)
    await waiting
    repeat = await call(n=500)

    assert held.request["arguments"] == {"n": 500}
    [sent] = calendar.calls
    assert (sent.arguments, sent.headers["mcp-param-n"]) == ({"n": 500}, "500")
    assert repeat.refusal is None
    intent = await proxy.recorded(kind="intent")
    assert intent["arguments_digest"] == value_digest({"n": 500})


@pytest.mark.slow
async def test_the_review_names_what_is_not_enforced_and_explain_converts(proxy, calendar):
    offer(calendar, n={"type": "integer"}, price={"type": "money"})
    place = "inputSchema.properties.price.type"

    assert f"Not enforced in full: {place}" in (await proxy.cli("review", "calendar")).stdout
    _, review = await proxy.api("/review/calendar")
    assert [each["unenforced"] for each in review["findings"] if each["unenforced"]] == [[place]]
    browser = Browser()
    await browser.open(await proxy.console_link())
    _, page = await browser.open(f"{proxy.server.admin_url}/review/calendar")
    assert f"Not enforced in full:</strong> <code>{place}</code>" in page

    await proxy.approve("calendar")
    await proxy.policy('deny contains "large" if input.arguments.n == 500')
    done = await proxy.cli("policy", "explain", "calendar", "work", '{"n": "500"}', "--json")
    assert (done.json["verdict"], done.json["input"]["arguments"]) == ("deny", {"n": 500})


async def test_observing_refuses_nothing_for_a_schema_and_records_it(proxy, calendar):
    offer(calendar, n={"type": "integer"})
    calendar.tool("report", outputSchema={"type": "object", "required": ["n"]})(
        calendar.tool_handlers["echo"]
    )
    await proxy.approve("calendar", effect="read")
    assert (await proxy.call("calendar", "work", n="many")).refusal == "invalid-arguments"
    assert (await proxy.call("calendar", "report")).refusal == "invalid-result"
    await proxy.configure(mode="observe")

    assert (await proxy.call("calendar", "work", n="many")).refusal is None
    assert (await proxy.call("calendar", "report")).refusal is None

    assert calendar.calls[-2].arguments == {"n": "many"}
    assert [
        (each["observed"], each["waived"]["refusal"]) for each in await proxy.records(outcome="ok")
    ] == [("refuse", "invalid-arguments"), ("refuse", "invalid-result")]


async def test_another_order_is_served_as_the_approved_copy(proxy, calendar):
    offer(calendar, v={"enum": ["b", "a", "c"]})
    await proxy.change("calendar", recheck="0s")
    await proxy.approve("calendar", effect="read")
    approved = (await listed(proxy))["work"]
    offer(calendar, v={"enum": ["c", "b", "a"]})

    assert (await proxy.call("calendar", "work", v="a")).refusal is None
    assert (await listed(proxy))["work"] == approved
    assert await proxy.findings() == []


async def test_a_rejection_covers_every_order(proxy, calendar):
    await proxy.approve("calendar")
    for choices in ("bac", "cba"):
        offer(calendar, v={"enum": list(choices)})
        await listed(proxy)
    assert await proxy.findings() == ["tool:work"]
    await proxy.reject("calendar", "work")
    offer(calendar, v={"enum": list("acb")})

    await proxy.approve("calendar")

    assert "work" not in await listed(proxy)
    assert await proxy.findings() == []


async def test_a_revocation_covers_every_order_until_one_is_approved(proxy, calendar):
    offer(calendar, v={"enum": list("bac")})
    await proxy.change("calendar", recheck="0s")
    await proxy.approve("calendar", effect="read")
    file = proxy.workspace.registry / "calendar.json"
    before = file.read_text()
    await proxy.revoke("calendar", "work")
    offer(calendar, v={"enum": list("cba")})

    await proxy.approve("calendar")
    assert (await proxy.call("calendar", "work")).refusal == "revoked"
    file.write_text(before)
    await proxy.reload()
    assert (await proxy.call("calendar", "work")).refusal == "revoked"

    await proxy.approve("calendar", "work")
    for choices in ("cba", "bac", "abc"):
        offer(calendar, v={"enum": list(choices)})
        assert (await proxy.call("calendar", "work")).refusal is None


@pytest.mark.parametrize("revision", [STATELESS, "2025-11-25"])
async def test_an_invalid_header_annotation_drops_the_tool_only_where_it_counts(
    proxy, start_upstream, revision
):
    shop, same = await start_upstream("http", [revision]), {"type": "string", "x-mcp-header": "A"}
    offer(shop, a=same, b=same)
    await proxy.add("shop", shop, approve=True)
    await proxy.approve("shop", "work", effect="read")

    tools, reply = await listed(proxy, "shop"), await proxy.call("shop", "work", a="1", b="2")

    if revision == STATELESS:
        assert ("work" in tools, reply.refusal, shop.calls) == (False, "not-offered", [])
    else:
        assert tools["work"]["inputSchema"]["properties"]["a"] == {"type": "string"}
        assert [call.arguments for call in shop.calls] == [{"a": "1", "b": "2"}]


async def test_an_invalid_header_annotation_is_ignored_over_stdio(proxy, start_upstream):
    shop, same = await start_upstream("stdio", [STATELESS]), {"type": "string", "x-mcp-header": "A"}
    offer(shop, a=same, b=same)
    await proxy.add("shop", shop)
    proposal = await proxy.api("/review/shop/survey", {})
    await proxy.approve("shop", effect="read")

    assert "names one header for two properties, so it is ignored" in str(proposal)
    await proxy.call("shop", "work", a="1", b="2")
    assert [call.arguments for call in shop.calls] == [{"a": "1", "b": "2"}]
