"""An MCP upstream that costs almost nothing, so that only the proxy is measured.

The arguments are PORT or `stdio`, and TOOLS, which is a number or a JSON file that lists them.
"""

import asyncio
import os
import signal
import sys
from functools import cache
from pathlib import Path

import httptools
import msgspec
import uvloop

SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "path": {"type": "string"},
        "size": {"type": "integer", "minimum": 0},
        "rows": {"type": "integer", "minimum": 0},
        "fault": {"enum": ["flood", "stop"]},
    },
    "required": ["text"],
}
ROW = (
    b'{"id":1%05d,"name":"Fox %07d","price":12.5,"tags":["quick","brown"],'
    b'"owner":{"team":"engineer"}}'
)
"""Of 100 bytes, with an id and a name that no other row has."""
FLOOD = b'"fault":"flood"'
INFO = {"name": "stub", "version": "1"}
CACHE = {"ttlMs": 60_000, "cacheScope": "public"}


def tool(name, read_only):
    hints = {"readOnlyHint": read_only, "destructiveHint": False}
    return {
        "name": name,
        "description": f"Return the text, as {name}.",
        "inputSchema": SCHEMA,
        "annotations": hints,
    }


@cache
def table(rows):
    return msgspec.Raw(b'{"rows":[%b]}' % b",".join(ROW % (n % 100_000, n) for n in range(rows)))


def answer(data, tools):
    request = msgspec.json.decode(data)
    if "id" not in request:
        return None
    params = request.get("params") or {}
    match request["method"]:
        case "tools/call":
            arguments = params["arguments"]
            result = {
                "content": [
                    {"type": "text", "text": "x" * arguments.get("size", 0) or arguments["text"]}
                ]
            }
            if rows := arguments.get("rows"):
                result["structuredContent"] = table(rows)
        case "tools/list":
            result = {"tools": tools, **CACHE}
        case "server/discover":
            result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **CACHE}
        case "initialize":
            result = {
                "protocolVersion": params["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": INFO,
            }
        case "ping":
            result = {}
        case _:
            error = {"code": -32601, "message": "Method not found"}
            return msgspec.json.encode({"jsonrpc": "2.0", "id": request["id"], "error": error})
    if "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {}):
        result["resultType"] = "complete"
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request["id"], "result": result})


class Http(asyncio.Protocol):
    def __init__(self, tools):
        self.tools = tools
        self.body = []
        self.parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, chunk):
        self.body.append(chunk)

    def on_message_complete(self):
        data, self.body = b"".join(self.body), []
        body = data and answer(data, self.tools)
        if FLOOD in data:
            head = (
                b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"
            )
            self.transport.write(head + b":\n" * 1_000_000 + b"data: %b\n\n" % body)
            self.transport.close()
            return
        status = b"200 OK" if body else b"202 Accepted" if data else b"405 Method Not Allowed"
        head = b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
        self.transport.write(head % (status, len(body or b"")) + (body or b""))


async def serve(port, tools):
    server = await asyncio.get_running_loop().create_server(
        lambda: Http(tools), "127.0.0.1", port, backlog=4096
    )
    await server.serve_forever()


def main(where, offered="20"):
    if offered.isdecimal():
        more = (tool(f"tool_{n}", True) for n in range(int(offered) - 2))
        tools = [tool("read", True), tool("write", False), *more]
    else:
        tools = msgspec.json.decode(Path(offered).read_bytes())
    if where != "stdio":
        uvloop.run(serve(int(where), tools))
    for line in sys.stdin.buffer:
        if FLOOD in line:
            sys.stderr.write("Still working on it\n" * 350_000)
        if b'"fault":"stop"' in line:
            os.kill(os.getpid(), signal.SIGSTOP)
        if body := answer(line, tools):
            sys.stdout.buffer.write(body + b"\n")
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
