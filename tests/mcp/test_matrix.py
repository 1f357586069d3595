"""Each kind of host gets the same answers through the proxy as directly from each upstream."""

import asyncio

import pytest

from fixtures.upstream import STATELESS
from fixtures.upstream.wire import SUBSCRIPTION
from tests.harness.host import ASKABLE
from tests.harness.waiting import eventually

SESSION = "2025-11-25"
HOSTS = [(STATELESS, "http"), (SESSION, "http"), (STATELESS, "stdio"), (SESSION, "stdio")]
UPSTREAMS = [
    (STATELESS, "http"),
    (SESSION, "http"),
    (STATELESS, "stdio"),
    (SESSION, "stdio"),
    ("2024-11-05", "sse"),
]

EXACT = {"text": "Köln \u2028 ✓", "id": 2**63 + 1, "absent": None, "unknown": {"deep": [True, 0]}}
COMPLETION = {"argument": {"name": "name", "value": "al"}}
REQUESTS = [
    ("tools/call", {"name": "echo", "arguments": EXACT}),
    ("tools/call", {"name": "echo"}),
    ("tools/call", {"name": "create_event", "arguments": {"title": "Lunch"}}),
    ("tools/call", {"name": "fail"}),
    ("tools/call", {"name": "large"}),
    ("tools/call", {"name": "sample"}),
    ("tools/call", {"name": "roots"}),
    ("prompts/get", {"name": "greet", "arguments": {"name": "Ada"}}),
    ("resources/read", {"uri": "calendar://today"}),
    ("resources/read", {"uri": "calendar://logo"}),
    ("completion/complete", {"ref": {"type": "ref/prompt", "name": "greet"}, **COMPLETION}),
    (
        "completion/complete",
        {"ref": {"type": "ref/resource", "uri": "calendar://days/{day}"}, **COMPLETION},
    ),
]


def without_era(result):
    """Less what only one era has."""
    return {
        key: value
        for key, value in result.items()
        if key not in ("resultType", "ttlMs", "cacheScope", "_meta")
    }


def untagged(params):
    return {
        key: value
        for key, value in params.items()
        if key != "_meta" or set(value) != {SUBSCRIPTION}
    }


async def observe(host, upstream):
    """Everything that a host can see of an upstream."""
    introduction = await host.introduce()
    seen = {key: introduction[key] for key in ("capabilities", "instructions")}
    for kind in ("tools", "prompts", "resources", "resources/templates"):
        seen[kind] = await host.list(kind)

    requests = REQUESTS + (
        [("tools/call", {"name": "elicit"})] if max(upstream.revisions) >= "2025-06-18" else []
    )
    seen["results"] = [(await host.request(method, params)).result for method, params in requests]
    seen["questions"] = host.questions
    missing = (await host.request("resources/read", {"uri": "calendar://nowhere"})).error
    assert missing["code"] == (-32602 if host.stateless else -32002)
    seen["missing"] = missing["message"]

    await host.request("tools/call", {"name": "count"}, meta={"progressToken": "p"})
    seen["progress"] = host.heard("progress")
    await host.set_log_level("info")
    await host.call("log")
    seen["logs"] = host.heard("message")

    stream = await host.listen("calendar://today")
    upstream.update_resource("calendar://today", "Nothing today.")
    seen["update"] = untagged(await host.hears("resources/updated"))
    upstream.list_changed("prompts")
    seen["change"] = untagged(await host.hears("prompts/list_changed"))
    if stream:
        stream.cancel()

    before = len(upstream.cancelled)
    waiting = host.start(host.call("wait"))
    await eventually(lambda: upstream.blocked)
    waiting.cancel()
    await asyncio.wait([waiting])
    await eventually(
        lambda: "tools/call" in [each.method for each in upstream.cancelled[before:]],
        "the cancellation",
    )
    return seen


@pytest.mark.parametrize(("upstream_revision", "transport"), UPSTREAMS)
@pytest.mark.parametrize(("host_revision", "over"), HOSTS)
@pytest.mark.slow
async def test_answers_equal_the_direct_ones(
    proxy, start_upstream, start_host, host_revision, over, upstream_revision, transport
):
    upstream = await start_upstream(transport, [upstream_revision], page_size=4)
    await proxy.add("calendar", upstream, accept_lossy=["roots"], approve=True)

    proxied = await observe(
        await proxy.host("calendar", host_revision, over=over, capabilities=ASKABLE), upstream
    )
    direct = await observe(await start_host(upstream, capabilities=ASKABLE), upstream)

    if (host_revision == STATELESS) != (upstream_revision == STATELESS):
        assert all(
            ("resultType" in result) == (host_revision == STATELESS)
            for result in proxied["results"]
        )
        for seen in (proxied, direct):
            seen["results"] = [without_era(result) for result in seen["results"]]
    for result in direct["results"]:
        if "cacheScope" in result:
            result["cacheScope"] = "private"
    assert proxied == direct
    assert len(direct["progress"]) == 3
    assert len(direct["logs"]) == 2
    assert upstream.violations == []
