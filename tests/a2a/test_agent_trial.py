"""A trial of a message to an agent."""

import pytest


@pytest.mark.slow
async def test_a_message_is_read_and_checked_as_a_delegators_is(proxy, planner):
    message = {"message_id": "1", "role": "ROLE_USER", "parts": [{"text": "Plan."}]}

    async def tried(**arguments):
        return await proxy.api("/policy", {"upstream": "planner", "arguments": arguments})

    _, new = await tried(message=message)
    _, foreign = await tried(message={**message, "taskId": "somebody else's"})

    assert new["explained"]["verdict"] == "allow"
    assert new["explained"]["input"]["arguments"]["message"]["messageId"] == "1"
    assert foreign["explained"]["verdict"] == "refuse"
    assert (await tried())[0] == 400
