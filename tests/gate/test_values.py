"""A message with too many JSON values is refused before it is parsed, in both directions."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fixtures.upstream.call import text_result
from pratique.core import strictjson

TEXTS = st.text('a,[]{}"\\ ', max_size=4)
VALUES = st.recursive(
    st.none() | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=8
)


def count(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(count, inner))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(VALUES, st.sampled_from([None, 1]))
def test_the_count_is_exact(value, indent):
    data = json.dumps([value], indent=indent).encode()
    assert strictjson.loads(data, count([value])) == [value]
    with pytest.raises(strictjson.TooManyValues):
        strictjson.loads(data, count([value]) - 1)


@pytest.mark.parametrize("over", ["http", pytest.param("stdio", marks=pytest.mark.slow)])
async def test_a_request_with_too_many_values_is_refused(proxy, calendar, over):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", over=over)
    params = {"name": "echo", "arguments": {"rows": [0] * strictjson.MAX_REQUEST_VALUES}}

    reply = await host.send(
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
    )

    assert b"more than 250,000 JSON values" in reply.raw and b"too-large" in reply.raw
    assert reply.status == 413 if over == "http" else json.loads(reply.raw)["id"] == 1
    assert calendar.calls == []
    assert (await host.call("echo", text="," * 600_000)).refusal is None


@pytest.mark.parametrize("transport", ["http", "stdio"])
async def test_a_result_with_too_many_values_is_withheld(proxy, start_upstream, transport):
    upstream = await start_upstream(transport)

    @upstream.tool("rows")
    async def rows(call):
        return text_result("", structuredContent={"rows": [0] * strictjson.MAX_RESULT_VALUES})

    await proxy.add("rows", upstream, approve=True)

    assert (await proxy.call("rows", "rows")).refusal == "too-large"
    assert (await proxy.call("rows", "echo", text="x")).text == "x"
