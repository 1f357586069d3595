"""A message with too many JSON values is refused, whichever side sends it."""

from pratique.core import strictjson


async def test_a_request_with_too_many_values_is_refused(proxy, planner, binding):
    alice = await proxy.delegator("planner", binding)
    assert (
        await alice.send("hello", metadata={"rows": [0] * strictjson.MAX_REQUEST_VALUES})
    ).refusal == "too-large"
    assert (await alice.send("hello", metadata={"rows": [0] * 1000})).refusal is None


async def test_an_answer_with_too_many_values_is_withheld(alice, monkeypatch):
    assert (await alice.send("hello")).refusal is None
    monkeypatch.setattr(strictjson, "MAX_RESULT_VALUES", 500)
    reply = await alice.send("hello", metadata={"rows": [0] * 1000})
    assert reply.refusal == "outcome-unknown"  # The agent has had the message, and may have acted.
    assert "more than 500 JSON values" in reply.error["message"]
