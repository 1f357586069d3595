"""What Overview says of upstreams and of the workspace."""

import sys

import pytest
from playwright.async_api import expect

from tests.harness.chromium import SOON
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

UNLESS_BROKEN = """
import os, sys
if os.path.exists(sys.argv[1]):
    sys.exit("The licence has run out.")
os.execv(sys.argv[2], sys.argv[2:])
"""


@pytest.fixture
async def fault(proxy, start_upstream, tmp_path):
    """While this file exists, the upstream `shop` exits at every start."""
    command, file = (await start_upstream("stdio")).settings["command"], tmp_path / "broken"
    wrapped = [sys.executable, "-c", UNLESS_BROKEN, str(file), *command]
    await proxy.add("shop", command=wrapped, approve=True)
    return file


async def refusal_of_list(proxy, name):
    return (await (await proxy.host(name)).request("tools/list")).refusal


async def overview(proxy, **options):
    return (await proxy.api("/overview", **options))[1]


async def test_an_upstream_that_exits_shows_why_and_recovers_with_no_host(proxy, fault, tabs):
    page = await tabs("overview")
    row = page.locator("tbody tr")
    await expect(row.locator(".tag")).to_have_text("answering", **SOON)

    fault.touch()
    assert await refusal_of_list(proxy, "shop") == "upstream-unavailable"

    await expect(row.locator(".tag")).to_have_text("failing", **SOON)
    await expect(row.locator(".note")).to_contain_text("shop is unavailable: its process")
    await expect(row.locator(".note")).to_contain_text("The licence has run out.", **SOON)
    await expect(page.locator(".tiles")).to_contain_text("0refused, of 0 calls, and 1 refused list")
    await page.set_viewport_size({"width": 360, "height": 700})
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    assert "licence" not in str((await overview(proxy, role="VIEWER"))["discovery"])

    fault.unlink()
    await expect(row.locator(".tag")).to_have_text("answering", **SOON)


async def test_a_hosts_list_shows_a_failure_and_a_repair_without_discovery(proxy, calendar):
    await proxy.change("calendar", recheck="never")
    await proxy.approve("calendar")
    assert (await overview(proxy))["health"] == {"calendar": "idle"}

    calendar.down = True
    assert await refusal_of_list(proxy, "calendar")
    found = await overview(proxy)
    assert found["health"] == {"calendar": "failing"}
    assert "503" in found["last_failure"]["calendar"]["message"]

    calendar.down = False
    assert "echo" in await proxy.tool_names("calendar")
    found = await overview(proxy)
    assert found["health"] == {"calendar": "answering"}
    assert found["discovery"]["calendar"] == {"running": False, "time": None, "failure": None}


async def test_a_change_is_found_and_announced_before_any_host_lists(proxy, calendar, receiver):
    await proxy.approve("calendar")
    await proxy.configure(webhook={"url": receiver.url, "secret": "key"})
    calendar.redescribe("echo", "Changed.")

    async def waiting():
        return (await overview(proxy))["upstreams"][0]["waiting"]

    assert [form["name"] for form in await eventually(waiting, "a finding")] == ["echo"]
    await eventually(lambda: receiver.deliveries, "the notification")


async def test_looking_again_does_not_ask_again_and_a_revoked_origin_is_not_asked(proxy, calendar):
    await proxy.approve("calendar")

    async def has_asked():
        return (await overview(proxy))["discovery"]["calendar"]["time"]

    asked_at = await eventually(has_asked, "a discovery")
    assert (await overview(proxy))["discovery"]["calendar"] == {
        "running": False,
        "time": asked_at,
        "failure": None,
    }
    await proxy.revoke("calendar")
    await proxy.change("calendar", recheck="1s")
    assert not (await overview(proxy))["discovery"]["calendar"]["running"]


async def test_a_typo_is_shown_beside_the_release_that_still_serves(proxy, calendar, tabs):
    await proxy.approve("calendar")
    proxy.write("pratique.yaml", "version: 1\nupstreems: {}\n")
    await proxy.reload()

    for path, still in (("overview", "11 tools"), ("review", "calendar"), ("releases", "files")):
        main = (await tabs(path)).locator("main")
        await expect(main.locator(".note.bad")).to_contain_text("upstreems")
        await expect(main).to_contain_text(still)
