"""Against `oidc-provider`, which is certified, and `idpyoidc`, which has a token exchange of its
own.
"""

import asyncio
import contextlib
import json
import sys
from pathlib import Path

import httpx2
import mcp
import pytest
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

from tests.harness import programs
from tests.harness.browser import Browser
from tests.harness.oidc_provider import CLIENT, oidc_provider
from tests.harness.processes import PRATIQUE, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture
async def start_provider(proxy):
    async def start(trusts=""):
        callback = f"{(await proxy.start()).url}/login/callback"
        return await stack.enter_async_context(oidc_provider(callback, trusts=trusts))

    async with contextlib.AsyncExitStack() as stack:
        yield start


@contextlib.asynccontextmanager
async def signed_in(url, person):
    """The SDK's client, which is told nothing but the route."""
    visits = []

    async def open_url(link):
        visits.append(asyncio.create_task(Browser(person=person).open(link)))

    async with (
        httpx2.AsyncClient(auth=BrowserAuth("test host", open_url=open_url), timeout=60) as http,
        mcp.Client(streamable_http_client(url, http_client=http)) as client,
    ):
        yield client
    await asyncio.gather(*visits)


async def test_the_sdk_signs_in_by_the_metadata_and_its_token_is_exchanged(
    proxy, calendar, start_provider
):
    company = await start_provider()
    await proxy.approve("calendar")
    await proxy.configure(auth={"issuers": [{"issuer": company.url}], "scopes": ["mcp"]})
    exchange = {
        "type": "exchange",
        "token_url": f"{company.url}/token",
        "audience": "calendar-service",
        **CLIENT,
    }
    await proxy.change("calendar", credential=exchange)

    async with signed_in(await proxy.url("calendar"), "alice") as client:
        assert (await client.call_tool("echo", {"text": "x"})).content[0].text == "x"

    assert company.verify(calendar.calls[0].token, "calendar-service")["sub"] == "alice"


async def test_two_callers_reach_an_oauth_upstream_each_as_themselves(
    proxy, start_upstream, start_provider
):
    company, vendor = await start_provider(), await start_provider()
    notes = await start_upstream(
        resource_metadata={"authorization_servers": [vendor.url], "scopes_supported": ["mcp"]}
    )
    notes.token = lambda token: vendor.verify(token, notes.url)
    await proxy.configure(
        auth={"issuers": [{"issuer": company.url, "sign_in": CLIENT}], "scopes": ["mcp"]}
    )
    await proxy.add("notes", notes, credential={"type": "oauth", "issuer": vendor.url})
    command = [*PRATIQUE, "login", "notes", "--no-browser", "--port", "0"]
    login = await asyncio.create_subprocess_exec(
        *command, cwd=proxy.root, stdout=asyncio.subprocess.PIPE, stderr=sys.stderr
    )
    await login.stdout.readline()
    await Browser(person="maintainer").open((await login.stdout.readline()).decode().strip())
    assert await login.wait() == 0
    await proxy.approve("notes")

    for person in ("alice", "bob"):
        async with signed_in(await proxy.url("notes"), person) as client:
            refusal = (await client.call_tool("echo", {"text": "x"})).meta["pratique/refusal"]
            assert (await Browser(person=person).open(refusal["login_url"]))[0] == 200
            assert not (await client.call_tool("echo", {"text": "x"})).is_error

    assert [vendor.verify(call.token, notes.url)["sub"] for call in notes.calls] == ["alice", "bob"]


async def test_idpyoidc_accepts_the_exchange_request(proxy, calendar, provider, receiver, tmp_path):
    await proxy.approve("calendar")
    await proxy.trust(provider)
    exchange = {
        "type": "exchange",
        "token_url": receiver.url,
        "audience": "calendar",
        "scopes": ["calendar.read"],
    }
    await proxy.change("calendar", credential={**exchange, **CLIENT})
    await proxy.call("calendar", "echo", text="x")
    sent = receiver.deliveries[0]

    async def judged(body):
        request = {"body": body, "headers": sent.headers, "secret": CLIENT["client_secret"]}
        python, script = (
            programs.pypi("idpyoidc==5.0.0") / "python",
            Path(__file__).with_name("accept_with_idpyoidc.py"),
        )
        return (await run(python, script, input=json.dumps(request), cwd=tmp_path)).succeeded().json

    assert "access_token" in await judged(sent.body.decode())
    assert "error" in await judged(sent.body.decode().replace("access_token", "other"))
