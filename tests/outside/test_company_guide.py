"""Follows `docs/company.md`, with its own files and commands, Chromium and `oidc-provider`."""

import asyncio
import contextlib
import json
import re
import shlex
from pathlib import Path

import httpx2
import mcp
import pytest
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from playwright.async_api import expect

from tests.harness.chromium import chromium
from tests.harness.oidc_provider import CLIENT, oidc_provider
from tests.harness.processes import Served, forked, free_port
from tests.harness.waiting import eventually
from tests.outside.test_company_sign_in import Person, name_oneself

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

GUIDE = (Path(__file__).parents[2] / "docs/company.md").read_text()
FILES = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", GUIDE, re.DOTALL))
PREPARE, [SERVE], [TIMELINE, REVOKE] = (
    [shlex.split(line)[1:] for line in block.splitlines()]
    for block in re.findall(r"```sh\n(pratique .*?)```", GUIDE, re.DOTALL)
)
PEOPLE = {"alice": ["engineering"], "sam": ["support"], "lea": ["support-leads"], "eve": []}
KEYS = {"maintainer": "the-maintainers-key", "alice": "alices-own-key"}
ENV = {
    "SIGN_IN_SECRET": CLIENT["client_secret"],
    "BILLING_TOKEN": "the-billing-token",
    "SLACK_PATH": "T1/B2/c3d4e5f6",
}


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@contextlib.asynccontextmanager
async def host_of(person, url):
    async def open_url(link):
        person.follow(link)

    async with httpx2.AsyncClient(auth=BrowserAuth("Host", open_url=open_url), timeout=90) as http:
        yield lambda: mcp.Client(streamable_http_client(url, http_client=http))


async def tools_of(host):
    async with host() as client:
        return {tool.name for tool in (await client.list_tools()).tools}


async def call(host, tool, **arguments):
    """The refusal, if there is one."""
    async with host() as client:
        return ((await client.call_tool(tool, arguments)).meta or {}).get("pratique/refusal")


async def test_the_guide_gives_two_teams_different_tools(tmp_path, start_upstream, receiver, stack):
    tracker, billing = await start_upstream(), await start_upstream()
    tracker.token, billing.token = lambda key: key in KEYS.values(), ENV["BILLING_TOKEN"]
    ports = free_port(), free_port()
    gate, console = (f"http://127.0.0.1:{port}" for port in ports)
    company = await stack.enter_async_context(
        oidc_provider(f"{gate}/login/callback", f"{console}/login/callback", people=PEOPLE)
    )
    here = {
        "gate.example.com": gate,
        "console.example.com": console,
        "idp.example.com": company.url,
        "tracker.example.com/mcp": tracker.url,
        "billing.example.com/mcp": billing.url,
        "hooks.slack.com": receiver.url,
        "siem.example.com": receiver.url,
    }
    (await forked("init", "gate", cwd=tmp_path)).succeeded()
    root = tmp_path / "gate"
    for name, text in FILES.items():
        for there, url in here.items():
            text = text.replace(f"https://{there}", url)
        assert "https://" not in text
        (root / name).write_text(text)

    async def run(words, typed=""):
        done = await forked(*words, input=typed, cwd=root, env=ENV)
        print("$ pratique", *words, f"\n{done.output}")
        return done.succeeded().stdout

    login, approve, check = PREPARE
    await run(login, KEYS["maintainer"])
    await run([*approve, "--yes"])
    assert f"{console}/login/callback" in await run(check)
    await run(["policy", "test"])
    options = [word.replace("0.0.0.0", "127.0.0.1") for word in SERVE[1:]]
    options += ["--port", str(ports[0]), "--admin-port", str(ports[1])]
    served = await stack.enter_async_context(Served(root, *options, env=ENV))
    stack.callback(lambda: print(served.output))
    browser = await stack.enter_async_context(chromium())
    alice, sam, eve = [
        await stack.enter_async_context(host_of(Person(browser, name), f"{gate}/mcp"))
        for name in ("alice", "sam", "eve")
    ]

    engineers, supports = await tools_of(alice), await tools_of(sam)
    assert {"tracker_echo", "tracker_create_event"} <= engineers
    assert {"tracker_echo", "billing_create_event"} <= supports
    assert not any(name.startswith("billing") for name in engineers)
    assert "tracker_create_event" not in supports and await tools_of(eve) == set()
    assert (await call(alice, "billing_echo", text="x"))["type"] == "denied"

    page = await browser.new_page()
    await page.goto((await call(alice, "tracker_create_event", title="Bug"))["login_url"])
    await name_oneself(page, "alice")
    await page.get_by_label("API key").fill(KEYS["alice"])
    await page.get_by_role("button", name="Save").click()
    await expect(page.get_by_text("Signed in to tracker")).to_be_visible()
    assert await call(alice, "tracker_create_event", title="Bug") is None
    assert [each.token for each in tracker.calls] == [KEYS["alice"]]

    def sent_to(path):
        return [each.body.decode() for each in receiver.deliveries if each.path.startswith(path)]

    refund = asyncio.create_task(call(sam, "billing_create_event", title="Refund"))
    [message] = await eventually(lambda: sent_to("/services/"), patience=60)
    assert "sam@example.com" in message and billing.calls == []
    page = await browser.new_page()
    await page.goto(re.search(rf"{console}/[^\"|>]+", message)[0])
    await page.get_by_role("link", name="Continue to your provider").click()
    await name_oneself(page, "lea")
    await page.get_by_role("button", name="Grant").click()
    assert await refund is None and len(billing.effects) == 1

    assert "tracker create_event" in await run(TIMELINE)
    await run(REVOKE)
    with pytest.raises(Exception) as cut_off:
        await tools_of(alice)
    assert re.search("revoked|SignInNeeded", repr(cut_off.value))

    def callers_in_the_siem():
        events = [json.loads(line) for body in sent_to("/ingest") for line in body.splitlines()]
        return {event["actor"].get("user", {}).get("email_addr") for event in events}

    await eventually(lambda: {"alice@example.com", "sam@example.com"} <= callers_in_the_siem())
