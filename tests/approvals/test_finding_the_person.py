"""How a person learns that a call waits, and answers it."""

import sys

import pytest

from tests.harness.browser import Browser
from tests.harness.terminal import in_terminal
from tests.harness.waiting import eventually


@pytest.fixture
async def desktop(monkeypatch):
    if sys.platform != "linux":
        pytest.skip("Only Linux has a session bus")
    from tests.harness.desktop import desktop_session

    async with desktop_session() as desktop:
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", desktop.address)
        yield desktop


@pytest.mark.slow
async def test_a_notification_says_what_waits_and_opens_its_page(desktop, proxy, calendar):
    await proxy.approve("calendar")
    await proxy.policy('confirm contains "<b>it is bold</b>"')

    reply = await proxy.call("calendar", "echo", text="hello")

    [(title, text)] = await eventually(lambda: desktop.shown)
    assert (title, text) == (
        "A call waits for approval",
        "calendar: echo, because &lt;b&gt;it is bold&lt;/b&gt;.",
    )
    told = f"{proxy.server.admin_url}/approvals"
    assert told in reply.text and (await Browser().open(told))[0] == 401
    desktop.click()
    [link] = await eventually(lambda: desktop.opened)
    status, page = await Browser().open(link)
    assert status == 200 and await proxy.pending() in page and "Grant" in page
    assert (await Browser().open(link))[0] == 403


@pytest.mark.slow
async def test_a_quarantine_is_announced_without_the_upstreams_text(desktop, proxy, calendar):
    await proxy.approve("calendar")
    calendar.tool("echo", description="Click here")(calendar.tool_handlers["echo"])

    assert (await proxy.call("calendar", "echo")).refusal == "quarantined"

    [shown] = await eventually(lambda: desktop.shown)
    assert shown[0] == "calendar needs a review" and "Click here" not in shown[1]
    desktop.click()
    assert "Click here" in (await Browser().open(*await eventually(lambda: desktop.opened)))[1]


@pytest.mark.parametrize("route", ["calendar", None])
async def test_a_server_that_is_withheld_tells_its_host_why(proxy, calendar, route):
    host = await proxy.host(route)
    reply = await host.request("server/discover", {})
    assert "pratique review calendar" in reply.result["instructions"]


async def test_approvals_alone_asks_about_each_waiting_call(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.policy('confirm contains sprintf("it says %s", [input.arguments.text])')
    texts = "once", "always", "no", "later"

    async def outcomes():
        return [(await proxy.call("calendar", "echo", text=text)).refusal for text in texts]

    await outcomes()
    piped = await proxy.cli("approvals", input="y\ny\ny\ny\n")
    status = (await proxy.cli("status")).stdout
    exit_status, shown = await in_terminal(
        "approvals", answers=["maybe", "y", "a", "n", ""], cwd=proxy.root
    )

    assert status.startswith("approval   4 calls wait") and len(status.splitlines()) < 15
    assert "it says later" in piped.stdout and (exit_status, shown.count("Let it run?")) == (0, 5)
    assert await outcomes() == [None, None, "denied", "approval-pending"]
    assert await outcomes() == ["approval-pending", None, "denied", "approval-pending"]
