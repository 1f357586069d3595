"""The Approvals and Activity pages in real Chromium."""

import asyncio
import csv
import json

import pytest
from playwright.async_api import expect

from tests.harness.pages import fits, on_phone, press

pytestmark = pytest.mark.slow


async def hold(proxy, title):
    return (await proxy.call("calendar", "delete_event", title=title)).refusal_details


async def states(proxy):
    _, found = await proxy.api("/approvals")
    return [each["state"] for each in found["approvals"] + found["denials"]]


async def test_a_double_click_decides_one_call_once(tabs, proxy, calendar):
    await proxy.approve("calendar")
    for title in ("One", "Two", "Six"):
        await hold(proxy, title)
    page = await tabs("approvals")
    await expect(page.locator("article").first).to_contain_text("Delete an event for good.")
    await expect(page.locator("#waiting")).to_have_text("3")

    await page.get_by_role("button", name="Grant").first.dblclick(delay=5)
    await expect(page.locator("#done")).to_have_text("Granted.")
    # A slow second click arrives on the next page, where another button may be in that place.
    box = await page.get_by_role("button", name="Grant").first.bounding_box()
    await page.mouse.move(box["x"] + 5, box["y"] + 5)
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    await asyncio.sleep(0.5)

    assert await states(proxy) == ["granted", "pending", "pending"]
    await expect(page.locator("#waiting")).to_have_text("2")


async def test_a_second_tab_is_told_what_the_first_decided(tabs, proxy, calendar):
    await proxy.approve("calendar")
    first = await tabs("policy")
    await hold(proxy, "Retro")
    await expect(first.locator("#waiting")).to_have_text("1", timeout=15_000)
    await press(first, "Approvals")
    second = await tabs("approvals")

    await press(first, "Allow for 10 minutes")
    await press(second, "Always allow")
    await expect(second.locator("#done.warn")).to_contain_text("is now granted")
    await expect(second.locator("tbody")).not_to_contain_text("Always")

    await press(first, "End now")
    await press(second, "End now")
    await expect(second.locator("#done.warn")).to_contain_text("That did nothing")
    await first.go_back()
    await expect(first.locator("article")).to_be_visible()
    await expect(first.locator("tbody")).to_have_count(0)


async def test_long_arguments_are_granted_only_where_they_are_whole(tabs, proxy, calendar):
    await proxy.approve("calendar")
    await hold(proxy, "слово " * 34_000 + "\u200bконец")
    page = await on_phone(tabs, "approvals")

    await expect(page.locator("article")).to_contain_text("more characters are not shown")
    await expect(page.get_by_role("button", name="Grant")).to_have_count(0)
    assert await fits(page)
    await press(page, "Read it all to grant it")

    assert "<U+200B>конец" in await page.inner_text("article")
    await press(page, "Grant")
    assert await states(proxy) == ["granted"]


async def test_a_card_offers_only_what_its_reader_can_do(tabs, proxy, calendar):
    await proxy.approve("calendar")
    await proxy.policy('escalate contains "it is large" if input.target.name == "delete_event"')
    await hold(proxy, "Retro")
    page = await tabs("approvals")

    await press(page, "Grant")

    await expect(page.locator("#done")).to_contain_text("still waits")
    await expect(page.locator("article")).to_contain_text("needs an approver's token")
    await expect(page.locator("article button")).to_have_text(["Deny"])


async def test_activity_is_bounded_in_time_counted_and_exported(tabs, proxy, calendar):
    await proxy.approve("calendar")
    for text in ("early", "=в\tсрок", "late"):
        await proxy.call("calendar", "echo", text=text)
    _, since, until = [each["time"] for each in await proxy.records(kind="receipt")]
    page = await on_phone(tabs, "activity?kind=receipt&limit=2")
    await expect(page.locator("#count")).to_contain_text("3 records")

    await page.get_by_label("Since").fill("yesterday")
    await press(page, "Filter")
    await expect(page.locator("main [role=alert]")).to_contain_text("such as 15m")
    await expect(page.get_by_label("Since")).to_have_value("yesterday")
    await page.get_by_label("Since").fill(since)
    await page.get_by_label("Until").fill(until)
    await press(page, "Filter")

    await expect(page.locator("#count")).to_contain_text("1 record.")
    assert await fits(page)
    exported = []
    for button in ("Export JSON Lines", "Export CSV"):
        async with page.expect_download() as download:
            await page.get_by_text(button).click()
        exported.append((await (await download.value).path()).read_text().splitlines())
    [line], [row] = exported[0], csv.DictReader(exported[1])
    assert json.loads(line)["arguments"] == json.loads(row["arguments"]) == {"text": "=в\tсрок"}
