"""Sends one request to an agent and reads its answers, in the binding and version of its card."""

from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from pratique.a2a import errors, legacy, shapes
from pratique.a2a.card import Interface
from pratique.a2a.methods import LEGACY, REST, VERSION, A2aMethod, extensions_in
from pratique.core import jsonrpc, strictjson
from pratique.core.exchange import Unknown
from pratique.core.jsonrpc import member, without
from pratique.core.refusals import RefusalType
from pratique.core.strictjson import Object
from pratique.net import sse
from pratique.net.http import HttpResponse, TooLarge, Unreachable
from pratique.normalize import cards
from pratique.workspace.context import UpstreamContext


@dataclass(eq=False)
class Failed(Exception):
    """The agent answered with an error."""

    error: Object


class AgentTransport:
    def __init__(
        self,
        context: UpstreamContext,
        interface: Interface,
        headers: Mapping[str, str],
        credential_failed: Callable[[int], str | None],
    ) -> None:
        self.activated: list[str] = []
        """The extensions that the agent says it has used."""
        self._context = context
        self._interface = interface
        self._headers = {**headers, VERSION: interface.version}
        self._credential_failed = credential_failed

    async def ask(self, call: A2aMethod, params: Object) -> Object:
        async with aclosing(self.answers(call, params)) as answers:
            async for answer in answers:
                return answer
        raise Unknown("it ended its answer before it said anything")

    async def answers(self, call: A2aMethod, params: Object) -> AsyncGenerator[Object]:
        """Yield each answer in the shape of 1.0. Raises `Failed`, `Unknown` or `Refusal`."""
        limit = self._context.limits.result_size
        try:
            with await self._open(call, params) as response:
                if response.status in (401, 403, 429) or 300 <= response.status < 400:
                    raise self._context.rejection(
                        response.status,
                        response.retry_after,
                        self._credential_failed,
                        response.challenge,
                    )
                self.activated = extensions_in(response.headers)
                if response.media_type != sse.MEDIA_TYPE:
                    yield self._read(call, await response.read(limit), response.status)
                    return
                async for event in sse.read_events(response.chunks(), limit):
                    if event.data:
                        yield self._read(call, event.data, response.status)
        except TooLarge as large:
            raise Unknown(f"{large}, which is limits.result_size", RefusalType.TOO_LARGE) from None
        except Unreachable as failure:
            raise (
                Unknown(failure.cause) if failure.sent else self._context.unavailable(failure.cause)
            ) from None

    async def _open(self, call: A2aMethod, params: Object) -> HttpResponse:
        url, binding, version, tenant = self._interface
        verb, body = "POST", None
        if binding == REST:
            verb, url, body = call.verb, *_rest(url, tenant, call, params)
        elif version == LEGACY:
            body = jsonrpc.request(1, call.legacy or "", legacy.write(params, call.takes))
        else:
            body = jsonrpc.request(
                1, call.name, {**params, **({"tenant": tenant} if tenant else {})}
            )
        headers = {
            **self._headers,
            "accept": sse.MEDIA_TYPE if call.streams else "application/json",
        }
        if body is None:
            return await self._context.http.open(verb, url, headers)
        headers["content-type"] = "application/json"
        return await self._context.http.open(verb, url, headers, strictjson.dumps(body))

    def _read(self, call: A2aMethod, data: bytes, status: int) -> Object:
        try:
            value = self._unwrapped(
                strictjson.loads(data or b"null", strictjson.MAX_RESULT_VALUES), status
            )
            if call.gives == "Empty":
                return {}
            if call.gives == "Card":
                return shapes.respelled(value, (), "a card")
            return (
                legacy.read(value, call.gives)
                if self._interface.version == LEGACY
                else shapes.read_answer(value, call.gives)
            )
        except strictjson.TooManyValues as error:
            raise Unknown(f"it sent {error}", RefusalType.TOO_LARGE) from None
        except (strictjson.MalformedJson, jsonrpc.InvalidMessage, shapes.Malformed) as malformed:
            if status >= 300:
                raise Unknown(f"it answered HTTP {status}") from None
            cause = (
                "it is not strict JSON"
                if isinstance(malformed, strictjson.MalformedJson)
                else malformed
            )
            raise Unknown(
                f"its answer is not valid A2A: {cause}", RefusalType.INVALID_RESULT
            ) from None

    def _unwrapped(self, value: Any, status: int) -> Any:
        if self._interface.binding == REST:
            if member(value, "error"):
                raise Failed(errors.from_rest(value["error"]))
            if status >= 300:
                raise jsonrpc.InvalidMessage("it has no error")
            return value
        message = jsonrpc.read(cards.response(value))
        if not isinstance(message, jsonrpc.Response):
            raise jsonrpc.InvalidMessage("it is no response")
        if message.is_error:
            raise Failed(message.body)
        return value["result"]


def _rest(base: str, tenant: str, call: A2aMethod, params: Object) -> tuple[str, Object | None]:
    ids = {
        name: quote(params.get(name, ""), safe="")
        for name in ("id", "taskId")
        if f"{{{name}}}" in call.path
    }
    url = (
        base.removesuffix("/")
        + (f"/{quote(tenant, safe='')}" if tenant else "")
        + call.path.format(**ids)
    )
    if call.verb == "POST":
        return url, params
    query = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in without(params, *ids).items()
        if name in shapes.SHAPES[call.takes] and not isinstance(value, dict)
    }
    return url + (f"?{urlencode(query)}" if query else ""), None
