"""The Policy page in real Chromium."""

import pytest
from playwright.async_api import expect

from tests.harness.pages import fits, on_phone, press, reach

pytestmark = pytest.mark.slow


async def verdict_on(page, tool, arguments):
    await page.get_by_label("Tool").select_option(label=tool)
    await page.get_by_label("Arguments").fill(arguments)
    await reach(page, "Explain")
    await page.keyboard.press("Enter")
    await expect(page.locator("#answer")).to_be_focused()
    return page.locator("#answer h2 .tag")


async def test_nothing_is_green_that_the_schema_or_the_files_contradict(tabs, proxy, calendar):
    await proxy.approve("calendar")
    page = await tabs("policy")
    await expect(await verdict_on(page, "echo", "{}")).to_have_class("tag good")
    await expect(await verdict_on(page, "create_event", "{}")).to_have_text("refuse")
    await expect(page.locator("#answer")).to_contain_text("invalid-arguments")

    proxy.write("policies/extra.rego", "package pratique\n\ndeny contains if {")
    await proxy.reload()

    await expect(await verdict_on(page, "echo", "{}")).to_have_class("tag warn")
    await expect(page.locator("#answer [role=alert]")).to_contain_text("policies/extra.rego:3")


async def test_a_trial_is_in_sight_on_a_phone_and_outlasts_back(tabs, proxy, calendar):
    await proxy.approve("calendar")
    await proxy.policy('deny contains "not admins" if "Domain Admins" in input.caller.groups')
    page = await on_phone(tabs, "policy")
    typed = '{\n\t"text": "👩\u200d💻 </textarea>"\n}'

    await expect(await verdict_on(page, "echo", typed)).to_have_text("allow")
    await page.get_by_label("Groups").fill("staff, Domain Admins")
    verdict = await verdict_on(page, "echo", typed)
    await expect(verdict).to_have_text("deny")
    await expect(verdict).to_be_in_viewport()
    assert await fits(page) and "text" not in page.url

    await press(page, "Activity")
    for step, expected in ((page.go_back, "deny"), (page.reload, "deny"), (page.go_back, "allow")):
        await step()
        await expect(verdict).to_have_text(expected)
        await expect(page.get_by_label("Arguments")).to_have_value(typed)


async def test_a_form_that_the_server_fills_again_is_as_it_was_typed(tabs, proxy, calendar):
    await proxy.approve("calendar")
    page, typed = await tabs("policy"), '\n{\t"text": "a\u200db"}'
    await page.get_by_label("Arguments").fill(typed)
    await page.get_by_label("Caller").fill("a\u200cb")

    async with page.expect_navigation():  # This is what a browser without scripts does.
        await page.evaluate("document.getElementById('trial').submit()")

    await expect(page.get_by_label("Arguments")).to_have_value(typed)
    await expect(page.get_by_label("Caller")).to_have_value("a\u200cb")


async def test_an_older_decision_is_not_put_down_to_todays_rule(tabs, proxy, calendar):
    await proxy.approve("calendar")
    await proxy.policy('deny contains "the old reason" if input.target.name == "echo"')
    operation = (await proxy.call("calendar", "echo")).refusal_details["operation_id"]
    await proxy.policy('deny contains "the new reason" if input.target.name == "echo"')

    page = await tabs(f"policy/{operation}")

    recorded, today = await page.locator("#answer section").all_inner_texts()
    assert "the old reason" in recorded and "the new reason" not in recorded
    assert today.startswith("Today's policy would decide") and "the new reason" in today
    printed = (await proxy.cli("policy", "explain", operation)).stdout
    assert "the old reason" in printed and "rules that fire today" in printed


async def test_the_draft_can_be_copied_and_its_replay_followed(tabs, proxy, calendar):
    await proxy.approve("calendar")
    page = await on_phone(tabs, "policy")
    await press(page, "Draft a policy from traffic")
    await expect(page.locator("main [role=alert]")).to_contain_text("there is no draft")
    for text in ["<img src=x>"] * 60 + ["once"]:
        await proxy.call("calendar", "echo", text=text)

    await page.get_by_label("What was never seen").select_option("true")
    await press(page, "Draft again")

    await expect(page.locator("#replay")).to_contain_text("1 of 61 recorded decisions would change")
    printed = (await proxy.cli("policy", "suggest", "--deny")).stdout
    assert await page.text_content("#draft") == printed and await fits(page)
    await press(page, "Example 1")
    await expect(page.locator("main")).to_contain_text('"text": "once"')
