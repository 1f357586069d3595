"""Answers to one request, in its binding and version. It is also the host that the gate speaks to."""

import math
from typing import Any

from pratique.a2a import errors, legacy, methods
from pratique.a2a.front.reading import Request
from pratique.core import jsonrpc
from pratique.core.exchange import Answers, Event, Questions, Unanswered
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.net.asgi import Exchange


class Reply:
    def __init__(self, exchange: Exchange, request: Request) -> None:
        self._exchange = exchange
        self._request = request

    async def notify(self, event: Event) -> None:
        if event.method == methods.EVENT:
            await self._exchange.stream(self._written(event.params, "Reply"))
        elif not self._exchange.has_begun:
            name = methods.EXTENSIONS[self._request.version == methods.LEGACY]
            self._exchange.add_header(name, ", ".join(event.params["extensions"]))

    async def ask(self, questions: Questions) -> Answers:
        """A2A has no way to ask in the middle of a request."""
        raise Unanswered({})

    async def result(self, body: Object, call: methods.Call) -> None:
        """A stream's result is the sum of its events, so it is sent only where it repeats an earlier one."""
        if call.streams and not self._exchange.has_begun:
            await self._exchange.stream(self._written(body, "Reply"))
        await self._exchange.finish(200, None if call.streams else self._written(body, call.gives))

    async def error(self, error: Object, refusal: Refusal | None = None) -> None:
        if self._request.is_rest:
            body = errors.to_rest(error, refusal)
            await self._exchange.finish(body["error"]["code"], body, event=b"error")
        else:
            await self._exchange.finish(200, jsonrpc.error(self._request.id, error))

    async def refusal(self, refusal: Refusal, code: int | None = None) -> None:
        if refusal.type is RefusalType.INSUFFICIENT_SCOPE and not self._exchange.has_begun:
            raise refusal  # The server answers it with a challenge.
        if refusal.retry_after is not None:
            self._exchange.add_header("retry-after", str(math.ceil(refusal.retry_after)))
        await self.error(errors.of_refusal(refusal, code), refusal)

    def _written(self, body: Object, shape: str) -> Any:
        if self._request.is_rest:
            return body
        result: Any = None if shape == "Empty" else body
        if self._request.version == methods.LEGACY and shape not in ("Empty", "Card"):
            result = legacy.write(body, shape)
        return {"jsonrpc": "2.0", "id": self._request.id, "result": result}
