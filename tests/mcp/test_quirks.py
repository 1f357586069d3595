"""What honest servers do over HTTP and stdio that the specification does not describe."""

import json
import logging

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from fixtures.upstream import STATELESS, Raw, methods
from pratique.core.descriptors import Kind
from pratique.core.refusals import Refusal
from pratique.workspace.pinfile import read_pins
from tests.harness.host import ASKABLE

SESSION = "2025-11-25"
DONE = '{"content":[{"type":"text","text":"secret plans"}]}'
REPLY = '{"jsonrpc":"2.0","id":ID,"result":' + DONE + "}"


async def answering(proxy, upstream):
    """Add a server whose tool `say` answers with its `text`, and return a function to call it."""

    @upstream.tool("say")
    async def say(call):
        text = call.arguments["text"].replace("ID", str(call.request.id))
        return Raw(text.encode().replace(b"BYTE", b"\xff"))

    await proxy.add("calendar", upstream, approve=True)
    return lambda text: proxy.call("calendar", "say", text=text)


@pytest.mark.parametrize("transport", ["http", "stdio", "sse"])
async def test_a_sloppy_answer_is_rebuilt(proxy, start_upstream, transport):
    say = await answering(proxy, await start_upstream(transport))

    for old, new, text in [
        ("ID", '"ID"', "secret plans"),
        ("ID", "ID.0", "secret plans"),
        ('"result"', '"error":null,"method":null,"result"', "secret plans"),
        ("plans", "\\ud83d", "secret \ufffd"),
        ("plans", "BYTE", "secret \ufffd"),
        ('"text":', '"text":"first","text":', "secret plans"),
        ('"content"', '"mean":NaN,"content"', "secret plans"),
    ]:
        assert (await say(REPLY.replace(old, new))).text == text, new
    failed = await say('{"jsonrpc":"2.0","id":ID,"result":null,"error":{"code":7,"message":"No"}}')
    assert failed.error == {"code": 7, "message": "No"}


async def test_a_key_that_comes_twice_cannot_carry_text_past_the_screen(proxy, start_upstream):
    say = await answering(proxy, await start_upstream())

    reply = await say(REPLY.replace('"content"', '"content":["hidden"],"content"'))

    assert reply.result["content"] == json.loads(DONE)["content"]


@pytest.mark.slow
async def test_stray_output_neither_hangs_a_call_nor_logs_its_result(proxy, start_upstream, caplog):
    caplog.set_level(logging.INFO)
    say = await answering(proxy, await start_upstream("stdio", banner=b"Listening\nReady..."))

    for line in [
        "Working..." + REPLY,
        '\r[##  ] 50% "half {' + REPLY + "Done",
        '{"step":1}' + REPLY + REPLY,
        f"Sending {REPLY[:60]}...\n{REPLY}",
        f'{{"level":"debug","sent":{REPLY.replace("plans", "copy")}}}\n{REPLY}',
        f'[DEBUG] got {{"jsonrpc":"2.0","id":ID,"method":"tools/call","par...\n{REPLY}',
    ]:
        assert (await say(line)).text == "secret plans", line
    for line in [REPLY, '{"result":' + DONE + ',"jsonrpc":"2.0","id":ID}']:
        assert (await say(line.replace("secret", "tick\nsecret"))).refusal == "invalid-result"
    assert "calendar: Listening" in caplog.text
    assert "plans" not in caplog.text


async def test_a_child_may_log_its_traffic_to_stdout(proxy, start_upstream):
    calendar = await start_upstream("stdio", [SESSION])

    @calendar.tool("chatty")
    async def chatty(call):
        await call.elicit()
        answer = next(each.body for each in calendar.requests[::-1] if not each.method)
        await call.send_raw(f"Got {json.dumps(answer)}\n".encode())
        await call.send_raw(f"Got {json.dumps(call.request.body)}\n".encode())
        ping = '{"jsonrpc":"2.0","id":"p","method":"ping"}'
        await call.send_raw(f"Sending {ping}\n{ping}\n".encode())
        await call.elicit()
        return "done"

    await proxy.add("calendar", calendar, approve=True)
    host = await proxy.host("calendar", SESSION, capabilities=ASKABLE)

    assert (await host.call("chatty")).text == "done"
    answers = [each for each in calendar.requests if not each.method]
    assert [each.id for each in answers].count("p") == 1
    assert not any("error" in each.body for each in answers)


async def test_an_event_that_is_no_message_is_passed_over(proxy, calendar):
    @calendar.tool("tick")
    async def tick(call):
        await call.send_raw(b"data: ping\n\n")
        await call.send_raw(b'data: {"jsonrpc":"2.0","method":"log","params":["x"]}\n\n')
        return "done"

    await proxy.approve("calendar")

    assert (await proxy.call("calendar", "tick")).text == "done"


@pytest.fixture
async def balancer(start_upstream):
    """A server that relays `/node` to a fixture upstream, and redirects every other path."""
    upstream = await start_upstream(get_stream=False, capabilities={"tools": {}})

    async def handle(request):
        server.paths.append(request.path)
        if request.path != "/node":
            return web.Response(status=server.status, headers={"location": server.location})
        sending = {"headers": request.headers, "data": await request.read()}
        async with aiohttp.request(request.method, upstream.settings["url"], **sending) as answer:
            body = await answer.read()
            kept = ("content-type", "mcp-session-id")
            headers = {name: answer.headers[name] for name in kept if name in answer.headers}
            return web.Response(status=answer.status, body=body, headers=headers)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    async with TestServer(app) as server:
        server.paths, server.status, server.location = [], 307, "/node"
        yield server


@pytest.mark.parametrize("status", [307, 308])
async def test_a_redirect_within_the_origin_is_followed(proxy, balancer, era, status):
    balancer.status = status
    await proxy.add("far", url=str(balancer.make_url("/mcp")), approve=True)

    assert (await (await proxy.host("far", era)).call("echo", text="x")).text == "x"


async def test_any_other_redirect_is_refused_with_its_target(proxy, balancer, start_upstream):
    other = await start_upstream()
    elsewhere = other.settings["url"]
    await proxy.add("far", url=str(balancer.make_url("/mcp")), approve=True)
    host = await proxy.host("far")
    await host.call("echo")

    for status, location, target, requests in [
        (307, f"{elsewhere}?key=hush", elsewhere, 1),
        (302, "/node", balancer.make_url("/node"), 1),
        (308, "/loop", balancer.make_url("/loop"), 6),
    ]:
        balancer.paths, balancer.status, balancer.location = [], status, location
        with pytest.raises(Refusal, match=f"redirects to {target} with HTTP {status}"):
            await proxy.approve("far")
        assert len(balancer.paths) == requests
    assert (await host.call("echo")).refusal == "upstream-unavailable"
    assert other.requests == []


async def test_a_redirect_does_not_reveal_a_secret_in_the_url(proxy, balancer, monkeypatch):
    monkeypatch.setenv("FAR_KEY", "hush")
    balancer.status, balancer.location = 301, "/hush/mcp/"
    await proxy.add("far", url=f"{balancer.make_url('/')}${{env:FAR_KEY}}/mcp")

    with pytest.raises(Refusal, match=rf"redirects to {balancer.make_url('/')}\.\.\. with"):
        await proxy.approve("far")


@pytest.mark.parametrize("shared", [False, True])
async def test_a_cookie_stays_with_its_connection_and_its_caller(
    proxy, start_upstream, provider, shared
):
    calendar = await start_upstream(revisions=[SESSION], sessions=False)

    def with_cookie(call, result, cookie):
        body = json.dumps({"jsonrpc": "2.0", "id": call.request.id, "result": result})
        return Raw(
            body.encode(), headers={"content-type": "application/json", "set-cookie": cookie}
        )

    @calendar.on("initialize")
    async def initialize(call):
        assert "cookie" not in call.request.headers
        return with_cookie(call, await methods.answer(call), "node=2; Path=/")

    @calendar.tool("sign_in")
    async def sign_in(call):
        return with_cookie(call, {"content": []}, "user=alice")

    await proxy.add("calendar", calendar, shared=shared, approve=True)
    await proxy.trust(provider)
    alice, bob = [
        await proxy.host("calendar", token=await proxy.token("calendar", name))
        for name in ("alice", "bob")
    ]

    assert "set-cookie" not in (await alice.call("sign_in")).headers
    await alice.call("echo")
    await bob.call("echo")

    cookies = [set(call.headers["cookie"].split("; ")) for call in calendar.calls[1:]]
    assert cookies == [{"node=2"} if shared else {"node=2", "user=alice"}, {"node=2"}]


@pytest.mark.parametrize("status", [401, 403, 429, 500, 503])
async def test_an_error_for_discover_leaves_the_session_era(proxy, calendar, era, status):
    @calendar.on("server/discover")
    async def filtered(call):
        return Raw(b"No", status)

    await proxy.approve("calendar")
    await proxy.approve("calendar")

    pins = read_pins(proxy.workspace, "calendar")
    assert [key.name for key in pins if key.kind is Kind.REVISION] == [SESSION]
    assert (await (await proxy.host("calendar", era)).call("echo", text="x")).text == "x"


@pytest.mark.parametrize("status", [403, 500])
async def test_an_error_for_discover_cannot_downgrade_a_pinned_server(proxy, calendar, status):
    await proxy.approve("calendar")

    @calendar.on("server/discover")
    async def filtered(call):
        return Raw(b"No", status)

    assert (await (await proxy.host("calendar", STATELESS)).call("echo")).refusal
    assert calendar.calls == []
    with pytest.raises(Refusal, match=f"HTTP {status}"):
        await proxy.approve("calendar")
