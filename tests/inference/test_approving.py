"""What a plain approval gives, and what becomes of a maintainer's own choices."""

import json

import pytest

from pratique.core.descriptors import Key, Kind
from pratique.workspace.load import load_release

URL = {"url": {"type": "string"}}


@pytest.fixture
def offer(calendar):
    def offer(name, **fields):
        calendar.tool(name, **fields)(calendar.tool_handlers["echo"])

    return offer


def terms(proxy, name):
    pin = load_release(proxy.workspace).registry["calendar"][Key(Kind.TOOL, name)]
    return " ".join((pin.effect, *pin.labels))


async def test_a_plain_approval_applies_the_labels(proxy, offer):
    offer("get_page", properties=URL)

    findings = (await proxy.cli("review", "--json")).json["upstreams"][0]["findings"]
    (await proxy.cli("approve", "--yes")).succeeded()

    [reasons] = [each["reasons"] for each in findings if each["name"] == "get_page"]
    assert "external, because it takes url" in reasons
    assert terms(proxy, "get_page") == "read external untrusted"


async def test_labels_that_were_taken_off_stay_off_until_a_form_gives_a_new_reason(proxy, offer):
    offer("get_note")
    off = ["--remove-label", "private", "--remove-label", "untrusted"]
    (await proxy.cli("approve", "calendar", "get_note", *off, "--yes")).succeeded()
    assert terms(proxy, "get_note") == "read"

    offer("get_note", description="Gets one note.")
    await proxy.approve("calendar")
    assert terms(proxy, "get_note") == "read"

    offer("get_note", properties=URL)
    await proxy.approve("calendar")
    assert terms(proxy, "get_note") == "read external"

    (await proxy.cli("approve", "calendar", "get_note", "--suggested-labels", "--yes")).succeeded()
    assert terms(proxy, "get_note") == "read external private untrusted"


@pytest.mark.parametrize(
    ("first", "chosen", "then", "effect"),
    [
        pytest.param("irreversible", None, "read", "irreversible", id="milder hints lower nothing"),
        pytest.param("write", None, "irreversible", "irreversible", id="worse hints raise it"),
        pytest.param("irreversible", "read", "irreversible", "read", id="a choice stands"),
        pytest.param("read", "irreversible", "write", "irreversible", id="a stricter choice too"),
    ],
)
async def test_a_change_never_lowers_an_effect(proxy, offer, first, chosen, then, effect):
    offer("t", effect=first)
    await proxy.approve("calendar", "t", effect=chosen)

    offer("t", effect=then, description="Another text.")
    await proxy.approve("calendar", "t")

    assert terms(proxy, "t").split()[0] == effect


async def test_pins_without_labels_keep_their_effects_and_get_inferred_labels(proxy, offer):
    offer("get_page", properties=URL)
    offer("get_note")
    await proxy.approve("calendar")
    stored = json.loads((proxy.root / "registry/calendar.json").read_text())
    for pin in stored["pins"]:  # As the first release wrote them.
        pin.pop("labels_approved", None)
        pin["labels"] = ["pii"] if pin["name"] == "get_note" else []
        pin["effect"] = "write" if pin["name"] == "get_page" else pin["effect"]
    proxy.write("registry/calendar.json", json.dumps(stored))
    await proxy.approve("calendar", "echo", labels=["mine"])

    assert terms(proxy, "get_page") == "write external untrusted"
    assert terms(proxy, "get_note") == "read pii"
    written = json.loads((proxy.root / "registry/calendar.json").read_text())["pins"]
    assert [pin for pin in written if pin["name"] != "echo"] == [
        pin for pin in stored["pins"] if pin["name"] != "echo"
    ]
