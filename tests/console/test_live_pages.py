"""What every page of the console does, in real Chromium, when things change behind it."""

import pytest
from playwright.async_api import expect

from pratique.console import passes
from pratique.console.access import SECTIONS
from tests.harness.chromium import SOON

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
async def approved(proxy, calendar):
    await proxy.approve("calendar")


async def test_every_page_says_that_the_proxy_stopped_and_recovers(proxy, tabs):
    pages = [await tabs(path) for path in (*SECTIONS, "review/calendar")]
    review, port = pages[-1], int(proxy.server.admin_url.rpartition(":")[2])
    await review.get_by_label("Labels of echo", exact=True).fill("typed")

    await proxy.stop()

    for page in pages:
        await expect(page.get_by_text("pratique does not answer")).to_be_visible(**SOON)
    await review.get_by_role("button", name="Save decisions").click()
    await proxy.start(admin_port=port)
    for page in pages:
        await expect(page.get_by_text("pratique does not answer")).to_be_hidden(**SOON)
    await expect(review.get_by_label("Labels of echo", exact=True)).to_have_value("typed")


async def test_every_page_says_that_its_sign_in_ended(proxy, tabs):
    pages = [await tabs(path) for path in (*SECTIONS, "review/calendar")]

    await passes.end_all(await proxy.services())

    for page in pages:
        await expect(page.get_by_text("sign-in has ended")).to_be_visible(**SOON)
    await page.get_by_role("link", name="Sign in again").click()
    await expect(page.locator("main")).to_contain_text("pratique console")


async def test_a_notice_is_shown_once_and_no_link_makes_one(proxy, tabs):
    page = await tabs("review/calendar")
    await page.locator("[action$=survey] button").click()
    await expect(page.locator("#done")).to_be_visible()

    await page.get_by_role("link", name="Activity").click()
    await page.go_back()
    await expect(page.locator("h1")).to_contain_text("calendar")
    assert await page.locator("#done").count() == 0
    await page.reload()
    assert await page.locator("#done").count() == 0
    assert await (await tabs("approvals?done=grant")).locator("#done").count() == 0


async def test_a_page_goes_on_updating_under_the_keyboards_focus(proxy, tabs):
    page = await tabs("overview")
    await page.get_by_role("link", name="calendar").focus()

    await proxy.call("calendar", "delete_event", title="Retro")

    await expect(page.locator(".tile[href='/approvals'] b")).to_have_text("1", **SOON)
    await expect(page.get_by_role("link", name="calendar")).to_be_focused()
