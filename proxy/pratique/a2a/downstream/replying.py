"""Answers one request in its own binding and version, and is its host as the gate sees it."""

import math
from dataclasses import dataclass
from typing import Any

from pratique.a2a import errors, legacy, methods
from pratique.a2a.downstream.reading import RequestHead
from pratique.core import jsonrpc
from pratique.core.exchange import Event, SilentHost
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.net.asgi import Exchange


@dataclass(frozen=True)
class Reply(SilentHost):
    exchange: Exchange
    request: RequestHead

    async def notify(self, event: Event) -> None:
        if event.method == methods.EVENT:
            await self.exchange.stream(self._written(event.params, "Reply"))
        elif not self.exchange.has_begun:
            name = methods.EXTENSIONS[self.request.version == methods.LEGACY]
            self.exchange.extra_headers[name] = ", ".join(event.params["extensions"])

    async def result(self, body: Object, call: methods.A2aMethod) -> None:
        """Send the result.

        A stream has sent all of it as events, unless it repeats an earlier call.
        """
        if call.streams and not self.exchange.has_begun:
            await self.exchange.stream(self._written(body, "Reply"))
        await self.exchange.finish(200, None if call.streams else self._written(body, call.gives))

    async def error(self, error: Object, refusal: Refusal | None = None) -> None:
        if self.request.is_rest:
            body = errors.to_rest(error, refusal)
            await self.exchange.finish(body["error"]["code"], body, event=b"error")
        else:
            await self.exchange.finish(200, jsonrpc.error(self.request.id, error))

    async def refusal(self, refusal: Refusal, code: int | None = None) -> None:
        if refusal.type is RefusalType.INSUFFICIENT_SCOPE and not self.exchange.has_begun:
            raise refusal  # The server answers it with a challenge.
        if refusal.retry_after is not None:
            self.exchange.extra_headers["retry-after"] = str(math.ceil(refusal.retry_after))
        await self.error(errors.of_refusal(refusal, code), refusal)

    def _written(self, body: Object, shape: str) -> Any:
        if self.request.is_rest:
            return body
        result: Any = None if shape == "Empty" else body
        if self.request.version == methods.LEGACY and shape not in ("Empty", "Card"):
            result = legacy.write(body, shape)
        return {"jsonrpc": "2.0", "id": self.request.id, "result": result}
