"""One request to an agent and its answers, in whichever binding and version its card offers."""

from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from pratique.a2a import errors, legacy, shapes
from pratique.a2a.card import Interface
from pratique.a2a.methods import EXTENSIONS, LEGACY, REST, VERSION, Call, extensions_in
from pratique.core import jsonrpc, strictjson
from pratique.core.exchange import Unknown
from pratique.core.jsonrpc import member, without
from pratique.core.refusals import RefusalType
from pratique.core.strictjson import Object
from pratique.net import sse
from pratique.net.http import Response, TooLarge, Unreachable
from pratique.workspace.site import Site

_STREAM = "text/event-stream"


@dataclass(eq=False)
class Failed(Exception):
    """The agent answered with an error."""

    error: Object


class Wire:
    def __init__(
        self, site: Site, interface: Interface, headers: Mapping[str, str], credential_failed: Callable[[], None]
    ) -> None:
        self.activated: list[str] = []
        """The extensions that the agent says it has used."""
        self._site = site
        self._interface = interface
        self._headers = {**headers, VERSION: interface.version}
        self._credential_failed = credential_failed

    async def ask(self, call: Call, params: Object) -> Object:
        async with aclosing(self.answers(call, params)) as answers:
            async for answer in answers:
                return answer
        raise Unknown("it ended its answer before it said anything")

    async def answers(self, call: Call, params: Object) -> AsyncGenerator[Object]:
        """Each in the shape that the call gives. Raises `Failed`, `Unknown` or a refusal."""
        limit = self._site.limits.result_size
        try:
            with await self._open(call, params) as response:
                if response.status in (401, 403, 429) or 300 <= response.status < 400:
                    raise self._site.rejection(response.status, response.retry_after, self._credential_failed)
                self.activated = extensions_in(response.headers)
                if response.media_type != _STREAM:
                    yield self._read(call, await response.read(limit), response.status)
                    return
                left = limit
                async for event in sse.read_events(response.chunks(), limit):
                    if (left := left - len(event.data)) < 0:
                        raise TooLarge(limit)
                    if event.data:
                        yield self._read(call, event.data, response.status)
        except TooLarge as large:
            raise Unknown(f"{large}, which is limits.result_size", RefusalType.TOO_LARGE) from None
        except Unreachable as failure:
            raise (Unknown(failure.cause) if failure.sent else self._site.unavailable(failure.cause)) from None

    async def _open(self, call: Call, params: Object) -> Response:
        url, binding, version, tenant = self._interface
        verb, body = "POST", None
        if binding == REST:
            verb, url, body = call.verb, *_rest(url, tenant, call, params)
        elif version == LEGACY:
            body = jsonrpc.request(1, call.legacy or "", legacy.write(params, call.takes))
        else:
            body = jsonrpc.request(1, call.name, {**params, **({"tenant": tenant} if tenant else {})})
        headers = {**self._headers, "accept": _STREAM if call.streams else "application/json"}
        if body is None:
            return await self._site.http.open(verb, url, headers)
        headers["content-type"] = "application/json"
        return await self._site.http.open(verb, url, headers, strictjson.dumps(body))

    def _read(self, call: Call, data: bytes, status: int) -> Object:
        try:
            value = self._unwrapped(strictjson.loads(data or b"null"), status)
            if call.gives == "Empty":
                return {}
            if call.gives == "Card":
                return shapes.respelled(value, (), "a card")
            return (
                legacy.read(value, call.gives) if self._interface.version == LEGACY else shapes.read(value, call.gives)
            )
        except (strictjson.MalformedJson, jsonrpc.InvalidMessage, shapes.Malformed) as malformed:
            if status >= 300:
                raise Unknown(f"it answered HTTP {status}") from None
            cause = "it is not strict JSON" if isinstance(malformed, strictjson.MalformedJson) else malformed
            raise Unknown(f"its answer is not valid A2A: {cause}", RefusalType.INVALID_RESULT) from None

    def _unwrapped(self, value: Any, status: int) -> Any:
        if self._interface.binding == REST:
            if member(value, "error"):
                raise Failed(errors.from_rest(value["error"]))
            if status >= 300:
                raise jsonrpc.InvalidMessage("it has no error")
            return value
        # A2A has results that are no objects.
        message = jsonrpc.read({**value, "result": {}} if "result" in member(value) else value)
        if not isinstance(message, jsonrpc.Response):
            raise jsonrpc.InvalidMessage("it is no response")
        if message.is_error:
            raise Failed(message.body)
        return value["result"]


def asking_for(extensions: list[str]) -> dict[str, str]:
    return dict.fromkeys(EXTENSIONS, ", ".join(extensions)) if extensions else {}


def _rest(base: str, tenant: str, call: Call, params: Object) -> tuple[str, Object | None]:
    ids = {name: quote(params.get(name, ""), safe="") for name in ("id", "taskId") if f"{{{name}}}" in call.path}
    url = base.removesuffix("/") + (f"/{quote(tenant, safe='')}" if tenant else "") + call.path.format(**ids)
    if call.verb == "POST":
        return url, params
    known = {name: value for name, value in without(params, *ids).items() if name in shapes.SHAPES[call.takes]}
    query = {name: str(value).lower() if isinstance(value, bool) else value for name, value in known.items()}
    query = {name: value for name, value in query.items() if not isinstance(value, dict)}
    return url + (f"?{urlencode(query)}" if query else ""), None
