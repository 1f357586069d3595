"""A no stays a no, and a yes counts for exactly what was shown."""

import asyncio

import pytest
from sqlalchemy import text

from tests.approvals.test_approvals import ESCALATE, answering, held
from tests.harness.host import ASKABLE


@pytest.fixture
async def host(proxy, calendar):
    await proxy.approve("calendar")
    return await proxy.host("calendar")


async def deny(proxy, approval):
    (await proxy.cli("approvals", "deny", approval)).succeeded()


async def test_accepting_an_open_prompt_does_not_overturn_a_denial(proxy, calendar, host, era):
    async def accept_after_the_denial(method, params):
        await deny(proxy, await proxy.pending())
        return {"action": "accept", "content": {"allow_for": "1 hour"}}

    asked = await proxy.host("calendar", era, capabilities=ASKABLE, answer=accept_after_the_denial)

    assert (await asked.call("delete_event", title="x")).refusal == "denied"
    await held(host, title="another")
    assert calendar.effects == []


async def test_an_allowance_does_not_cover_a_denied_call(proxy, calendar, host):
    await deny(proxy, await held(host, title="denied"))
    await proxy.grant(await held(host, title="other"), 300)

    assert (await host.call("delete_event", title="denied")).refusal == "denied"
    assert calendar.effects == []
    assert not (await host.call("delete_event", title="third")).refusal
    assert (await proxy.recorded(kind="receipt"))["allowance"]["by"]["subject"] == "maintainer"


@pytest.mark.parametrize("change", ["no rule", "another reason", "observe", "price"])
async def test_a_denial_outlasts_the_reason_for_which_the_call_was_held(
    proxy, calendar, host, change
):
    await deny(proxy, await held(host))

    if change == "no rule":
        await proxy.policy("allow := true", file="main.rego")
    elif change == "another reason":
        await proxy.policy('confirm contains "it is Monday" if true')
    elif change == "observe":
        await proxy.configure(mode="observe")
    else:
        await proxy.change("calendar", prices={"delete_event": "1"})

    assert (await host.call("delete_event", title="x")).refusal == "denied"
    assert calendar.effects == []


async def test_a_grant_for_a_time_leaves_no_spare_run_behind(proxy, calendar, host):
    await proxy.grant(await held(host), 0.5)
    assert not (await host.call("delete_event", title="x")).refusal

    await asyncio.sleep(0.5)

    await held(host)
    assert len(calendar.effects) == 1


async def test_an_allowance_is_announced_and_ends_with_its_tools_approval(proxy, calendar, host):
    granted = await proxy.cli("approvals", "grant", await held(host), "--for", "7d", "--yes")
    assert "every call of delete_event by local for 7d" in granted.succeeded().stdout

    await proxy.revoke("calendar", "delete_event")
    await proxy.approve("calendar", "delete_event")

    await held(host, title="another")
    assert calendar.effects == []


async def test_only_lifting_ends_a_denial_and_it_grants_nothing(proxy, calendar, host):
    approval = await held(host)
    await deny(proxy, approval)

    refused = await proxy.cli("approvals", "grant", approval, "--yes")
    assert refused.status
    assert f"pratique approvals lift {approval}" in refused.stderr
    assert (await host.call("delete_event", title="x")).refusal == "denied"
    assert f"{approval}  denied" in (await proxy.cli("approvals", "list")).stdout

    (await proxy.cli("approvals", "lift", approval)).succeeded()
    assert await held(host) == approval
    await proxy.grant(approval)
    assert not (await host.call("delete_event", title="x")).refusal
    assert [act["act"] for act in await proxy.records(kind="act")][-3:] == ["deny", "lift", "grant"]


async def test_a_caller_cannot_lift_what_somebody_else_denied(proxy, provider, calendar):
    await proxy.trust(provider)
    await proxy.policy(ESCALATE.format("delete_event"))
    await proxy.approve("calendar")
    approval = await held(await proxy.host("calendar", token=await proxy.token("calendar")))
    await deny(proxy, approval)

    async def lift(subject):
        token = provider.token(subject, f"{proxy.server.url}/approvals", groups=["finance"])
        return await proxy.cli("approvals", "lift", approval, env={"PRATIQUE_TOKEN": token})

    assert (await lift("alice")).status
    (await lift("bob")).succeeded()


async def test_an_approval_that_was_edited_in_the_store_grants_nothing(
    either_store, proxy, calendar, host
):
    approval = await held(host)
    store = (await proxy.services()).store

    await store.write(lambda tx: tx.execute(text("update approvals set state = 'granted'")).close())

    assert await held(host) != approval
    assert calendar.effects == []


async def test_a_denial_that_was_deleted_from_the_store_still_holds(
    either_store, proxy, calendar, host
):
    await deny(proxy, await held(host))
    await proxy.grant(await held(host, title="other"), 300)
    store = (await proxy.services()).store

    await store.write(
        lambda tx: tx.execute(text("delete from approvals where state = 'denied'")).close()
    )

    assert (await host.call("delete_event", title="x")).refusal == "denied"
    assert calendar.effects == []


async def test_a_repeat_is_sent_with_the_metadata_that_was_approved(proxy, calendar, era):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", era)
    call = {"name": "delete_event", "arguments": {"title": "x"}}
    trace = f"00-{'ab' * 16}-{'cd' * 8}-01"
    first = await host.request(
        "tools/call", call, meta={"try": 1, "pratique/idempotency-key": "one"}
    )
    approval = first.refusal_details["approval_id"]
    assert (
        '"try": 1' in (await proxy.cli("approvals", "grant", approval, "--yes")).succeeded().stdout
    )
    second = {
        "try": 2,
        "force": True,
        "traceparent": trace,
        "progressToken": 7,
        "pratique/idempotency-key": "two",
    }

    assert not (await host.request("tools/call", call, meta=second)).refusal

    [sent] = calendar.calls
    assert (sent.meta["try"], sent.meta["pratique/idempotency-key"], sent.meta["traceparent"]) == (
        1,
        "one",
        trace,
    )
    assert "force" not in sent.meta
    assert "progressToken" in sent.meta
    assert not (await host.request("tools/call", call, meta=second)).refusal
    assert len(calendar.effects) == 1


async def test_policy_decides_on_the_approved_metadata_that_a_repeat_is_sent_with(
    proxy, calendar, host
):
    call = {"name": "delete_event", "arguments": {"title": "x"}}
    await proxy.grant(
        (await host.request("tools/call", call, meta={"force": True})).refusal_details[
            "approval_id"
        ]
    )
    await proxy.policy('deny contains "no force" if input.metadata._meta.force')

    assert "no force" in (await host.request("tools/call", call)).text
    assert calendar.effects == []


async def test_the_prompt_shows_the_metadata(proxy, calendar, host, era):
    asked = await proxy.host("calendar", era, **answering("decline"))

    await asked.request(
        "tools/call", {"name": "delete_event", "arguments": {"title": "x"}}, meta={"force": True}
    )

    assert '"force":true' in asked.questions[0]["params"]["message"]
    assert (await host.call("delete_event", title="x")).refusal == "denied"
