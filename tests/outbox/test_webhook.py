"""Announcements wait in the store until the operator's webhook takes them."""

import json

import pytest

from pratique.outbox import runner
from pratique.store import announcements
from tests.harness.waiting import eventually


@pytest.fixture
async def hold(proxy, calendar, receiver, monkeypatch):
    """Return a function that makes a call wait for approval, and returns the approval's id."""
    monkeypatch.setattr(runner, "POLL_INTERVAL", 0.05)
    await proxy.configure(webhook={"url": receiver.url, "secret": "key"})
    await proxy.approve("calendar")

    async def hold(title):
        reply = await proxy.call("calendar", "delete_event", title=title)
        return reply.refusal_details["approval_id"]

    return hold


def announced(receiver):
    return [json.loads(each.body)["data"]["approval_id"] for each in receiver.deliveries]


async def test_an_announcement_survives_a_restart(either_store, proxy, receiver, hold, monkeypatch):
    monkeypatch.setattr(runner, "RETRY_DELAYS", (0.1,) * 1000)
    receiver.answers = [(500, {})] * 1000
    approval = await hold("x")
    await eventually(lambda: receiver.deliveries)

    await proxy.stop()
    first = receiver.deliveries[0]
    receiver.deliveries, receiver.answers = [], []
    await proxy.start()

    assert await eventually(lambda: announced(receiver)) == [approval]
    assert receiver.deliveries[0].headers["webhook-id"] == first.headers["webhook-id"]


async def test_retries_end(receiver, hold, monkeypatch, caplog):
    monkeypatch.setattr(runner, "RETRY_DELAYS", (0, 0))
    receiver.answers = [(500, {})] * 9

    approval = await hold("x")

    await eventually(lambda: "was not delivered: it answered HTTP 500" in caplog.text)
    assert announced(receiver) == [approval] * 3


async def test_only_so_many_announcements_wait(receiver, hold, monkeypatch, caplog):
    monkeypatch.setattr(runner, "RETRY_DELAYS", (3600,))
    monkeypatch.setattr("pratique.outbox.announcements.MAX_WAITING", 1)
    receiver.answers = [(500, {})]
    first = await hold("x")
    await eventually(lambda: receiver.deliveries)

    await hold("y")

    await eventually(lambda: "already wait" in caplog.text)
    assert announced(receiver) == [first]


async def test_a_forged_row_is_not_signed_and_sent(proxy, receiver, hold, monkeypatch, caplog):
    monkeypatch.setattr(runner, "RETRY_DELAYS", ())
    forged = announcements.Announcement("msg_1", b'{"type": "approval.pending"}', 0, 0, 1e12)

    store = (await proxy.services()).store
    await store.write(lambda tx: announcements.add(tx, forged))

    await eventually(lambda: "can't be decrypted" in caplog.text)
    assert receiver.deliveries == []
