"""The console in real Chromium."""

import pytest
from playwright.async_api import expect

from tests.harness.chromium import chromium

pytestmark = pytest.mark.slow

MARKUP = """"'></pre></textarea><script>window.ran = 1</script><img src=x onerror="window.ran = 1">{{ 7 * 7 }}"""


@pytest.fixture
async def browser():
    async with chromium() as browser:
        yield browser


async def signed_in(browser, proxy, **options):
    page = await browser.new_page(**options)
    await page.goto(await proxy.console_link())
    return page


async def press(page, name):
    """By the keyboard alone."""
    for _ in range(60):
        await page.keyboard.press("Tab")
        if await page.evaluate("document.activeElement.textContent.trim()") == name:
            async with page.expect_navigation():
                return await page.keyboard.press("Enter")
    raise AssertionError(f"The keyboard can't reach {name}")


async def test_review_grant_and_find_a_call_by_keyboard(browser, proxy, calendar):
    await proxy.configure(approvals={"wait": "60s"})
    await proxy.approve("calendar")
    calendar.redescribe("delete_event", "Delete an event for ever.")
    assert "delete_event" not in await proxy.tool_names("calendar")
    page, complaints = await signed_in(browser, proxy), []
    page.on("console", lambda message: complaints.append(message.text))

    await press(page, "Review")
    await press(page, "calendar")
    assert (await page.inner_text("del"), await page.inner_text("ins")) == (" good.", " ever.")
    await page.fill(".finding [name^=labels]", "external")
    await press(page, "Approve selected")
    await expect(page.get_by_text("Nothing waits for review")).to_be_visible()

    await press(page, "Approvals")
    host = await proxy.host("calendar")
    waiting = host.start(host.call("delete_event", title="Board meeting"))
    await expect(page.locator("article")).to_contain_text("Board meeting", timeout=15_000)
    assert calendar.effects == []
    await press(page, "Grant")
    assert (await waiting).text == "Deleted Board meeting"

    await press(page, "Activity")
    await page.fill("[name=target]", "delete_event")
    await press(page, "Filter")
    await page.locator("tbody a").first.click()
    await expect(page.locator(".timeline li > strong")).to_have_text(["Decided", "Grant", "Intent", "Receipt"])
    await press(page, "Explain the decision")
    await expect(page.locator(".rule").nth(1)).to_contain_text("this cannot be undone")
    assert (await proxy.recorded(kind="receipt"))["target"]["labels"] == ["external"] and complaints == []


async def test_hostile_text_stays_text_even_without_the_content_policy(browser, proxy, calendar):
    fields = {
        "description": MARKUP + "\u202e",
        "properties": {MARKUP: {"description": MARKUP}},
        "effect": "irreversible",
    }
    calendar.tool(MARKUP, **fields)(calendar.tool_handlers["echo"])
    await proxy.approve("calendar")
    operation = (await proxy.call("calendar", MARKUP, **{MARKUP: MARKUP})).refusal_details["operation_id"]
    calendar.redescribe(MARKUP, "Now " + MARKUP)
    calendar.tool("new" + MARKUP, **fields)(calendar.tool_handlers["echo"])
    await proxy.tool_names("calendar")
    page = await signed_in(browser, proxy, bypass_csp=True)

    paths = ["review", "review/calendar", "approvals", "activity", f"activity/{operation}", f"policy/{operation}"]
    for path in paths:
        await page.goto(f"{proxy.server.admin_url}/{path}")
        text = await page.inner_text("main")
        assert "<script>window.ran" in text and "\u202e" not in text, path
        assert await page.evaluate("[window.ran, document.querySelectorAll('main :is(script, img)').length]") == [
            None,
            0,
        ]

    await page.goto(f"{proxy.server.admin_url}/review/calendar")
    await expect(page.locator("mark").first).to_have_text("<U+202E>")
    await page.get_by_text("Reject selected").click()
    assert await proxy.findings() == ["tool:new" + MARKUP], "one with a serious warning is not selected"
