"""`pratique approvals` on a machine that has no workspace."""

import re

import pytest

from tests.harness.processes import forked

pytestmark = pytest.mark.slow


@pytest.fixture
def elsewhere(tmp_path):
    """Return a function that runs `approvals` in an empty folder, with these variables."""
    (tmp_path / "laptop").mkdir()
    return lambda env, *words: forked("approvals", *words, cwd=tmp_path / "laptop", env=env)


async def variables_of(member):
    return dict(re.findall(r"export (\w+)=(\S+)", (await member.post("/token"))[1]))


async def test_an_approver_decides_as_themselves_until_they_sign_out(proxy, team, elsewhere):
    ours = await team.hold("calendar", "finance ours", name="Alice Ng")
    theirs = await team.hold("calendar", "legal theirs")
    fay = await team.sign_in("fay", "finance")
    env = await variables_of(fay)

    listed = (await elsewhere(env)).succeeded().stdout
    assert "finance ours" in listed and "Alice Ng (alice)" in listed and "theirs" not in listed
    refused = await elsewhere(env, "deny", theirs)
    assert refused.status == 2 and "There is no approval" in refused.stderr
    (await elsewhere(env, "deny", ours)).succeeded()
    assert (await team.call("calendar", "finance ours")).refusal == "denied"
    (await elsewhere(env, "lift", ours)).succeeded()
    assert "may now run" in (await elsewhere(env, "grant", ours, "--yes")).succeeded().stdout
    assert (await team.call("calendar", "finance ours")).refusal is None
    assert (await proxy.recorded(kind="receipt"))["approval"]["escalate"]["subject"] == "fay"

    await fay.post("/sign-out")
    ended = await elsewhere(env, "list")
    assert ended.status == 1 and "did not accept PRATIQUE_TOKEN" in ended.stderr


async def test_a_caller_gives_and_ends_their_own_allowance(team, elsewhere):
    approval = await team.hold("calendar", "x", tool="delete_event")
    env = await variables_of(await team.sign_in("alice", "finance"))
    url = env.pop("PRATIQUE_CONSOLE")

    (await elsewhere(env, "--console", url, "grant", approval, "--for", "1h", "-y")).succeeded()
    assert (await team.call("calendar", "y", tool="delete_event")).refusal is None
    ended = await elsewhere(env, "end", approval, "--json", "--console", url)

    assert ended.json["ended"]["id"] == approval
    assert (await team.call("calendar", "z", tool="delete_event")).refusal == "approval-pending"


async def test_a_token_goes_only_where_it_belongs_and_mistakes_are_explained(elsewhere, receiver):
    for url, token, message in (
        (receiver.url, "eyJ.a.providers-token", "must be a token of that console"),
        (receiver.url.replace("//", "//user@"), "prm_00", "Only loopback may use http"),
        (receiver.url, "prm_00", "Is that the URL of a console?"),
    ):
        assert receiver.deliveries == []
        done = await elsewhere({"PRATIQUE_CONSOLE": url, "PRATIQUE_TOKEN": token}, "list")
        assert done.status and message in done.stderr
