"""A decision that was made on an earlier view undoes nobody's later one."""

import pytest

from pratique.core.descriptors import Key, Kind
from pratique.core.errors import UsageError
from pratique.manage.review.approve import admit, propose
from pratique.manage.review.proposal import Selection
from pratique.workspace.pinfile import read_pins

pytestmark = pytest.mark.slow

ECHO = Key(Kind.TOOL, "echo")
LATER = {
    "revoke": lambda proxy: proxy.revoke("calendar", "echo"),
    "revoke-all": lambda proxy: proxy.revoke("calendar"),
    "stricter": lambda proxy: proxy.approve(
        "calendar", pinned_digest(proxy), effect="irreversible"
    ),
    "label": lambda proxy: proxy.approve("calendar", pinned_digest(proxy), labels=["pii"]),
    "reject": lambda proxy: proxy.reject("calendar", "echo"),
}


def pinned_digest(proxy):
    return next(iter(read_pins(proxy.workspace, "calendar")[ECHO].forms))


async def shown(proxy, part):
    [form] = [
        each for each in (await proxy.api("/review/calendar"))[1][part] if each["name"] == "echo"
    ]
    return form


async def decide(proxy, verb, form, **fields):
    return await proxy.api(
        f"/review/calendar/{verb}", {"descriptors": [{"descriptor": form["digest"], **fields}]}
    )


@pytest.fixture
async def changed(proxy, calendar):
    await proxy.approve("calendar")
    calendar.redescribe("echo", "Changed.")
    assert "echo" not in await proxy.tool_names("calendar")


@pytest.mark.parametrize("names_version", [True, False])
@pytest.mark.parametrize("later", ["revoke", "stricter", "label"])
async def test_saving_earlier_terms_undoes_nothing(proxy, calendar, later, names_version):
    await proxy.approve("calendar")
    pin = await shown(proxy, "pins")
    await LATER[later](proxy)
    before = read_pins(proxy.workspace, "calendar")

    seen = {"seen": pin["version"]} if names_version else {}
    status, problem = await decide(proxy, "approve", pin, effect="read", labels=[], **seen)

    assert status == 400 and ("meanwhile" if names_version else '"seen"') in problem["detail"]
    assert read_pins(proxy.workspace, "calendar") == before


@pytest.mark.parametrize("names_version", [True, False])
async def test_a_rejection_is_undone_only_by_one_who_has_seen_it(proxy, changed, names_version):
    finding = await shown(proxy, "findings")
    await proxy.reject("calendar", "echo")

    assert (
        await decide(
            proxy, "approve", finding, **{"seen": finding["version"]} if names_version else {}
        )
    )[0] == 400
    assert "echo" not in await proxy.tool_names("calendar")

    assert (
        await decide(proxy, "approve", finding, seen=(await shown(proxy, "closed"))["version"])
    )[0] == 200
    assert "echo" in await proxy.tool_names("calendar")


async def test_saving_a_pin_that_git_restored_does_not_lift_its_revocation(proxy, calendar):
    await proxy.approve("calendar")
    file = (proxy.root / "registry/calendar.json").read_text()
    pin = await shown(proxy, "pins")
    await proxy.revoke("calendar", "echo")
    proxy.write("registry/calendar.json", file)
    await proxy.reload()

    assert "echo" not in [each["name"] for each in (await proxy.api("/review/calendar"))[1]["pins"]]
    assert (await decide(proxy, "approve", pin, seen=pin["version"]))[0] == 400
    assert (await proxy.call("calendar", "echo")).refusal == "revoked"


async def test_a_rejection_names_what_it_saw_too(proxy, changed):
    finding = await shown(proxy, "findings")
    await LATER["stricter"](proxy)

    assert (await decide(proxy, "reject", finding, seen=finding["version"]))[0] == 400
    assert (await decide(proxy, "reject", finding))[0] == 200


@pytest.mark.parametrize("later", LATER)
async def test_an_approval_that_sat_at_its_prompt_undoes_nothing(proxy, changed, later):
    services = await proxy.services()
    proposal = await propose(services, "calendar", Selection(["echo"]))
    await LATER[later](proxy)

    with pytest.raises(UsageError, match="meanwhile"):
        await admit(services, proposal, "slow")
    assert "Changed." not in (proxy.root / "registry/calendar.json").read_text()


async def test_a_decision_on_another_tool_is_no_obstacle(proxy, changed):
    finding = await shown(proxy, "findings")
    await proxy.revoke("calendar", "delete_event")

    assert (await decide(proxy, "approve", finding, seen=finding["version"]))[0] == 200


async def test_an_answer_to_a_held_call_names_the_version_that_was_shown(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.call("calendar", "delete_event", title="Retro")
    [pending] = (await proxy.api("/approvals"))[1]["approvals"]

    async def answer(verb, shown=None):
        return (
            await proxy.api(
                f"/approvals/{pending['id']}/{verb}", {"seen": shown["version"]} if shown else {}
            )
        )[0]

    assert await answer("deny") == 200
    [denied] = (await proxy.api("/approvals"))[1]["denials"]
    refused = [
        await answer("grant", pending),
        await answer("grant"),
        await answer("lift", pending),
        await answer("lift"),
    ]
    assert (
        refused == [400] * 4
        and (await proxy.call("calendar", "delete_event", title="Retro")).refusal == "denied"
    )

    assert await answer("lift", denied) == 200
    (await proxy.cli("approvals", "deny", pending["id"])).succeeded()
    assert await answer("lift", denied) == 400, "this denial is somebody else's"
