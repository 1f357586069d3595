"""A host that speaks plain JSON-RPC in any revision, with no SDK between a test and the bytes."""

import asyncio
import contextlib
import inspect
import itertools

import aiohttp

from fixtures.upstream.wire import (
    CAPABILITIES,
    CLIENT,
    LOG_LEVEL,
    STATELESS,
    SUBSCRIPTION,
    VERSION,
    RpcError,
    encode,
    notification,
    routing_headers,
    with_meta,
)
from tests.harness.waiting import eventually
from tests.harness.wires import HttpWire, SseWire, StdioWire

INFO = {"name": "harness", "version": "1.0.0"}
ASKABLE = {"elicitation": {}, "sampling": {}, "roots": {}}
"""The capabilities of a host that takes every kind of question."""
ANSWERS = {
    "elicitation/create": {"action": "accept", "content": {"name": "Ada"}},
    "sampling/createMessage": {
        "role": "assistant",
        "content": {"type": "text", "text": "Teal."},
        "model": "canned",
    },
    "roots/list": {"roots": [{"uri": "file:///project", "name": "project"}]},
}
MOST_ROUNDS = 100


class Host:
    def __init__(
        self, wire, revision=STATELESS, *, token=None, headers=None, capabilities=None, answer=None
    ):
        """`answer(method, params)`, plain or async, gives the result for a question, or raises
        `RpcError`.
        """
        self.wire = wire
        self.revision = revision
        """After `initialize`, the one that the server chose."""
        self.token = token
        self.headers = headers or {}
        """Added to every HTTP request. Here and in each method, None removes a header."""
        self.capabilities = capabilities or {}
        self.answer = answer or (lambda method, params: ANSWERS[method])
        self.session_id = None
        self.introduction = None
        """The result of `initialize`."""
        self.notifications = []
        self.questions = []
        """Everything that it was asked, in either era, as `{"method": …, "params": …}`."""
        self.last_id = None
        self._ids = itertools.count()
        self._log_level = None
        self._schemas = {}
        self._background = set()

    @classmethod
    def of(cls, upstream, revision=None, **options):
        """A host that talks straight to a fixture, or to a URL.

        The revision is by default the newest that it has.
        """
        if isinstance(upstream, str):
            return cls(HttpWire(upstream), revision or STATELESS, **options)
        wire = {"http": HttpWire, "sse": SseWire, "stdio": StdioWire}[upstream.transport]
        return cls(
            wire(upstream.url or upstream.command), revision or max(upstream.revisions), **options
        )

    @property
    def stateless(self):
        return self.revision >= STATELESS

    async def open(self, *, initialize=True):
        await self.wire.open(self._receive)
        try:
            if initialize and not self.stateless:
                reply = await self.initialize()
                assert reply.result
        except BaseException:
            await self.close()
            raise
        return self

    async def close(self):
        """Hang up, without ending an HTTP session. `end_session` does that."""
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await self.wire.close()

    async def __aenter__(self):
        return await self.open()

    async def __aexit__(self, *_):
        await self.close()

    async def initialize(self):
        self.session_id = self.introduction = None
        params = {
            "protocolVersion": self.revision,
            "capabilities": self.capabilities,
            "clientInfo": INFO,
        }
        reply = await self.send(self.message("initialize", params))
        if isinstance(reply.body, dict) and "result" in reply.body:
            self.introduction = reply.result
            self.revision = reply.result["protocolVersion"]
            self.session_id = reply.headers.get("mcp-session-id")
            await self.notify("notifications/initialized")
        return reply

    async def introduce(self):
        """What the server says of itself, from `server/discover` or from the handshake."""
        return (
            (await self.request("server/discover")).result if self.stateless else self.introduction
        )

    async def end_session(self):
        return await self.send(None, verb="DELETE")

    async def call(self, name, /, **arguments):
        return await self.request("tools/call", {"name": name, "arguments": arguments})

    async def list(self, kind="tools"):
        """All of "tools", "prompts", "resources" or "resources/templates", over all pages."""
        field = "resourceTemplates" if kind == "resources/templates" else kind
        entries, params = [], {}
        while True:
            result = (await self.request(f"{kind}/list", params)).result
            entries += result[field]
            if result.get("nextCursor") is None:
                break
            params = {"cursor": result["nextCursor"]}
        if kind == "tools":
            self._schemas = {tool["name"]: tool.get("inputSchema") for tool in entries}
        return entries

    async def tool_names(self):
        return [tool["name"] for tool in await self.list()]

    async def set_log_level(self, level):
        if self.stateless:
            self._log_level = level
        else:
            assert (await self.request("logging/setLevel", {"level": level})).result is not None

    async def request(self, method, params=None, *, meta=None, headers=None, id=None):
        """One operation: it answers questions and goes round again until there is an outcome."""
        params, retry = params or {}, {}
        for _ in range(MOST_ROUNDS):
            reply = await self.round(method, {**params, **retry}, meta=meta, headers=headers, id=id)
            result = reply.body.get("result") if isinstance(reply.body, dict) else None
            if not isinstance(result, dict) or result.get("resultType") != "input_required":
                return reply
            retry, id = await self.retry_fields(result), None
        raise AssertionError(f"{method} still wants input after {MOST_ROUNDS} rounds")

    async def retry_fields(self, result):
        """What to add to `params` in the round after an `input_required` result."""
        questions = result.get("inputRequests", {})
        answers = {key: await self._answer(question) for key, question in questions.items()}
        state = {"requestState": result["requestState"]} if "requestState" in result else {}
        return state | ({"inputResponses": answers} if questions else {})

    async def round(self, method, params=None, *, meta=None, headers=None, id=None):
        """One request.

        Cancelling the task that awaits it cancels the request, as the era and transport say.
        """
        message = self.message(method, params, meta=meta, id=id)
        sending = self.start(self.send(message, headers))
        try:
            return await asyncio.shield(sending)
        except asyncio.CancelledError:
            if not (sending.done() or (self.stateless and isinstance(self.wire, HttpWire))):
                with contextlib.suppress(OSError, aiohttp.ClientError):
                    await self.notify("notifications/cancelled", {"requestId": message["id"]})
            sending.cancel()
            raise

    def message(self, method, params=None, *, meta=None, id=None):
        """A well-formed request, for `send` to take as it is or after a test has damaged it."""
        self.last_id = next(self._ids) if id is None else id
        required = (
            {VERSION: self.revision, CAPABILITIES: self.capabilities, CLIENT: INFO}
            if self.stateless
            else {}
        )
        meta = required | ({LOG_LEVEL: self._log_level} if self._log_level else {}) | (meta or {})
        params = with_meta(params or {}, meta) if meta else params or {}
        return {"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}

    async def notify(self, method, params=None):
        return await self.send(notification(method, params), wait=False)

    async def send(self, message, headers=None, **options):
        """Send JSON or any bytes, once.

        Cancelling it only hangs up. On stdio, `wait=False` expects no response.

        Bytes get the session's headers, but no routing headers: `headers_for` makes those.
        """
        data = message if isinstance(message, bytes | None) else encode(message)
        merged = self.headers_for(message) | {
            name.lower(): value for name, value in (headers or {}).items()
        }
        return await self.wire.send(
            data, {k: v for k, v in merged.items() if v is not None}, **options
        )

    def headers_for(self, message):
        """`Mcp-Param-*` headers are among them only once the tools have been listed."""
        headers = {
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
            "authorization": self.token and f"Bearer {self.token}",
            "mcp-session-id": self.session_id,
        }
        if self.stateless or (self.introduction and self.revision >= "2025-06-18"):
            headers["mcp-protocol-version"] = self.revision
        if self.stateless and isinstance(message, dict) and isinstance(message.get("method"), str):
            params = message["params"] if isinstance(message.get("params"), dict) else {}
            schema = (
                self._schemas.get(str(params.get("name")))
                if message["method"] == "tools/call"
                else None
            )
            headers |= routing_headers(message["method"], params, schema)
        return headers | {name.lower(): value for name, value in self.headers.items()}

    async def listen(self, *resources, **wanted):
        """Start to hear of list changes, and of updates to these resources, in the era's own way.

        Returns the task that holds the stream, if there is one: cancel it to stop.
        """
        if self.stateless:
            lists = dict.fromkeys(
                ["toolsListChanged", "promptsListChanged", "resourcesListChanged"], True
            )
            wanted = (wanted or lists) | (
                {"resourceSubscriptions": list(resources)} if resources else {}
            )
            return await self._subscribe(wanted)
        stream = await self._open_get_stream() if isinstance(self.wire, HttpWire) else None
        for uri in resources:
            assert (await self.request("resources/subscribe", {"uri": uri})).result is not None
        return stream

    async def _subscribe(self, wanted):
        id = f"listen-{next(self._ids)}"
        stream = self.start(self.round("subscriptions/listen", {"notifications": wanted}, id=id))

        def acknowledged():
            return any(
                each["_meta"][SUBSCRIPTION] == id
                for each in self.heard("subscriptions/acknowledged")
            )

        await eventually(lambda: stream.done() or acknowledged())
        assert acknowledged(), f"The listen was not acknowledged: {stream.result()}"
        return stream

    async def _open_get_stream(self):
        opened = asyncio.get_running_loop().create_future()
        headers = {"accept": "text/event-stream", "content-type": None}
        stream = self.start(self.send(None, headers, verb="GET", opened=opened))
        await asyncio.wait([stream, opened], return_when=asyncio.FIRST_COMPLETED)
        assert opened.done(), f"GET gave no stream: {stream.result()}"
        return stream

    def heard(self, method):
        """The params of each such notification so far.

        The prefix `notifications/` may be left out.
        """
        names = (method, f"notifications/{method}")
        return [each.get("params", {}) for each in self.notifications if each["method"] in names]

    async def hears(self, method, count=1):
        """Wait until there have been that many, and return the params of the last of them."""
        await eventually(lambda: len(self.heard(method)) >= count, f"{count} of {method}")
        return self.heard(method)[count - 1]

    def start(self, coroutine):
        """A task that ends with the host, such as `host.start(host.call("wait"))`."""
        task = asyncio.create_task(coroutine)
        self._background.add(task)
        return task

    def _receive(self, message):
        if "id" in message:
            self.start(self._respond(message))
        else:
            self.notifications.append(message)

    async def _respond(self, request):
        try:
            result = {} if request["method"] == "ping" else await self._answer(request)
            response = {"jsonrpc": "2.0", "id": request["id"], "result": result}
        except RpcError as error:
            response = error.answer(request["id"])
        await self.send(response, wait=False)

    async def _answer(self, question):
        method, params = question["method"], question.get("params", {})
        self.questions.append({"method": method, "params": params})
        answer = self.answer(method, params)
        return await answer if inspect.isawaitable(answer) else answer
