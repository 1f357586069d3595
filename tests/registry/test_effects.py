import pytest

from pratique.core.descriptors import Descriptor, Effect, Form, Kind, Pin
from pratique.registry.effects import hinted_effect, suggested_effect

READS = {"readOnlyHint": True}
WRITES = {"destructiveHint": False}


def tool(hints):
    return Descriptor(Kind.TOOL, "t", {"name": "t", "annotations": hints})


@pytest.mark.parametrize(
    ("hints", "effect"),
    [
        (READS, Effect.READ),
        ({"readOnlyHint": True, "destructiveHint": True}, Effect.READ),
        (WRITES, Effect.WRITE),
        ({"readOnlyHint": False}, Effect.IRREVERSIBLE),
        (None, Effect.IRREVERSIBLE),
        ({"readOnlyHint": "false", "destructiveHint": 0}, Effect.IRREVERSIBLE),
        (["readOnlyHint"], Effect.IRREVERSIBLE),
    ],
)
def test_hints_are_read_with_the_protocols_defaults(hints, effect):
    assert hinted_effect(tool(hints)) is effect


@pytest.mark.parametrize(
    ("approved_hints", "pinned", "new_hints", "suggested"),
    [
        pytest.param(
            None, Effect.IRREVERSIBLE, READS, Effect.IRREVERSIBLE, id="milder hints lower nothing"
        ),
        pytest.param(WRITES, Effect.WRITE, None, Effect.IRREVERSIBLE, id="worse hints raise it"),
        pytest.param(
            None, Effect.READ, None, Effect.READ, id="the same hints leave a maintainer's choice"
        ),
        pytest.param(
            READS, Effect.IRREVERSIBLE, WRITES, Effect.IRREVERSIBLE, id="worse hints lower nothing"
        ),
    ],
)
def test_a_change_never_lowers_an_effect(approved_hints, pinned, new_hints, suggested):
    approved = tool(approved_hints)
    pin = Pin(
        approved.key, {approved.digest: Form(approved, "ada", "2026-01-01T00:00:00Z")}, pinned
    )

    assert suggested_effect(tool(new_hints), pin) is suggested
