"""People sign in with Chromium at `oidc-provider`, which registers no clients."""

import asyncio
import contextlib
import json
import os
import re
from functools import partial
from pathlib import Path

import aiohttp
import httpx2
import mcp
import pytest
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from playwright.async_api import expect

from tests.harness import programs
from tests.harness.chromium import chromium
from tests.harness.fleet import Fleet
from tests.harness.nginx import nginx
from tests.harness.oidc_provider import CLIENT, oidc_provider
from tests.harness.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PROVIDERS_TOKEN_LIFETIME = 5


@pytest.fixture
async def browser():
    async with chromium() as browser:
        yield browser


@pytest.fixture
async def stack(proxy):
    async with Fleet(proxy) as fleet:
        yield fleet


async def name_oneself(page, person):
    await page.fill("[name=person]", person)
    await page.keyboard.press("Enter")


class SignInNeeded(Exception):
    pass


class Person:
    """Follows one link, to sign in. Being sent another means that the host lost its access."""

    def __init__(self, browser, name):
        self._browser, self.name, self._has_signed_in = browser, name, False

    def follow(self, link):
        if self._has_signed_in:
            raise SignInNeeded
        self._has_signed_in = True
        self.visit = asyncio.create_task(self._sign_in(link))

    async def _sign_in(self, link):
        page = await self._browser.new_page()
        await page.goto(link)
        await page.get_by_role("button", name="Allow and sign in").click()
        await name_oneself(page, self.name)
        await expect(page.get_by_text("You can close this tab")).to_be_visible(timeout=30_000)


@contextlib.asynccontextmanager
async def python_host(url, person):
    async def open_url(link):
        person.follow(link)

    async def call(text):
        try:
            async with mcp.Client(streamable_http_client(url, http_client=http)) as client:
                return (await client.call_tool("echo", {"text": text})).content[0].text
        except Exception as error:
            return repr(error)

    auth = BrowserAuth("Python host", open_url=open_url)
    async with httpx2.AsyncClient(auth=auth, timeout=60) as http:
        yield call


@contextlib.asynccontextmanager
async def typescript_host(package, url, person):
    process = await asyncio.create_subprocess_exec(
        programs.conda(programs.NODE) / "node",
        Path(__file__).with_name("sign_in_with_typescript.cjs"),
        url,
        package.rpartition("@")[0],
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env={**os.environ, "NODE_PATH": str(programs.npm(package))},
    )

    async def call(text):
        process.stdin.write(f"{text}\n".encode())
        while True:
            kind, rest = (await process.stdout.readline()).decode().strip().split(" ", 1)
            if kind != "open":
                return rest
            try:
                person.follow(rest)
            except SignInNeeded as error:
                return repr(error)

    try:
        yield call
    finally:
        process.kill()
        await process.wait()


HOSTS = {
    "python": python_host,
    "typescript-1": partial(typescript_host, "@modelcontextprotocol/sdk@1.32.3"),
    "typescript-2": partial(typescript_host, "@modelcontextprotocol/client@2.6.0"),
}


@pytest.mark.parametrize("start_host", HOSTS.values(), ids=HOSTS)
async def test_an_official_client_signs_in_refreshes_and_is_cut_off_behind_a_balancer(
    postgresql, proxy, calendar, browser, stack, start_host
):
    await proxy.configure(store={"url": postgresql.new_database()})
    await proxy.approve("calendar")
    await proxy.stop()
    replicas = [await stack.process() for _ in range(2)]
    url = (await stack.enter_async_context(nginx(*(each.url for each in replicas)))).url
    company = await stack.enter_async_context(
        oidc_provider(f"{url}/login/callback", people={"alice": [], "bob": []})
    )
    exchange = {"type": "exchange", "token_url": f"{company.url}/token", "audience": "calendar"}
    proxy.settings["upstreams"]["calendar"]["credential"] = exchange | CLIENT
    issuer = {"issuer": company.url, "sign_in": CLIENT, "authorization_server": True}
    await proxy.configure(public_url=url, auth={"issuers": [issuer], "scopes": ["mcp"]})

    async def is_ready(server):
        metadata = f"{server.url}/.well-known/oauth-authorization-server"
        async with aiohttp.request("GET", metadata) as answer:
            return answer.status == 200

    for replica in replicas:
        await eventually(lambda replica=replica: is_ready(replica), patience=60)
    people = [Person(browser, name) for name in ("alice", "bob")]
    alice, bob = [
        await stack.enter_async_context(start_host(f"{url}/mcp/calendar", each)) for each in people
    ]

    assert [await alice("first"), await bob("first")] == ["first", "first"]
    await asyncio.gather(*(each.visit for each in people))
    for text in ("refreshed", "refreshed again"):
        await asyncio.sleep(PROVIDERS_TOKEN_LIFETIME)
        assert [await alice(text), await bob(text)] == [text, text]
    subjects = [
        company.verify(call.token, "calendar", leeway=600)["sub"] for call in calendar.calls
    ]
    assert subjects == ["alice", "bob"] * 3

    (await proxy.cli("revoke", "--caller", "alice")).succeeded()
    assert re.search("revoked|SignInNeeded", await alice("cut off"))
    (await proxy.cli("revoke", "--caller", "alice", "--lift")).succeeded()
    await company.disable("bob")
    await asyncio.sleep(PROVIDERS_TOKEN_LIFETIME)
    assert "SignInNeeded" in await alice("lifted") and "SignInNeeded" in await bob("disabled")
    assert len(calendar.calls) == 6

    records = [*map(json.loads, (await proxy.cli("log", "--json")).stdout.splitlines())]
    ended = {
        each["by"]: each["reason"] for each in records if each.get("act") == "end-authorization"
    }
    assert ended == {
        "alice": "the caller was revoked",
        "bob": "the identity provider did not renew it",
    }
    served = [each for each in records if each["kind"] == "receipt" or "grant" in each]
    assert len({each["writer"] for each in served}) == 2


async def test_the_consoles_three_roles_come_from_the_providers_groups(
    proxy, calendar, browser, stack
):
    await proxy.approve("calendar")
    url = proxy.server.admin_url
    people = {"eve": [], "vic": ["staff"], "ann": ["finance"], "max": ["platform"]}
    callbacks = [f"{each}/login/callback" for each in (url, proxy.server.url)]
    company = await stack.enter_async_context(
        oidc_provider(*callbacks, people=people | {"sam": []})
    )
    roles = {"viewers": ["staff"], "approvers": ["finance"], "maintainers": ["platform"]}
    await proxy.policy('escalate contains "big" if input.target.name == "echo"')
    await proxy.trust(company, sign_in=CLIENT, authorization_server=True)
    await proxy.configure(console={"url": url, "issuer": company.url, **roles})
    call_as_sam = await stack.enter_async_context(
        python_host(await proxy.url("calendar"), Person(browser, "sam"))
    )

    async def attempts(person):
        """The statuses of reading, granting and surveying in this person's session."""
        assert await call_as_sam(person) != person
        approval = await proxy.pending()
        page = await browser.new_page()
        await page.goto(f"{url}/enter")
        await name_oneself(page, person)
        if not people[person]:
            await expect(page.get_by_text("is in none of the groups")).to_be_visible()
            return (await page.request.get(f"{url}/api/v1/approvals")).status
        csrf = await page.locator("[name=csrf]").first.input_value()
        headers = {"x-csrf-token": csrf, "content-type": "application/json"}
        grant = f"approvals/{approval}/grant"
        statuses = [(await page.request.get(f"{url}/api/v1/approvals", headers=headers)).status]
        for path in (grant, "review/calendar/survey"):
            answer = await page.request.post(f"{url}/api/v1/{path}", headers=headers, data="{}")
            statuses.append(answer.status)
        return statuses

    assert {person: await attempts(person) for person in people} == {
        "eve": 401,
        "vic": [200, 403, 403],
        "ann": [200, 200, 403],
        "max": [200, 200, 200],
    }
    acts = await proxy.records(kind="act")
    assert [each["person"]["subject"] for each in acts if "person" in each] == ["ann", "max"]
    assert await call_as_sam("ann") == "ann" and await call_as_sam("vic") != "vic"
