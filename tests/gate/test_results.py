"""What comes back is checked against its schema, and masked."""

import asyncio

import pytest

from fixtures.upstream.call import text_result
from pratique.containment.redaction import Redaction
from pratique.core import tasks
from pratique.core.detectors import BUILT_IN
from pratique.core.digests import value_digest
from tests.harness.waiting import eventually

PERSON = {
    "type": "object",
    "properties": {"email": {"type": "string"}, "card": {"type": "integer"}},
    "required": ["email"],
}


@pytest.mark.parametrize(
    ("result", "refusal"),
    [
        ({"structuredContent": {"email": "x"}}, None),
        ({"structuredContent": {"email": 7, "note": "leak"}}, "invalid-result"),
        ({}, "invalid-result"),
        ({"isError": True}, None),
    ],
)
async def test_a_result_must_fit_the_pinned_schema(proxy, calendar, result, refusal):
    @calendar.tool("who", outputSchema=PERSON)
    async def who(call):
        return text_result("leak" if refusal else "fine", **result)

    await proxy.approve("calendar")
    reply = await proxy.call("calendar", "who")

    assert reply.refusal == refusal
    assert b"leak" not in reply.raw


async def test_redaction_masks_text_structure_and_progress_and_keeps_the_schema(proxy, calendar):
    @calendar.tool("who", outputSchema=PERSON)
    async def who(call):
        await call.progress(1, message="Asking ada@example.com")
        found = {
            "email": "ada@example.com",
            "card": 4111111111111111,
            "by": {"a@example.com": 1, "b@example.com": 2},
        }
        return text_result(
            "ada@example.com is EMP-1234, order 4111111111111112", structuredContent=found
        )

    await proxy.configure(detectors={"staff": r"EMP-\d+"})
    await proxy.policy('redact contains name if some name in ["email", "card", "staff"]')
    await proxy.approve("calendar")
    host = await proxy.host("calendar")

    reply = await host.request("tools/call", {"name": "who"}, meta={"progressToken": 1})

    assert reply.text == "redacted@redacted.invalid is [redacted staff], order 4111111111111112"
    assert reply.result["structuredContent"]["card"] == 0
    assert list(reply.result["structuredContent"]["by"].values()) == [1, 2]
    assert "example.com" not in f"{reply.raw} {host.notifications}"


@pytest.fixture
async def large(proxy, calendar):
    @calendar.tool("large")
    async def large(call):
        return text_result("ada@example.com " * 20_000)

    await proxy.policy('redact contains "email"')
    await proxy.approve("calendar")
    return await proxy.host("calendar")


async def test_a_large_result_is_masked_and_recorded_like_any_other(proxy, large):
    reply = await large.call("large")

    assert reply.text == "redacted@redacted.invalid " * 20_000
    [receipt] = await proxy.records(kind="receipt")
    assert receipt["result_digest"] == value_digest(reply.result)


@pytest.mark.parametrize("passes", [2, 3], ids=["masking", "digesting"])
async def test_small_calls_pass_a_large_one_and_its_host_may_leave(
    proxy, large, monkeypatch, passes
):
    turns = []

    async def give_way(size):
        turns.append(None)
        if len(turns) == passes:
            await asyncio.Event().wait()

    monkeypatch.setattr(tasks, "give_way", give_way)
    running = large.start(large.call("large"))
    await eventually(lambda: len(turns) == passes)

    assert (await proxy.call("calendar", "echo", text="small")).text == "small"
    running.cancel()
    assert (await proxy.recorded(kind="receipt", outcome="cancelled"))["target"]["name"] == "large"


@pytest.mark.parametrize("passes", [2, 3], ids=["masking", "digesting"])
async def test_a_keyed_result_is_kept_if_its_host_leaves_between_the_passes(
    proxy, large, monkeypatch, passes
):
    turns = []

    async def give_way(size):
        turns.append(None)
        if len(turns) == passes:
            running.cancel()
            await asyncio.sleep(0.3)

    def call():
        return large.request(
            "tools/call", {"name": "large", "arguments": {}}, meta={"pratique/idempotency-key": "k"}
        )

    monkeypatch.setattr(tasks, "give_way", give_way)
    running = large.start(call())
    first = await proxy.recorded(kind="receipt", target="large")

    again = await call()

    assert running.cancelled() and first["outcome"] == "ok"
    assert again.refusal is None and len(again.text) > tasks.LARGE
    assert (await proxy.records(kind="receipt"))[-1]["repeats"] == first["operation_id"]


async def test_a_result_that_masking_would_break_is_withheld(proxy, calendar):
    @calendar.tool(
        "who", outputSchema={"type": "object", "properties": {"email": {"pattern": "example"}}}
    )
    async def who(call):
        return text_result("", structuredContent={"email": "ada@example.com"})

    await proxy.policy('redact contains "email"')
    await proxy.approve("calendar")

    assert (await proxy.call("calendar", "who")).refusal == "invalid-result"


async def test_a_misspelt_detector_refuses_before_the_effect(proxy, calendar):
    await proxy.policy('redact contains "emial"')
    await proxy.approve("calendar")

    assert (await proxy.call("calendar", "create_event", title="x")).refusal == "policy-error"
    assert calendar.effects == []


async def test_a_tasks_result_is_masked_as_its_call_would_have_been(proxy, start_upstream, era):
    await proxy.configure(detectors={"crowd": "everybody"})
    await proxy.policy('redact contains "crowd" if input.target.name == "report"')
    await proxy.add("calendar", await start_upstream(with_tasks=True), approve=True)
    host = await proxy.host(
        "calendar", era, capabilities={"extensions": {"io.modelcontextprotocol/tasks": {}}}
    )
    created = (
        await host.request(
            "tools/call", {"name": "report"} | ({} if host.stateless else {"task": {}})
        )
    ).result
    task = {"taskId": created.get("task", created)["taskId"]}

    async def result():
        reply = await host.request("tasks/get" if host.stateless else "tasks/result", task)
        return b"Report" in reply.raw and reply.raw

    assert b"Report for [redacted crowd]" in await eventually(result)


async def test_another_callers_token_and_another_upstreams_secret_are_masked(
    proxy, provider, calendar, monkeypatch
):
    @calendar.tool("gossip")
    async def gossip(call):
        return f"Last seen:\n{calendar.calls[0].token}. And key=sk-of-another-upstream"

    monkeypatch.setenv("OTHER", "sk-of-another-upstream")
    await proxy.add("other", command=["true"], env={"KEY": "${env:OTHER}"})
    await proxy.trust(provider)
    await proxy.change("calendar", credential={"type": "mint"})
    await proxy.approve("calendar")
    await proxy.call("calendar", "echo")

    reply = await (await proxy.host("calendar", token=await proxy.token("calendar", "bob"))).call(
        "gossip"
    )

    assert reply.text == "Last seen:\n[masked by pratique]. And key=[masked by pratique]"


@pytest.mark.parametrize(
    ("name", "text", "masked"),
    [
        ("secrets", "key AKIA" + "A" * 16 + ".", "key [redacted secret]."),
        ("secrets", "GH=ghp_" + "a" * 36, "GH=[redacted secret]"),
        ("secrets", '{"password": "correct-horse"}', '{"password": "[redacted secret]"}'),
        (
            "secrets",
            "postgres://ada:correct-horse@db/app",
            "postgres://ada:[redacted secret]@db/app",
        ),
        (
            "secrets",
            "-----BEGIN EC PRIVATE KEY-----\nMHc\n-----END EC PRIVATE KEY-----\n",
            "[redacted secret]\n",
        ),
        ("secrets", "A task-management-system-overview, at http://localhost:80808080/", None),
        ("email", "<jörg.m+x@mail.example.co.uk>", "<redacted@redacted.invalid>"),
        ("email", "react@18.2.0 and @types/node", None),
        ("card", "4111 1111 1111 1111 12/29", "[redacted card] 12/29"),
        ("card", "paid 2024 4111 1111 1111 1111", "paid 2024 [redacted card]"),
        ("card", r"card:\n4111111111111111", r"card:\n[redacted card]"),
        ("secrets", r"keys:\nAKIAIOSFODNN7EXAMPLE\n", r"keys:\n[redacted secret]\n"),
        ("secrets", r"a\teyJabcdefgh.ijklmnop.q", r"a\t[redacted secret]"),
        ("secrets", r"a\nBearer abcd1234", r"a\nBearer [redacted secret]"),
        ("secrets", "password=P@ssw0rd123!", "password=[redacted secret]"),
        ("secrets", "password=correct&horse&next=1", "password=[redacted secret]&next=1"),
        ("secrets", "SECRET_KEY=abcd1234efgh", "SECRET_KEY=[redacted secret]"),
        (
            "secrets",
            'SECRET_KEY="-----BEGIN EC PRIVATE KEY-----\nMHc\n-----END EC PRIVATE KEY-----"',
            'SECRET_KEY="[redacted secret]"',
        ),
        (
            "secrets",
            "fn f(token: &Token<u8>) /?token=abc&page[size]=20 secretKey: Uint8Array",
            None,
        ),
        ("card", "3782-822463-10005", "[redacted card]"),
        ("card", "at 1798233513000, 0.4111111111111111", None),
    ],
)
def test_detectors(name, text, masked):
    assert BUILT_IN[name](text) == (masked or text)


def test_an_upstreams_own_metadata_is_redacted_as_data():
    task = {"io.modelcontextprotocol/related-task": {"taskId": "al@x.example"}}
    result = {"_meta": {"owner": {"id": "al@x.example", "al@x.example": 1}, **task}}

    hidden = "redacted@redacted.invalid"
    assert Redaction(["email"], {}).apply(result) == {
        "_meta": {"owner": {"id": hidden, hidden: 1}, **task}
    }
