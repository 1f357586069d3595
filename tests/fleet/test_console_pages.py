"""The console of a fleet, in real Chromium."""

import shutil

import pytest
from playwright.async_api import expect

from pratique.console import passes
from tests.harness.chromium import SOON, console_tabs

pytestmark = pytest.mark.slow


@pytest.fixture
async def replicas(on_postgresql, proxy, calendar, fleet):
    await proxy.approve("calendar")
    await fleet.sign_releases()
    await fleet.publish()
    return await fleet.replica(), await fleet.replica()


@pytest.fixture
async def tabs(replicas):
    link = await passes.new_link(replicas[0].runtime.services, replicas[0].admin_url)
    async with console_tabs(link) as open_tab:
        yield open_tab


async def test_history_says_how_many_replicas_serve_each_publication(proxy, fleet, replicas, tabs):
    page = await tabs("releases")
    states = page.locator("tbody td:first-of-type")
    await expect(states).to_have_text(["serving on 2 of 2"])
    files = [each.runtime.services.workspace.settings_file for each in replicas]
    for file in files:
        file.write_text("version: 1\nupstreems: {}\n")
    await expect(page.locator(".note.bad.prose")).to_contain_text("upstreems", **SOON)
    await expect((await tabs("overview")).locator("tbody")).to_contain_text("calendar")

    await proxy.policy('deny contains "no" if input.target.name == "echo"')
    (await fleet.release("publish", "--force", await fleet.create())).succeeded()

    await expect(states).to_have_text(["not taken up", "superseded serving on 2 of 2"], **SOON)
    shutil.copy(proxy.workspace.settings_file, files[0])
    await expect(states).to_have_text(["serving on 1 of 2", "superseded serving on 1 of 2"], **SOON)
    await page.set_viewport_size({"width": 360, "height": 700})
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    shutil.copy(proxy.workspace.settings_file, files[1])
    await expect(states).to_have_text(["serving on 2 of 2", "superseded"], **SOON)

    await proxy.policy('deny contains "no" if input.target.name == "log"')
    (await fleet.release("canary", await fleet.create(), "--percent", "50")).succeeded()
    printed = (await fleet.release("status")).stdout
    assert "candidate: 0 calls" in printed and "None" not in printed


async def test_review_names_what_is_unpublished_and_offers_no_empty_patch(
    proxy, start_upstream, replicas, tabs, host_at
):
    await proxy.add("shop", await start_upstream())
    workspace = replicas[0].runtime.services.workspace
    shutil.copy(proxy.workspace.settings_file, workspace.settings_file)
    await expect((await tabs("review")).locator("main")).to_contain_text("Not published yet: shop")
    await expect((await tabs("review/shop")).locator("main")).to_contain_text("not in the publish")
    page = await tabs("review/calendar")

    await page.get_by_text("Save decisions").click()
    await expect(page.locator("#done")).to_have_text("Nothing was decided or changed.")

    await page.get_by_label("Effect of count").select_option("write")
    await page.get_by_label("Withdraw echo").check()
    await page.get_by_text("Save decisions").click()
    await expect(page.locator("#done")).to_have_text("Approval withdrawn: echo.")
    await expect(page.locator("pre ins").last).to_contain_text('"effect": "write"')
    assert (await (await host_at(replicas[1])).call("echo")).refusal == "revoked"
    assert not (workspace.registry / "calendar.json").exists()

    page = await tabs("review/calendar")
    assert await page.get_by_label("Withdraw echo").count() == 0
    await expect(page.locator(".finding")).to_contain_text("No patch can lift a revocation")
    await expect((await tabs("overview")).locator("tbody")).to_contain_text("10 tools")
