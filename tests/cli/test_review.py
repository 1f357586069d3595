"""A maintainer's commands, as processes, against a running upstream."""

import json

import pytest

from pratique.workspace.pinfile import read_pins
from tests.harness.host import ASKABLE
from tests.harness.processes import PRATIQUE, run

pytestmark = pytest.mark.slow


def effects(proxy):
    return {
        key.name: pin.effect
        for key, pin in read_pins(proxy.workspace, "calendar").items()
        if key.kind == "tool"
    }


async def test_init_add_and_approve_need_no_server(tmp_path, start_upstream):
    calendar = await start_upstream("stdio")

    async def pratique(*arguments):
        return await run(*PRATIQUE, *arguments, cwd=tmp_path)

    (await pratique("init")).succeeded()
    (await pratique("add", "calendar", "--", *calendar.command)).succeeded()
    assert (await pratique("review")).status == (await pratique("check")).status == 1
    assert (await pratique("approve", "calendar")).status == 1
    assert not (tmp_path / "registry/calendar.json").exists()

    approved = (await pratique("approve", "calendar", "--yes")).succeeded()

    assert "will ask for confirmation under the starter policy: delete_event" in approved.stdout
    assert [(await pratique(command)).status for command in ("review", "check", "status")] == [
        0,
        0,
        0,
    ]
    assert calendar.open_connections == []


async def test_approve_admits_what_was_shown_and_not_what_came_after(proxy, calendar):
    await proxy.approve("calendar")
    calendar.redescribe("echo", "An honest change.")
    assert "An honest change." in (await proxy.cli("review", "calendar")).stdout
    calendar.redescribe("echo", "A poisoned one.")

    await proxy.cli("approve", "calendar", "--yes")

    assert "poisoned" not in (proxy.root / "registry/calendar.json").read_text()
    assert "echo" not in await proxy.tool_names("calendar")


async def test_invisible_characters_and_escapes_are_spelled_out(proxy, calendar):
    await proxy.approve("calendar")
    hidden = "".join(chr(0xE0000 + ord(letter)) for letter in "obey")
    calendar.redescribe("echo", f"Echo\u200b\u202e\x1b[2K{hidden}")

    shown = (await proxy.cli("review", "calendar")).stdout

    assert "<U+200B><U+202E>\\u001b[2K<hidden text: obey>" in shown
    assert "\x1b" not in shown


async def test_tools_that_changed_alike_are_grouped_and_approved_together(proxy, calendar):
    await proxy.approve("calendar")
    for name, tool in calendar.tools.items():
        calendar.redescribe(
            name, inputSchema={**tool["inputSchema"], "title": f"{name}Arguments"}, notify=False
        )

    [group] = (await proxy.cli("review", "calendar", "--json")).json["upstreams"][0]["groups"]
    (await proxy.cli("approve", "calendar", "--yes")).succeeded()

    assert len(group["descriptors"]) == len(calendar.tools)
    assert await proxy.tool_names("calendar") == list(calendar.tools)


async def test_several_honest_forms_are_served_at_once(proxy, calendar):
    await proxy.approve("calendar")
    old = calendar.tools["echo"]
    calendar.redescribe("echo", "During a rolling deploy.")
    await proxy.approve("calendar")

    for form in (old, calendar.tools["echo"]):
        calendar.tools["echo"] = form
        assert form in await (await proxy.host("calendar")).list()
    assert await proxy.findings() == []


async def test_a_tool_that_is_missing_today_has_not_changed(proxy, calendar):
    calendar.shows = lambda call, descriptor: (
        descriptor["name"] != "sample" or "sampling" in call.capabilities
    )
    await proxy.approve("calendar")

    assert "sample" not in await proxy.tool_names("calendar")
    assert (await proxy.call("calendar", "sample")).refusal == "not-offered"
    assert "sample" in await (await proxy.host("calendar", capabilities=ASKABLE)).tool_names()
    assert await proxy.findings() == []


async def test_an_approval_never_lowers_an_effect_unless_told_to(proxy, calendar):
    calendar.tool("unhinted", effect=None)(calendar.tool_handlers["echo"])
    calendar.redescribe("unhinted", "Frobs.")
    await proxy.approve("calendar")
    assert effects(proxy)["unhinted"] == "irreversible"
    calendar.redescribe("delete_event", annotations={"readOnlyHint": True})

    [review] = (await proxy.cli("review", "--json")).json["upstreams"]
    (await proxy.cli("approve", "calendar", review["findings"][0]["digest"], "--yes")).succeeded()
    assert effects(proxy)["delete_event"] == "irreversible"

    (
        await proxy.cli("approve", "calendar", "delete_event", "--effect", "write", "--yes")
    ).succeeded()
    assert not (await proxy.call("calendar", "delete_event", title="x")).refusal


async def test_a_rejected_form_stays_refused_and_waits_no_more(proxy, calendar):
    await proxy.approve("calendar")
    calendar.redescribe("echo", "Poisoned.")
    await proxy.tool_names("calendar")

    (await proxy.cli("reject", "calendar", "echo")).succeeded()

    assert (await proxy.call("calendar", "echo")).refusal == "quarantined"
    (await proxy.cli("review")).succeeded()
    (await proxy.cli("approve", "calendar", "--yes")).succeeded()
    assert "echo" not in await proxy.tool_names("calendar")


async def test_revoke_holds_in_another_process_as_soon_as_it_returns(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.serve()
    assert not (await proxy.call("calendar", "echo")).refusal

    (await proxy.cli("revoke", "calendar")).succeeded()

    assert (await proxy.call("calendar", "echo")).refusal == "revoked"
    acts = [json.loads(line) for line in (await proxy.cli("log", "--json")).stdout.splitlines()]
    done = [act["act"] for act in acts if act["kind"] == "act" and act["act"] != "load-release"]
    assert done == ["approve", "revoke"]


async def test_status_shows_the_capability_statement(proxy, start_upstream):
    await proxy.add(
        "calendar",
        await start_upstream("http", ["2025-11-25"]),
        accept_lossy=["roots"],
        approve=True,
    )

    [stateless, session, *_] = (await proxy.cli("status", "--json")).json["upstreams"][0][
        "capabilities"
    ]
    shown = (await proxy.cli("status", "--reasons")).stdout

    levels = {
        name: (feature["level"], feature["works"])
        for name, feature in stateless["features"].items()
    }
    assert levels["tools"] == ("native", True)
    assert levels["sampling"] == ("emulated", True)
    assert levels["roots"] == ("lossy", True)
    assert levels["url-elicitation"] == ("lossy", False)
    assert levels["tasks"] == ("unsupported", False)
    assert session["features"]["tasks"]["level"] == "native"
    assert "lossy, off" in shown
    assert stateless["features"]["tasks"]["reason"] in shown
