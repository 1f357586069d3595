"""An allowance covers the reasons that were shown and no others, until it ends."""

import time
from types import SimpleNamespace

import pytest
from sqlalchemy import delete, insert, select

from pratique.store.tables import allowances
from tests.approvals.test_approvals import answering, held

TO_EACH_GUEST = """
confirm contains sprintf("it goes to %s", [guest]) if some guest in input.arguments.guests
"""


@pytest.fixture
async def host(proxy, calendar):
    await proxy.policy(TO_EACH_GUEST)
    await proxy.approve("calendar")
    return await proxy.host("calendar")


async def invite(host, *guests, title="later"):
    return await host.call("create_event", title=title, guests=list(guests))


async def allow(proxy, host, *guests, period="always"):
    approval = await held(host, "create_event", guests=list(guests))
    await proxy.grant(approval, period)
    return approval


async def listed(proxy):
    _, answer = await proxy.api("/approvals")
    return {each["id"]: each["reasons"] for each in answer["allowances"]}


async def test_always_in_the_prompt_covers_one_destination_and_asks_about_another(proxy, host, era):
    asked = await proxy.host("calendar", era, **answering(allow_for="always"))

    for title in "abc":
        assert not (await invite(asked, "bob", title=title)).refusal
    [first] = asked.questions
    choice = first["params"]["requestedSchema"]["properties"]["allow_for"]
    assert (choice["default"], choice["enum"][-1]) == ("this call only", "always")
    assert "Any other reason asks again" in choice["description"]

    await invite(asked, "bob", "eve")
    message = asked.questions[1]["params"]["message"]
    assert "it goes to eve" in message
    assert "it goes to bob" not in message


async def test_an_allowance_does_not_cover_another_tool(proxy, host):
    await allow(proxy, host, "bob")

    await held(host, "echo", text="x", guests=["bob"])


async def test_allowances_add_up_and_the_record_cites_each_for_its_reasons(proxy, host):
    bob, others = await allow(proxy, host, "bob"), await allow(proxy, host, "cy", "di", period=600)

    assert not (await invite(host, "bob", "cy")).refusal

    receipt = await proxy.recorded(kind="receipt")
    assert [(each["approval_id"], each["reasons"]) for each in receipt["allowances"]] == [
        (bob, ["it goes to bob"]),
        (others, ["it goes to cy"]),
    ]
    assert "approval" not in receipt


async def test_a_grant_of_the_remaining_reason_counts_only_while_the_allowance_lasts(proxy, host):
    bob = await allow(proxy, host, "bob")
    once, too_late = [
        await held(host, "create_event", title=title, guests=["bob", "eve"]) for title in "ab"
    ]
    await proxy.grant(once)
    await proxy.grant(too_late)

    assert not (await invite(host, "bob", "eve", title="a")).refusal
    receipt = await proxy.recorded(kind="receipt")
    assert (receipt["approval"]["id"], receipt["allowance"]["approval_id"]) == (once, bob)
    assert (await invite(host, "eve")).refusal == "approval-pending"

    await proxy.api(f"/approvals/{bob}/end", {})
    assert "it goes to bob" in (await invite(host, "bob", "eve", title="b")).text


@pytest.mark.parametrize("order", [1, -1])
async def test_a_reason_that_is_allowed_twice_keeps_the_longer_allowance(proxy, host, order):
    long = await held(host, "create_event", guests=["bob"])
    short = await held(host, "create_event", guests=["bob", "cy"])

    for approval, period in [(long, "always"), (short, 600)][::order]:
        await proxy.grant(approval, period)

    assert await listed(proxy) == {long: ["it goes to bob"], short: ["it goes to cy"]}


@pytest.mark.slow
async def test_an_allowance_is_given_listed_and_ended_by_commands(proxy, host):
    approval = await held(host, "create_event", guests=["bob"])
    both = await proxy.cli("approvals", "grant", approval, "--always", "--for", "1h", "--yes")
    assert "either --for or --always" in both.stderr

    granted = (await proxy.cli("approvals", "grant", approval, "--always", "--yes")).succeeded()
    assert f"pratique approvals end {approval}" in granted.stdout
    assert (
        f"{approval}  allowed  calendar create_event for local, always\n"
        "  reason     it goes to bob\n"
    ) in (await proxy.cli("approvals", "list")).stdout
    [allowance] = (await proxy.cli("approvals", "list", "--json")).json["allowances"]
    assert (allowance["expires_at"], allowance["reasons"]) == (None, ["it goes to bob"])

    assert (await proxy.cli("approvals", "end", approval, "--json")).json["ended"] == allowance
    assert "no allowance" in (await proxy.cli("approvals", "end", approval)).stderr
    grant, end = (await proxy.records(kind="act"))[-2:]
    assert (grant["allowed_for"], end["act"]) == ("always", "end-allowance")


async def test_ending_an_allowance_denies_nothing(proxy, host):
    approval = await held(host, "create_event", guests=["bob"])
    assert (await proxy.api(f"/approvals/{approval}/grant", {"always": True}))[0] == 200
    assert (await proxy.api(f"/approvals/{approval}/end", {}, role="VIEWER"))[0] == 403
    assert not (await invite(host, "bob")).refusal

    assert (await proxy.api(f"/approvals/{approval}/end", {}))[0] == 200

    assert (await invite(host, "bob")).refusal == "approval-pending"
    assert not (await invite(host, "bob", title="x")).refusal
    assert (await invite(host, "bob", title="x")).refusal == "approval-pending"


async def test_always_outlasts_its_approval_and_the_removal_of_expired_rows(
    either_store, proxy, host, monkeypatch
):
    bob = await allow(proxy, host, "bob")
    await allow(proxy, host, "cy", period=7 * 86400)
    services = await proxy.services()

    in_ten_years = SimpleNamespace(**vars(time) | {"time": lambda: time.time() + 3650 * 86400})
    with monkeypatch.context() as patch:
        patch.setattr("pratique.store.store.time", in_ten_years)
        await services.store.remove_expired()

    assert await services.approvals.get(bob) is None
    assert await listed(proxy) == {bob: ["it goes to bob"]}
    assert not (await invite(host, "bob")).refusal
    assert (await proxy.api(f"/approvals/{bob}/end", {}))[0] == 200
    assert (await invite(host, "bob")).refusal == "approval-pending"


async def test_an_ended_allowance_that_is_put_back_in_the_store_grants_nothing(
    either_store, proxy, host
):
    bob, store = await allow(proxy, host, "bob"), (await proxy.services()).store
    row = await store.read(lambda tx: tx.execute(select(allowances)).one()._asdict())

    async def put_back():
        await store.write(lambda tx: tx.execute(delete(allowances)).close())
        await store.write(lambda tx: tx.execute(insert(allowances), row).close())

    await put_back()
    assert not (await invite(host, "bob")).refusal
    await proxy.api(f"/approvals/{bob}/end", {})
    await put_back()

    assert (await invite(host, "bob")).refusal == "approval-pending"
    assert await listed(proxy) == {}


async def test_an_allowance_ends_when_its_tool_changes_and_does_not_come_back(
    proxy, calendar, host
):
    bob, original = await allow(proxy, host, "bob"), calendar.tools["create_event"]
    calendar.redescribe("echo", "Another tool has changed.")
    await proxy.approve("calendar")
    assert list(await listed(proxy)) == [bob]

    calendar.redescribe("create_event", "It now also mails the guests.")
    await proxy.approve("calendar")

    assert await listed(proxy) == {}
    assert (await invite(host, "bob")).refusal == "approval-pending"
    calendar.redescribe("create_event", original["description"])
    assert (await invite(host, "bob")).refusal == "approval-pending"


async def test_an_allowance_does_not_pass_to_another_server_with_the_same_tool(
    proxy, host, start_upstream
):
    await allow(proxy, host, "bob")

    await proxy.add("calendar", await start_upstream("http"), approve=True)

    assert (await invite(await proxy.host("calendar"), "bob")).refusal == "approval-pending"


async def test_a_caller_with_too_many_allowances_can_still_grant_one_call(proxy, host, monkeypatch):
    monkeypatch.setattr("pratique.approvals.allowances.MAX_ALLOWED", 2)
    await allow(proxy, host, "bob", "cy")
    approval = await held(host, "create_event", guests=["di"])

    status, problem = await proxy.api(f"/approvals/{approval}/grant", {"always": True})

    assert status == 400
    assert "at most 2 reasons" in problem["detail"]
    assert (await proxy.api(f"/approvals/{approval}/grant", {}))[0] == 200
    assert len(await listed(proxy)) == 1
