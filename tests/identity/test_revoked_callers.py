"""`revoke --caller` finds a person by the name that a maintainer knows them by."""

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("claim", ["email", "preferred_username"])
async def test_an_address_is_matched_whatever_its_capitals(proxy, calendar, provider, claim):
    await proxy.trust(provider)
    await proxy.approve("calendar")
    ada = await proxy.host(
        "calendar", token=await proxy.token("calendar", "00u1", **{claim: "Ada@example.com"})
    )
    assert (await ada.call("echo")).refusal is None

    assert (
        "Every server refuses" in (await proxy.cli("revoke", "--caller", "ada@Example.com")).stdout
    )
    assert (await ada.call("echo")).refusal == "revoked"
    assert (await proxy.call("calendar", "echo")).refusal is None

    (await proxy.cli("revoke", "--caller", "ADA@example.com", "--lift")).succeeded()
    assert (await ada.call("echo")).refusal is None


async def test_a_name_that_nobody_has_used_is_pointed_out_and_still_barred(
    proxy, calendar, provider
):
    await proxy.trust(provider)
    await proxy.approve("calendar")
    await proxy.call("calendar", "echo")

    said = (await proxy.cli("revoke", "--caller", "bob@example.com")).succeeded().stdout

    assert "No caller" in said and "Every server refuses" not in said
    bob = await proxy.host(
        "calendar", token=await proxy.token("calendar", "00u2", email="bob@example.com")
    )
    assert (await bob.call("echo")).refusal == "revoked"
    seen = [
        (await proxy.cli("revoke", "--caller", name, "--json")).json["seen"]
        for name in ("alice", "Alice")
    ]
    assert seen == [True, False]
