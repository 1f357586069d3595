"""Uses the console's pages in Chromium as a person does."""

PHONE = {"width": 375, "height": 667}


async def on_phone(tabs, path):
    page = await tabs(path)
    await page.set_viewport_size(PHONE)
    return page


async def fits(page):
    """Whether nothing reaches beyond the side of the screen."""
    return await page.evaluate("document.documentElement.scrollWidth <= innerWidth")


async def reach(page, name):
    """Move to a link or a button by the keyboard alone."""
    for _ in range(60):
        await page.keyboard.press("Tab")
        if await page.evaluate("document.activeElement.firstChild?.textContent.trim()") == name:
            return
    raise AssertionError(f"The keyboard can't reach {name}")


async def press(page, name):
    await reach(page, name)
    async with page.expect_navigation():
        await page.keyboard.press("Enter")
