"""`pratique compare` replays a locked corpus at two upstreams, through the gate."""

import asyncio
from decimal import Decimal

import pytest

from fixtures.upstream import RpcError
from pratique.workspace.corpus import parse_corpus, read_corpus, write_lock
from pratique.workspace.problems import BrokenWorkspace

slow = pytest.mark.slow


@pytest.fixture
async def successor(proxy, calendar, start_upstream):
    """The same server as `calendar`, in the other era and over another transport."""
    return await proxy.add("successor", await start_upstream("stdio", ["2025-11-25"]))


async def approve_both(proxy):
    await proxy.approve("calendar")
    await proxy.approve("successor")


def lock(proxy, calls, head=""):
    (proxy.root / "corpus").mkdir(exist_ok=True)
    proxy.write("corpus/calendar.yaml", f"version: 1\n{head}\ncalls: {calls}\n")
    write_lock(proxy.workspace, "calendar", read_corpus(proxy.workspace, "calendar"))


def answers(upstream, name, answer, **options):
    @upstream.tool(name, **options)
    async def handler(call):
        if isinstance(answer, Exception):
            raise answer
        return answer


async def compare(proxy):
    done = await proxy.cli("compare", "calendar", "successor", "--json")
    assert done.status == (0 if done.json["ok"] else 1)
    return done.json


@slow
async def test_a_planted_change_is_found_and_what_may_vary_is_not(proxy, calendar, successor):
    for upstream, total, when in ((calendar, 3, 11), (successor, 4, 12)):
        answers(upstream, "totals", f'{{"rows": [{{"total": {total}, "at": {when}}}]}}')
        answers(upstream, "timed", f"Done in {when} ms.")
    answers(calendar, "broken", "Fine.")
    answers(successor, "broken", RpcError(-32603, "Out of order \x1b[2J"))
    await approve_both(proxy)
    calls = """[{tool: echo, arguments: {text: a}}, {tool: totals}, {tool: fail},
      {tool: timed, ignore_text: ['\\d+ ms']}, {tool: broken, ignore: ['*']}]"""
    lock(proxy, calls, head="ignore: ['*.at']")

    report = await compare(proxy)

    assert report["descriptors"] == [] and not report["ok"]
    states = [call["state"] for call in report["calls"]]
    assert states == ["same", "different", "same", "same", "different"]
    assert report["calls"][1]["differences"] == [
        {"field": "content[0].text.rows[0].total", "old": "3", "new": "4"}
    ]
    receipts = {each["operation_id"]: each for each in await proxy.records(kind="receipt")}
    for side, name in (("old", "calendar"), ("new", "successor")):
        for call in report["calls"]:
            receipt = receipts[call[side]["operation_id"]]
            assert (receipt["upstream"], receipt["outcome"]) == (name, call[side]["outcome"])
    printed = (await proxy.cli("compare", "calendar", "successor")).stdout
    assert "call 5, broken differs: ok, and now error" in printed and "\x1b" not in printed
    assert "3 same, 2 different" in printed and "1 old, 2 new" in printed


@slow
async def test_descriptors_and_latency_are_reported(proxy, calendar, successor):
    answers(calendar, "gone", "x")
    answers(calendar, "lookup", "x")

    @successor.tool("lookup", description="Looks harder.")
    async def lookup(call):
        await asyncio.sleep(0.3)
        return "x"

    await approve_both(proxy)
    lock(proxy, "[{tool: lookup}]")

    report = await compare(proxy)

    changed = [(each["name"], each["state"]) for each in report["descriptors"]]
    assert changed == [("gone", "removed"), ("lookup", "changed")] and not report["ok"]
    assert report["calls"][0]["state"] == "same" and report["calls"][0]["new"]["ms"] >= 300


@slow
async def test_only_reads_and_safe_calls_are_sent_and_policy_decides(proxy, calendar, successor):
    answers(calendar, "peek", "x")
    answers(successor, "peek", "x", effect="write")
    await approve_both(proxy)
    await proxy.policy('deny contains "not that" if input.arguments.text == "no"')
    calls = """[{tool: create_event, arguments: {title: unsafe}}, {tool: peek},
      {tool: create_event, arguments: {title: safe}, safe: true},
      {tool: echo, arguments: {text: "no"}},
      {tool: delete_event, arguments: {title: held}, safe: true}]"""
    lock(proxy, calls)

    report = await compare(proxy)

    assert [call["state"] == "same" for call in report["calls"]] == [0, 0, 1, 0, 0]
    assert "not that" in report["calls"][3]["reason"] and not report["ok"]
    for upstream in (calendar, successor):
        assert [call.arguments for call in upstream.calls] == [{"title": "safe"}]


@slow
async def test_upstreams_that_fail_every_call_do_not_pass(proxy, calendar, successor):
    await approve_both(proxy)
    lock(proxy, "[{tool: fail}]")

    report = await compare(proxy)

    assert report["calls"][0]["state"] == "same" and not report["ok"]


@slow
async def test_a_replay_leaves_the_persons_history_alone(proxy, calendar, successor):
    await approve_both(proxy)
    await proxy.approve("calendar", "echo", labels=["untrusted"])
    lock(proxy, "[{tool: echo}]")
    history = (await proxy.services()).history

    assert (await compare(proxy))["ok"]

    assert await history.labels(3600) == []
    await proxy.call("calendar", "echo")
    assert await history.labels(3600)


@slow
async def test_a_draft_has_the_recorded_reads_without_secrets(proxy, calendar):
    proxy.write("key", "held-by-the-proxy-7Qz9")
    await proxy.change(
        "calendar", credential={"type": "static", "headers": {"X-Key": "${file:key}"}}
    )
    await proxy.approve("calendar")
    odd = {
        "n": Decimal("1.10"),
        "on": "no",
        "text": "é\u2028\x85\x7f\u200b😀 # 'x': \"y\"\n",
        "e": [],
    }
    secrets = ["held-by-the-proxy-7Qz9", "ghp_" + "a1" * 18, "hunter2", "ada@example.com"]
    for arguments in (
        odd,
        odd,
        {"text": f"{secrets[0]} {secrets[1]}", "db": {"password": secrets[2]}, "to": secrets[3]},
    ):
        assert not (await proxy.call("calendar", "echo", **arguments)).refusal
    await proxy.call("calendar", "create_event", title="x")
    await proxy.call("calendar", "fail")

    drafted = (await proxy.cli("corpus", "draft", "calendar")).succeeded()

    text = (proxy.root / "corpus/calendar.yaml").read_text()
    assert "2 calls" in drafted.stdout and "1 with something masked" in drafted.stdout
    assert [secret for secret in secrets if secret in text] == [] and "\u200b" not in text
    assert read_corpus(proxy.workspace, "calendar").calls[1].arguments == odd
    assert (await proxy.cli("corpus", "draft", "calendar")).status == 2


@slow
async def test_only_what_a_person_locked_is_replayed(proxy, calendar):
    await proxy.approve("calendar")
    (proxy.root / "corpus").mkdir()
    text = "version: 1\ncalls:\n- tool: create_event\n  arguments: {title: x}\n"
    proxy.write("corpus/calendar.yaml", text)

    assert (await proxy.cli("corpus", "lock", "calendar")).status == 1
    assert "is not locked" in (await proxy.cli("compare", "calendar", "calendar")).stderr
    locked = (await proxy.cli("corpus", "lock", "calendar", "--yes")).succeeded()
    assert "will not be sent" in locked.stdout
    assert (await proxy.recorded(kind="act"))["act"] == "lock-corpus"
    proxy.write("corpus/calendar.yaml", text + "  safe: true\n")

    assert "has changed since" in (await proxy.cli("compare", "calendar", "calendar")).stderr
    assert calendar.calls == []


def test_unquoted_values_have_their_json_types_and_comments_change_no_digest():
    text = "version: 1\ncalls:\n- tool: a\n  arguments: {a: 1.10, b: no, c: True, d: 2026-01-02}\n"

    corpus = parse_corpus("c.yaml", text)

    expected = {"a": Decimal("1.10"), "b": "no", "c": True, "d": "2026-01-02"}
    assert corpus.calls[0].arguments == expected
    assert parse_corpus("c.yaml", f"# Why.\n{text}  safe: false\nignore:\n").digest == corpus.digest
    assert parse_corpus("c.yaml", text.replace("True", "1")).digest != corpus.digest


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("arguments: {zip: 01234}", "may be a number or a text"),
        ("ignore_text: ['(']", "is not a regular expression"),
        ("ignore: content", "must be a list"),
        ("save: true", 'Did you mean "safe"'),
    ],
)
def test_a_slip_in_a_corpus_is_named_with_its_line(line, fault):
    with pytest.raises(BrokenWorkspace, match=f"^c.yaml:4: .*{fault}"):
        parse_corpus("c.yaml", f"version: 1\ncalls:\n- tool: a\n  {line}\n")


@slow
async def test_a_comparison_leaves_the_budget_of_a_hosts_task_alone(proxy, successor):
    await approve_both(proxy)
    await proxy.configure(budgets={"task": {"per": "trace", "period": "day", "calls": 1}})
    lock(proxy, [{"tool": "echo", "arguments": {"text": text}} for text in "ab"])

    assert (await compare(proxy))["ok"]
    assert (await proxy.call("calendar", "echo")).refusal is None
