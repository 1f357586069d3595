import json
import re

import pytest

from tests.harness.browser import Browser
from tests.harness.chromium import console_tabs

POLICY = """
escalate contains "it is large" if input.target.name == "echo"

approvers contains split(input.arguments.text, " ")[0]
"""


class Team:
    """A console with sign-in, where `echo` is escalated to the group that its text starts with."""

    def __init__(self, proxy, authorizer):
        self.proxy = proxy
        self.authorizer = authorizer
        self.url = proxy.server.admin_url

    async def call(self, upstream, text, subject="alice", tenant="acme", tool="echo", **claims):
        token = await self.proxy.token(upstream, subject, org=tenant, **claims)
        host = await self.proxy.host(upstream, token=token)
        return await host.call(tool, **{"text" if tool == "echo" else "title": text})

    async def hold(self, *arguments, **options):
        return (await self.call(*arguments, **options)).refusal_details["approval_id"]

    async def sign_in(self, person, *groups, tenant="acme", **claims):
        self.authorizer.people[person] = {"groups": list(groups), "org": tenant, **claims}
        browser = Browser(person=person)
        status, page = await browser.open(f"{self.url}/enter")
        assert status == 200, page
        return Member(self.url, browser, re.search(r'name="csrf" value="(\w+)"', page)[1])


class Member:
    def __init__(self, url, browser, csrf):
        self._url, self._browser, self._csrf = url, browser, csrf

    async def get(self, path):
        return await self._browser.open(self._url + path)

    async def post(self, path, **form):
        return await self._browser.open(self._url + path, {"csrf": self._csrf, **form})

    async def json(self, path):
        return json.loads((await self.get(f"/api/v1{path}"))[1])


@pytest.fixture
async def tabs(proxy):
    async with console_tabs(await proxy.console_link()) as open_tab:
        yield open_tab


@pytest.fixture
async def team(proxy, calendar, start_upstream, authorizer):
    await proxy.approve("calendar")
    await proxy.add("payments", await start_upstream(), approve=True)
    await proxy.policy(POLICY)
    await proxy.trust(authorizer, sign_in={"client_id": "pratique"}, tenant_claim="org")
    await proxy.configure(
        console={
            "url": proxy.server.admin_url,
            "issuer": authorizer.url,
            "viewers": ["security"],
            "limited_viewers": [
                {"group": "acme-audit", "tenants": ["acme"]},
                {"group": "payments-team", "upstreams": ["payments"]},
                {"group": "acme-payments", "tenants": ["acme"], "upstreams": ["payments"]},
            ],
            "approvers": ["finance", "legal"],
            "maintainers": ["platform"],
        }
    )
    return Team(proxy, authorizer)
