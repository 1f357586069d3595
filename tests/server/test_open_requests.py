"""A revocation ends what the caller has open, in either protocol."""

import asyncio

import pytest

from fixtures.agent import Agent
from pratique.manage.access import tokens
from pratique.manage.review.withdrawal import revoke_caller
from tests.harness.delegator import Delegator, message
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

PATIENCE = 10


@pytest.fixture(params=["token", "caller"])
def revoke(request, proxy):
    async def revoke(subject):
        services = await proxy.services()
        await (
            tokens.revoke(services, subject, "me")
            if request.param == "token"
            else revoke_caller(services, subject)
        )

    return revoke


async def token_for(proxy, subject, lifetime=600):
    claims = {
        "sub": subject,
        "tenant": None,
        "groups": [],
        "roles": [],
        "scopes": [],
        "upstreams": [],
    }
    return (await tokens.issue(await proxy.services(), claims, lifetime, "me"))[0]


@pytest.fixture(autouse=True)
async def with_tokens(proxy, monkeypatch):
    # However slow the machine is, a silent call has no stream and so can get a status.
    monkeypatch.setattr("pratique.mcp.downstream.streams.PRIME_AFTER", 600)
    await proxy.configure(auth={"tokens": True})


@pytest.mark.parametrize("route", ["calendar", None])
async def test_mcp_streams_and_calls_end_and_those_of_others_go_on(
    proxy, calendar, era, revoke, route
):
    await proxy.approve("calendar")
    alice, bob = [
        await proxy.host(route, era, token=await token_for(proxy, name))
        for name in ("alice", "bob")
    ]
    [wait] = [name for name in await alice.tool_names() if name.endswith("wait")]
    streams = [await host.listen() for host in (alice, bob)]
    calls = [host.start(host.call(wait)) for host in (alice, bob)]
    await eventually(lambda: len(calendar.blocked) == 2)

    await revoke("alice")

    _, ended = await asyncio.wait_for(asyncio.gather(streams[0], calls[0]), PATIENCE)
    assert (ended.status, ended.refusal, ended.body["may_have_been_sent"]) == (403, "revoked", True)
    await proxy.recorded(subject="alice", target="wait", outcome="cancelled")
    calendar.release()
    assert (await calls[1]).text == "Released" and not streams[1].done()


async def test_a_call_that_has_just_begun_is_told_why_its_session_ends(
    proxy, calendar, revoke, monkeypatch
):
    monkeypatch.setattr("pratique.server.open_requests.YOUNG", 2)
    await proxy.approve("calendar")
    alice = await proxy.host("calendar", "2025-11-25", token=await token_for(proxy, "alice"))
    await alice.listen()
    await asyncio.sleep(2)
    call = alice.start(alice.call("wait"))
    await eventually(lambda: calendar.blocked)

    await revoke("alice")

    assert (await asyncio.wait_for(call, PATIENCE)).refusal == "revoked"


async def test_a_call_whose_stream_has_begun_ends_with_the_refusal(proxy, calendar, revoke):
    await proxy.approve("calendar")
    alice = await proxy.host("calendar", "2025-11-25", token=await token_for(proxy, "alice"))
    call = alice.start(alice.request("tools/call", {"name": "wait"}, meta={"progressToken": 1}))
    await alice.hears("progress")

    await revoke("alice")

    ended = await asyncio.wait_for(call, PATIENCE)
    assert (ended.refusal, ended.refusal_details["may_have_been_sent"]) == ("revoked", True)


async def test_a_held_call_does_not_run_once_its_token_is_revoked(proxy, calendar, era):
    await proxy.configure(approvals={"wait": "60s"})
    await proxy.approve("calendar")
    alice = await proxy.host("calendar", era, token=await token_for(proxy, "alice"))
    held = alice.start(alice.call("delete_event", title="Board meeting"))
    await proxy.pending()

    await tokens.revoke(await proxy.services(), "alice", "me")

    assert (await asyncio.wait_for(held, PATIENCE)).refusal == "revoked"
    await proxy.recorded(subject="alice", target="delete_event")
    assert calendar.effects == []


@pytest.mark.parametrize("method", ["SendStreamingMessage", "SubscribeToTask"])
async def test_a2a_streams_end(proxy, revoke, method):
    async with Agent() as agent:
        await proxy.add("planner", agent, approve=True)
        alice, events = (
            Delegator(await proxy.url("planner"), token=await token_for(proxy, "alice")),
            [],
        )
        params = (
            {"id": (await alice.begin())["id"]}
            if method == "SubscribeToTask"
            else {"message": message("wait")}
        )
        stream = asyncio.create_task(alice.call(method, params, seen=events))
        await eventually(lambda: events)
        assert not stream.done()

        await revoke("alice")

        assert "COMPLETED" not in str((await asyncio.wait_for(stream, PATIENCE)).bodies)


async def test_a_token_that_only_expires_keeps_its_running_call(proxy, calendar):
    await proxy.approve("calendar")
    alice, bob = [
        await proxy.host("calendar", token=await token_for(proxy, *terms))
        for terms in (("alice", 2), ("bob", 600))
    ]
    call, stream = alice.start(alice.call("wait")), await bob.listen()
    await eventually(lambda: calendar.blocked)

    async def has_expired():
        return (await alice.call("echo")).status == 401

    await eventually(has_expired)
    await tokens.revoke(await proxy.services(), "bob", "me")
    await asyncio.wait_for(
        stream, PATIENCE
    )  # Which shows that open requests have been looked at since.
    calendar.release()

    assert (await call).text == "Released"


async def test_a_stream_ends_when_its_issuer_is_no_longer_trusted(proxy, calendar, provider):
    await proxy.approve("calendar")
    await proxy.trust(provider)
    stream = await (
        await proxy.host("calendar", "2025-11-25", token=await proxy.token("calendar"))
    ).listen()

    await proxy.configure(auth={"tokens": True})

    assert (await asyncio.wait_for(stream, 2 * PATIENCE)).status == 200
