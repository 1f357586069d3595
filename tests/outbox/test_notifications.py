"""Approvers hear of their own requests where they are, and of how each one ended."""

import json
import time

import pytest

from pratique.outbox import runner
from pratique.store import announcements
from pratique.workspace.problems import BrokenWorkspace
from tests.harness.host import ASKABLE
from tests.harness.receiver import Receiver
from tests.harness.waiting import eventually

MARKUP = "<!channel> <https://x.test|pay> [pay](https://x.test) {{{DATE(x)}} &\n\u202e"


@pytest.fixture
async def notify(proxy, calendar, receiver, monkeypatch):
    """Return a function that sets up channels, each of which posts to a path of its own name."""
    monkeypatch.setattr(runner, "POLL_INTERVAL", 0.05)
    await proxy.approve("calendar")

    async def notify(**channels):
        channels = channels or {"all": {"type": "webhook", "secret": "key"}}
        await proxy.configure(
            notifications={
                name: {"url": f"{receiver.url}/{name}", **its} for name, its in channels.items()
            }
        )

    return notify


def sent(receiver, channel="all"):
    return [json.loads(each.body) for each in receiver.deliveries if each.path == f"/{channel}"]


async def outcomes(receiver, count):
    """Wait for so many events, and return what each said of which request, in order of time."""
    await eventually(lambda: len(sent(receiver)) >= count)
    events = sorted(sent(receiver), key=lambda event: event["timestamp"])
    return [(each["data"]["approval_id"], each["data"].get("outcome")) for each in events]


async def held(proxy, title="x"):
    return (await proxy.call("calendar", "delete_event", title=title)).refusal_details[
        "approval_id"
    ]


async def settled(proxy, *channels):
    """Wait until nothing is left to deliver."""
    store = (await proxy.services()).store

    def is_empty(tx):
        return not any(announcements.count(tx, each) for each in channels)

    await store.write(lambda tx: None)
    await eventually(lambda: store.read(is_empty))


@pytest.mark.slow
async def test_each_group_hears_of_its_own_requests_by_name(proxy, provider, receiver, notify):
    await proxy.trust(provider, tenant_claim="org")
    await proxy.policy(
        'escalate contains "it is large" if input.target.name == "echo"\n\n'
        'approvers contains "finance"'
    )
    signed = {"type": "webhook", "secret": "key"}
    await notify(
        finance={"type": "slack", "approvers": ["finance"]},
        legal={"type": "teams", "approvers": ["legal"]},
        globex={**signed, "approvers": ["finance"], "tenants": ["globex"]},
        all=signed,
    )
    token = await proxy.token("calendar", "00u1", org="acme", name="Alice Ng", email="a@x.test")
    host = await proxy.host("calendar", token=token)

    await host.call("delete_event", title="only the caller confirms this")
    approval = (await host.call("echo", text="private")).refusal_details["approval_id"]
    await settled(proxy, "finance", "legal", "globex", "all")
    await proxy.api(f"/approvals/{approval}/deny", {})
    await settled(proxy, "finance", "legal", "globex", "all")

    assert sorted(each.path for each in receiver.deliveries) == ["/all"] * 3 + ["/finance"] * 2
    pending, denied = map(str, sent(receiver, "finance"))
    assert "Reason: it is large" in pending and "Alice Ng &lt;a@x.test&gt; (00u1)" in pending
    assert "was denied" in denied and "By: maintainer" in denied and approval in denied
    assert sent(receiver)[-1]["data"]["caller"]["name"] == "Alice Ng"
    assert not any(b"private" in each.body for each in receiver.deliveries)


async def test_outside_text_stays_text_and_the_only_link_is_the_approval(proxy, receiver, notify):
    await proxy.policy("confirm contains input.arguments.title")
    await proxy.configure(webhook={"url": f"{receiver.url}/old", "secret": "key"})
    await notify(slack={"type": "slack"}, teams={"type": "teams"})

    approval = await held(proxy, MARKUP + "&" * 5000)
    await eventually(lambda: len(receiver.deliveries) == 3)

    link = f"{proxy.server.admin_url}/approvals/{approval}"
    [slack], [teams], [old] = (sent(receiver, name) for name in ("slack", "teams", "old"))
    *texts, last = (block["text"] for block in slack["blocks"])
    assert last == {"type": "mrkdwn", "text": f"<{link}|Open the request>"}
    assert all(each["type"] == "plain_text" and len(each["text"]) <= 3000 for each in texts)
    assert "&lt;!channel&gt;" in str(texts) and "<" not in str([texts, slack["text"]])
    card = teams["attachments"][0]["content"]
    runs = [run for block in card["body"] for run in block["inlines"]]
    words = "".join(run["text"] for run in runs)
    assert {run["type"] for run in runs} == {"TextRun"} and "{{" not in words
    assert "[pay](https://x.test)" in words and "&<U+000A><U+202E>" in words
    assert [action["url"] for action in card["actions"]] == [link] == [old["data"]["url"]]
    assert "pay" not in str(old)


@pytest.mark.slow
async def test_a_command_is_reported_though_no_server_ran(either_store, proxy, receiver, notify):
    await notify()
    approval = await held(proxy)
    await outcomes(receiver, 1)
    await proxy.stop()

    for words in (["deny"], ["deny"], ["lift"], ["grant", "--yes"]):
        (await proxy.cli("approvals", *words, approval)).succeeded()
    await proxy.start()

    assert await outcomes(receiver, 4) == [
        (approval, each) for each in (None, "denied", "lifted", "granted")
    ]


async def test_a_hosts_prompt_and_an_allowance_are_reported(proxy, receiver, notify):
    await notify()
    first, second = await held(proxy, "a"), await held(proxy, "b")
    await outcomes(receiver, 2)
    answer = {"action": "accept"}
    host = await proxy.host("calendar", capabilities=ASKABLE, answer=lambda *_: answer)

    await host.call("delete_event", title="nobody was told of this one")
    await host.call("delete_event", title="a")
    third = await held(proxy, "c")
    await outcomes(receiver, 4)
    await proxy.grant(third, 60)
    await proxy.call("calendar", "delete_event", title="b")

    assert (await outcomes(receiver, 6))[2:] == [
        (first, "granted"),
        (third, None),
        (third, "granted"),
        (second, "allowed"),
    ]


async def test_only_an_unanswered_request_is_reported_as_expired(proxy, receiver, notify):
    await notify()
    granted = await held(proxy, "a")
    await outcomes(receiver, 1)
    await proxy.grant(granted)
    ignored = await held(proxy, "b")

    await settled(proxy, "all")
    an_hour_on = "UPDATE announcements SET due_at = due_at - 3601, expires_at = expires_at - 3601"
    await (await proxy.services()).store.write(lambda tx: tx.exec_driver_sql(an_hour_on))

    await eventually(lambda: "expired" in str(sent(receiver)))
    await proxy.stop()

    ended = [each for each in await outcomes(receiver, 4) if each[1]]
    assert ended == [(granted, "granted"), (ignored, "expired")]


async def test_a_repeat_tells_only_the_channels_that_have_not_heard(proxy, receiver, notify):
    await notify(first={"type": "slack"})
    await held(proxy)
    await settled(proxy, "first")

    await notify(first={"type": "slack"}, second={"type": "slack"})
    await held(proxy)
    await settled(proxy, "first", "second")

    assert [each.path for each in receiver.deliveries] == ["/first", "/second"]


async def test_a_busy_channel_is_left_alone_and_holds_up_no_other(
    proxy, receiver, notify, monkeypatch
):
    monkeypatch.setattr("pratique.outbox.announcements.MAX_WAITING", 1)
    store = (await proxy.services()).store

    def due_at(tx):
        return tx.exec_driver_sql("SELECT due_at FROM announcements WHERE attempts = 1").scalar()

    async with Receiver() as busy:
        busy.answers = [(429, {"retry-after": "900"})]
        await notify(busy={"type": "slack", "url": busy.url}, all={"type": "teams"})
        for title in "ab":
            await held(proxy, title)
            await settled(proxy, "all")

        assert await eventually(lambda: store.read(due_at)) > time.time() + 600
        assert (len(busy.deliveries), len(receiver.deliveries)) == (1, 2)


async def test_a_channels_url_is_masked_in_results(proxy, receiver, notify, monkeypatch):
    monkeypatch.setenv("CHAT", "T0123/B0456/abcdefghijklmnop")
    await notify(chat={"type": "slack", "url": receiver.url + "/${env:CHAT}"})

    reply = await proxy.call("calendar", "echo", text="see T0123/B0456/abcdefghijklmnop")

    assert reply.text == "see [masked by pratique]"


@pytest.mark.parametrize(
    "channel", [{"type": "webhook"}, {"type": "slack", "approvers": []}, {"type": "mail"}]
)
async def test_an_unusable_channel_is_refused(proxy, channel):
    with pytest.raises(BrokenWorkspace, match=r"notifications\.chat"):
        await proxy.configure(notifications={"chat": {"url": "https://127.0.0.1", **channel}})
