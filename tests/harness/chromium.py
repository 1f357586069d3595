"""The system's Chromium, kept from reaching anything by itself."""

import contextlib
import os
import shutil

SOON = {"timeout": 40_000}
"""How long to wait for a page to update itself."""

_QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
_QUIET += [
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextlib.asynccontextmanager
async def chromium():
    from playwright.async_api import async_playwright

    program = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    assert program, "Install Chromium, and put it on the PATH"
    async with async_playwright() as playwright:
        # It refuses to start as root with its own sandbox on.
        browser = await playwright.chromium.launch(
            executable_path=program, args=_QUIET, chromium_sandbox=os.geteuid() != 0
        )
        try:
            yield browser
        finally:
            await browser.close()


@contextlib.asynccontextmanager
async def console_tabs(link):
    """Sign in by the link, and give a function that opens a path in a new tab."""
    async with chromium() as browser:
        context = await browser.new_context()
        first = await context.new_page()
        await first.goto(link)
        await first.close()

        async def open_tab(path):
            page = await context.new_page()
            await page.goto(f"{link.partition('/enter')[0]}/{path}")
            return page

        yield open_tab
