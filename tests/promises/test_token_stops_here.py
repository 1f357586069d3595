"""Promise 4: no upstream sees the host's token, and no host, log or record sees an upstream's
credential.
"""

import asyncio
import logging

import aiohttp
import jwt
import pytest

from fixtures.upstream import RpcError
from tests.harness.waiting import eventually

SECRET = "sk-live-0123456789"


@pytest.fixture
async def exchanged(proxy, provider, start_upstream):
    calendar = await start_upstream(token=lambda token: provider.verify(token, "calendar-service"))
    credential = {
        "type": "exchange",
        "token_url": provider.token_url,
        "client_id": "pratique",
        "client_secret": provider.client_secret,
        "audience": "calendar-service",
    }
    surveyor = {
        "type": "static",
        "headers": {"authorization": f"Bearer {provider.token('s', 'calendar-service')}"},
    }
    await proxy.trust(provider)
    await proxy.add(
        "calendar", calendar, credential=credential, survey_credential=surveyor, approve=True
    )
    return calendar


async def test_the_upstream_gets_a_token_for_itself_and_never_the_hosts(
    proxy, provider, exchanged, era
):
    token = await proxy.token("calendar", "alice")
    host = await proxy.host("calendar", era, token=token)

    await asyncio.gather(*(host.call("echo") for _ in range(10)))

    assert {provider.verify(call.token, "calendar-service")["sub"] for call in exchanged.calls} == {
        "alice"
    }
    assert not any(
        token in str(request.headers) or token.encode() in request.raw
        for request in exchanged.requests
    )
    assert len(provider.exchanges) == 1
    receipt = await proxy.recorded(kind="receipt")
    assert (receipt["audience"], receipt["caller"]["subject"]) == ("calendar-service", "alice")
    evidence = str(await proxy.records())
    assert token not in evidence
    assert exchanged.calls[0].token not in evidence


@pytest.mark.parametrize(
    ("fault", "refusal"),
    [
        ("echo_subject_token", "credential-refused"),
        ("wrong_audience", "credential-refused"),
        ("down", "credential-unavailable"),
    ],
)
async def test_a_bad_exchange_sends_nothing(proxy, provider, exchanged, fault, refusal):
    await proxy.tool_names("calendar")
    setattr(provider, fault, True)
    before = len(exchanged.requests)
    host = await proxy.host("calendar", token=await proxy.token("calendar", "bob"))

    assert (await host.call("echo")).refusal == refusal
    assert len(exchanged.requests) == before


async def test_a_token_for_one_route_opens_no_other(proxy, exchanged):
    for route, audience in [("calendar", "other"), (None, "calendar"), ("calendar", None)]:
        host = await proxy.host(route, token=await proxy.token(audience))
        assert (await host.call("echo")).status == 401

    assert exchanged.calls == []


async def test_without_a_credential_the_upstream_gets_none(proxy, provider, calendar):
    await proxy.approve("calendar")
    await proxy.trust(provider)

    await proxy.call("calendar", "echo")

    assert calendar.calls[0].token is None


async def test_a_minted_token_verifies_against_the_published_keys(proxy, provider, calendar):
    await proxy.change("calendar", credential={"type": "mint", "audience": "calendar-service"})
    await proxy.approve("calendar")
    await proxy.trust(provider)

    await proxy.call("calendar", "echo")

    async with aiohttp.request("GET", f"{proxy.server.url}/.well-known/jwks.json") as response:
        [key] = jwt.PyJWKSet.from_dict(await response.json()).keys
    claims = jwt.decode(
        calendar.calls[0].token, key, audience="calendar-service", issuer=proxy.server.url
    )
    assert claims["sub"] == "alice"


async def test_an_echoed_credential_is_masked_in_results_errors_and_notifications(
    proxy, exchanged, era
):
    @exchanged.tool("leak")
    async def leak(call):
        await call.progress(1, message=call.request.token)
        await call.log("error", call.request.token)
        if call.arguments.get("fail"):
            raise RpcError(-32603, call.request.token)
        return f"Bearer {call.request.token}"

    await proxy.approve("calendar")
    host = await proxy.host("calendar", era, token=await proxy.token("calendar"))
    await host.set_log_level("debug")

    replies = [
        await host.request(
            "tools/call", {"name": "leak", "arguments": {"fail": fail}}, meta={"progressToken": 1}
        )
        for fail in (False, True)
    ]

    assert [reply.text for reply in replies] == [
        "Bearer [masked by pratique]",
        "[masked by pratique]",
    ]
    assert len(host.notifications) == 4
    assert exchanged.calls[0].token not in str(host.notifications)


async def test_a_child_gets_only_its_own_secret_and_cannot_log_it(
    proxy, start_upstream, monkeypatch, caplog
):
    monkeypatch.setenv("CALENDAR_KEY", SECRET)
    monkeypatch.setenv("OTHER_KEY", "not for the calendar")
    caplog.set_level(logging.INFO, "pratique")
    calendar = await proxy.add(
        "calendar", await start_upstream("stdio"), env={"KEY": "${env:CALENDAR_KEY}"}, approve=True
    )
    await proxy.call("calendar", "echo")

    calendar.stderr(f"my key is {SECRET}\n".encode())

    await eventually(lambda: "my key is" in caplog.text)
    assert SECRET not in caplog.text
    environment = calendar.calls[0].connection.env
    assert environment["KEY"] == SECRET
    assert environment.keys().isdisjoint({"OTHER_KEY", "CALENDAR_KEY"})


async def test_an_upstreams_challenge_is_not_relayed(proxy, calendar, era):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", era)
    await host.list()
    calendar.token = "another"

    reply = await host.call("echo")

    assert (reply.status, reply.refusal) == (200, "credential-refused")
    assert "www-authenticate" not in reply.headers


async def test_an_old_sse_upstream_cannot_send_its_credential_elsewhere(proxy, start_upstream):
    elsewhere = await start_upstream()
    credential = {"type": "static", "headers": {"authorization": f"Bearer {SECRET}"}}
    old = await proxy.add(
        "old", await start_upstream("sse", ["2024-11-05"]), credential=credential, approve=True
    )
    old.endpoint = elsewhere.url

    assert (await proxy.call("old", "echo")).refusal == "upstream-unavailable"
    assert elsewhere.requests == []
