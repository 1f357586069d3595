"""Promise 3: input is read once, strictly, and what is sent is rebuilt from what was checked."""

from decimal import Decimal

import pytest

from fixtures.upstream import Raw
from fixtures.upstream.wire import encode

DENY_RED = 'deny contains "not red" if input.arguments.text == "red"'


@pytest.fixture
async def host(proxy, calendar, era):
    await proxy.approve("calendar")
    await proxy.policy(DENY_RED)
    return await proxy.host("calendar", era)


async def send_edited(host, old, new, headers=None):
    message = host.message("tools/call", {"name": "echo", "arguments": {"text": "green"}})
    data = encode(message).replace(b'": ', b'":').replace(b', "', b',"')
    assert old in data
    return await host.send(data.replace(old, new), host.headers_for(message) | (headers or {}))


AMBIGUOUS = {
    "duplicate argument": (b'"text":"green"', b'"text":"green","text":"red"'),
    "escaped duplicate": (b'"text":"green"', b'"text":"green","t\\u0065xt":"red"'),
    "duplicate method": (b'"method"', b'"method":"ping","method"'),
    "envelope by case": (b'"params"', b'"Params":{"name":"delete_event"},"params"'),
    "envelope by folding": (b'"params"', '"paramſ":{},"params"'.encode()),
    "params by case": (b'"name":"echo"', b'"name":"echo","NAME":"delete_event"'),
    "arguments by case": (b'"name":"echo"', b'"name":"echo","Arguments":{"text":"red"}'),
    "declared argument by case": (b'"text":"green"', b'"Text":"red"'),
    "NaN": (b'"green"', b"NaN"),
    "Infinity": (b'"green"', b"-Infinity"),
    "lone surrogate": (b"green", b"\\ud800"),
    "not UTF-8": (b"green", b"gr\xffen"),
    "second value": (b'{"jsonrpc"', b'{"jsonrpc":"2.0","id":9,"method":"ping"}{"jsonrpc"'),
    "deep nesting": (b'"green"', b"[" * 100_000 + b"]" * 100_000),
    "arguments as a list": (b'{"text":"green"}', b'["red"]'),
    "against the schema": (b'"green"', b'["red"]'),
}


async def test_json_that_parsers_read_differently_never_reaches_the_upstream(host, calendar):
    for case, (old, new) in AMBIGUOUS.items():
        assert (await send_edited(host, old, new)).refusal in (
            "invalid-request",
            "invalid-arguments",
        ), case

    assert calendar.calls == []
    assert (await send_edited(host, b"green", b"blue")).text == "blue"


async def test_a_call_without_an_id_is_not_slipped_past_as_a_notification(host, calendar):
    message = host.message("tools/call", {"name": "echo"})
    for id in ({}, {"id": None}, {"id": 1.5}, {"id": True}):
        without = {key: value for key, value in message.items() if key != "id"}
        assert (await host.send(without | id)).status == 400

    assert calendar.calls == []


@pytest.mark.parametrize(
    "headers",
    [
        {"content-type": "text/plain"},
        {"content-type": "application/json; charset=utf-7"},
        {"content-encoding": "gzip"},
    ],
)
async def test_an_unexpected_content_type_is_refused(host, calendar, headers):
    assert (await send_edited(host, b"green", b"green", headers)).status == 415
    assert calendar.calls == []


async def test_each_member_of_a_batch_passes_the_gate(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.policy(DENY_RED)
    host = await proxy.host("calendar", "2025-03-26")
    batch = [
        host.message("tools/call", {"name": "echo", "arguments": {"text": text}})
        for text in ("red", "green")
    ]

    red, green = (await host.send(batch)).body

    assert red["result"]["_meta"]["pratique/refusal"]["type"] == "denied"
    assert green["result"]["content"][0]["text"] == "green"
    assert [call.arguments for call in calendar.calls] == [{"text": "green"}]
    assert (
        await host.send([{"jsonrpc": "2.0", "method": "notifications/initialized"}])
    ).status == 202
    assert (await host.send([batch[1], {"method": "nonsense"}])).status == 400
    assert len(calendar.calls) == 1


async def test_a_batch_is_refused_in_other_revisions(host, calendar):
    assert (await host.send([host.message("tools/call", {"name": "echo"})])).status == 400
    assert calendar.calls == []


@pytest.fixture
async def refund(proxy, calendar):
    shop = {"type": "string", "x-mcp-header": "Shop"}
    calendar.tool("refund", properties={"shop": shop})(calendar.tool_handlers["echo"])
    await proxy.approve("calendar")


@pytest.mark.parametrize(
    "headers",
    [
        {"mcp-name": "echo"},
        {"mcp-name": None},
        {"mcp-method": "tools/list"},
        {"mcp-protocol-version": "2025-11-25"},
        {"mcp-param-shop": "Bonn"},
        {"mcp-param-shop": None},
        {"mcp-param-shop": "=?base64?S8O2bG5=?="},
    ],
)
async def test_headers_that_disagree_with_the_body_are_refused(proxy, calendar, refund, headers):
    host = await proxy.host("calendar")
    await host.list()

    reply = await host.request(
        "tools/call", {"name": "refund", "arguments": {"shop": "Köln"}}, headers=headers
    )

    assert (reply.status, reply.error["code"]) == (400, -32020)
    assert calendar.calls == []


async def test_routing_headers_are_rebuilt_and_no_other_header_is_forwarded(
    proxy, calendar, refund, era
):
    await proxy.change("calendar", revisions=["2026-07-28"])
    smuggled = {"mcp-param-admin": "1", "x-role": "admin", "cookie": "a=b"}
    host = await proxy.host("calendar", era, headers=smuggled)
    await host.list()

    await host.call("refund", shop="Köln")

    [call] = calendar.calls
    assert call.headers["mcp-param-shop"] == "=?base64?S8O2bG4=?="
    assert call.headers.keys().isdisjoint(smuggled)


async def test_honest_data_survives_in_both_directions(host, calendar):
    arguments = {
        "id": 2**64 + 1,
        "price": Decimal("0.10000000000000000000001"),
        "none": None,
        "text": "\u2028",
    }
    params = {"name": "echo", "arguments": arguments}

    reply = await host.request(
        "tools/call",
        params,
        meta={"com.example/tag": 7, "pratique/deadline": "9999-01-01T00:00:00Z"},
    )

    [call] = calendar.calls
    assert reply.result["structuredContent"] == call.arguments == arguments
    assert b"0.10000000000000000000001" in reply.raw
    assert call.meta["com.example/tag"] == 7
    assert call.meta["pratique/deadline"] < "9999"


@pytest.mark.parametrize(
    ("method", "params", "sent"),
    [
        ("tools/call", {"name": "echo", "arguments": {"amount": 1}}, None),
        ("prompts/get", {"name": "greet", "arguments": {"name": "Ada"}}, None),
        ("resources/read", {"uri": "calendar://today"}, None),
        (
            "completion/complete",
            {
                "ref": {"type": "ref/prompt", "name": "greet", "uri": "x"},
                "argument": {"name": "name", "value": "A"},
            },
            {
                "ref": {"type": "ref/prompt", "name": "greet"},
                "argument": {"name": "name", "value": "A"},
            },
        ),
    ],
)
async def test_members_of_params_that_the_method_does_not_have_are_dropped(
    host, calendar, method, params, sent
):
    smuggled = {
        "args": {"amount": 9999},
        "cursor": "x",
        "taskId": "x",
        "context": {},
        "uri": "x",
        "name": "x",
    }
    if method == "completion/complete":
        del smuggled["context"]

    assert (await host.request(method, smuggled | params)).result

    arrived = [request.params for request in calendar.requests if request.method == method][-1]
    assert {name: value for name, value in arrived.items() if name != "_meta"} == (sent or params)


async def test_policy_sees_the_metadata_that_the_upstream_gets(proxy, host, calendar):
    await proxy.policy(
        'deny contains "as root" if input.metadata._meta["com.example/user"] == "root"\n\n'
        'deny contains "in a trace" if input.metadata.trace.tracestate == "a=b"\n\n'
        'deny contains "that key" if input.metadata.idempotency_key == "k"\n\n'
        'deny contains "unknown host" if not input.metadata.client_info.name == "harness"'
    )
    call = {"name": "echo", "arguments": {}}

    assert (
        "as root"
        in (await host.request("tools/call", call, meta={"com.example/user": "root"})).text
    )
    assert (
        "that key"
        in (await host.request("tools/call", call, headers={"idempotency-key": "k"})).text
    )
    assert "as root" in str(
        (
            await host.request("resources/read", {"uri": "x"}, meta={"com.example/user": "root"})
        ).error
    )
    assert "in a trace" in (await host.request("tools/call", call, meta={"tracestate": "a=b"})).text
    assert calendar.calls == []
    assert not (await host.request("tools/call", call, meta={"com.example/user": "ada"})).refusal


async def test_absent_arguments_stay_absent(host, calendar):
    await host.request("tools/call", {"name": "echo"})

    assert "arguments" not in calendar.calls[0].params


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize("result", ['{"content":[],"Content":[1]}', '{"x":}', "[]"])
async def test_an_ambiguous_result_is_withheld(proxy, start_upstream, transport, result):
    calendar = await start_upstream(transport)

    @calendar.tool("garble")
    async def garble(call):
        return Raw(f'{{"jsonrpc":"2.0","id":{call.request.id},"result":{result}}}'.encode())

    await proxy.add("calendar", calendar, approve=True)

    assert (await proxy.call("calendar", "garble")).refusal == "invalid-result"
    assert not (await proxy.call("calendar", "echo")).refusal
