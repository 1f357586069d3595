"""Converting arguments never lets through a call that policy denies in its clean form."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pratique.core.strictjson import dumps

INTEGER = {"type": "integer"}
PAYEE = {
    "type": "object",
    "properties": {"id": INTEGER, "abroad": {"type": "boolean"}, "note": {"type": "string"}},
}
PROPERTIES = {
    "amount": {"anyOf": [INTEGER, {"type": "null"}]},
    "reviewed": {"type": "boolean"},
    "payee": PAYEE,
    "copies": {"type": "array", "items": {"$ref": "#/properties/payee"}},
}
POLICY = """
deny contains "amount" if input.arguments.amount == 500
deny contains "unreviewed" if { input.arguments.amount == 7; not input.arguments.reviewed }
deny contains "abroad" if input.arguments.payee.abroad == true
deny contains "copy" if input.arguments.copies[_].id == 500
"""
NUMBERS = st.sampled_from([1, 7, 500])
PAYEES = st.fixed_dictionaries(
    {}, optional={"id": NUMBERS, "abroad": st.booleans(), "note": st.sampled_from(["5", "null"])}
)
CLEAN = st.fixed_dictionaries(
    {"amount": NUMBERS | st.none()},
    optional={"reviewed": st.booleans(), "payee": PAYEES, "copies": st.lists(PAYEES, max_size=2)},
)


def with_sloppy_members(draw, value, optional):
    nulls = {key: None for key in optional if draw(st.booleans())}
    return nulls | {key: sloppy(draw, item) for key, item in value.items()}


def sloppy(draw, value):
    """Return a value as a model might write it."""
    if isinstance(value, dict):
        value = with_sloppy_members(draw, value, PAYEE["properties"])
    elif isinstance(value, list):
        value = [sloppy(draw, item) for item in value]
    return dumps(value).decode() if not isinstance(value, str) and draw(st.booleans()) else value


@pytest.mark.slow
async def test_a_sloppy_call_ends_as_its_clean_form_does(proxy, calendar):
    calendar.tool("pay", properties=PROPERTIES)(calendar.tool_handlers["echo"])
    await proxy.approve("calendar", "pay", effect="write")
    await proxy.policy(POLICY)
    loop, seen = asyncio.get_running_loop(), set()

    def outcome(arguments):
        calling = proxy.call("calendar", "pay", **arguments)
        before = len(calendar.calls)
        reply = asyncio.run_coroutine_threadsafe(calling, loop).result()
        return reply.refusal, [call.arguments for call in calendar.calls[before:]]

    @given(CLEAN, st.data())
    def compare(clean, data):
        written = with_sloppy_members(data.draw, clean, PROPERTIES)
        expected = outcome(clean)
        assert expected in (("denied", []), (None, [clean]))
        assert outcome(written) == expected
        seen.add((expected[0], written != clean))

    await asyncio.to_thread(compare)
    assert seen >= {("denied", True), (None, True)}
