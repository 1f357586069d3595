"""Forwards a request to the replica that holds its session or parked call, and relays the answer.

Both are encrypted with the keys that the replicas share. The request is bound to one process and
one use, and each part of the answer to its position. The other replica then treats the request like
any other, and verifies the host's token itself.
"""

import itertools
import secrets
import ssl
import time
from collections.abc import AsyncIterator, MutableMapping
from typing import Any

from msgspec import msgpack

from pratique.core.cache import Cache
from pratique.core.refusals import Refusal, RefusalType
from pratique.net.asgi import MOVED, OWN_ACCOUNT, App, Exchange, Receive, Scope, Send
from pratique.net.http import DIRECT, HttpResponse, Unreachable
from pratique.runtime.runtime import Runtime
from pratique.store.writers import live_writers

PATH = "/peer"
TICKET = "pratique-ticket"
FRESH_FOR = 30
"""How many seconds a ticket is valid. This also allows for a difference between clocks."""
_CARRIED = ("method", "path", "raw_path", "query_string", "headers", OWN_ACCOUNT)


def no_route() -> Refusal:
    """Return the refusal of an unknown path, which a stranger also gets at `PATH`."""
    return Refusal(
        RefusalType.NOT_FOUND, "There is nothing here. Hosts use /mcp/NAME, /mcp or /a2a/NAME."
    )


class PeerForwarder:
    def __init__(self, runtime: Runtime, app: App) -> None:
        self._runtime = runtime
        self._keyring = runtime.services.keyring
        self._app = app
        # A replica's certificate names the whole fleet, so it is not checked. The encryption of
        # the answer proves who sent it.
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        self._http = runtime.services.http.by_way_of(unverified, DIRECT)
        self._addresses: Cache[str, str] = Cache(1024)
        self._used: Cache[str, bool] = Cache(200_000)

    async def pass_on(
        self, process: str, exchange: Exchange, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Forward a request to `process`.

        If that process has gone, this one answers as it does for any session that has ended.
        """
        request, nonce = {name: scope[name] for name in _CARRIED}, secrets.token_hex(16)
        ticket = {
            TICKET: self._keyring.seal("ticket", msgpack.encode([nonce, time.time()]), process)
        }
        sealed = self._keyring.encrypt("handover", msgpack.encode([request, exchange.body]), nonce)
        try:
            if address := await self._address(process):
                with (
                    exchange.while_connected(keeps_alive=False),
                    await self._http.open("POST", address + PATH, ticket, sealed) as response,
                ):
                    if response.status != 200:
                        raise Unreachable("another process is there", sent=False)
                    async for message in self._opened(response, nonce):
                        exchange.has_begun = True
                        await send(message)
                return
        except Unreachable as failure:
            if failure.sent:
                why = "The replica that held this request has gone. It may have taken effect."
                raise Refusal(RefusalType.OUTCOME_UNKNOWN, why, sent=True) from None
        await self._run(request, exchange.body, receive, send)

    async def take(self, exchange: Exchange, receive: Receive, send: Send) -> None:
        """Serve a request that another replica has forwarded.

        The ticket is checked first, so that a stranger's body is never read.
        """
        ticket = self._keyring.unseal(
            "ticket", exchange.headers.get(TICKET, ""), self._runtime.seals.process
        )
        nonce, sent_at = msgpack.decode(ticket) if ticket else ("", 0)
        if abs(time.time() - sent_at) > FRESH_FOR or self._used.get(nonce):
            raise no_route()
        self._used.put(nonce, True, sent_at + FRESH_FOR)
        limit = self._runtime.gates().release.settings.limits.request_size + (1 << 20)
        opened = self._keyring.decrypt("handover", await exchange.raw_body(limit), nonce)
        if opened is None:
            raise no_route()
        request, body = msgpack.decode(opened)
        positions = itertools.count()

        async def send_sealed(message: MutableMapping[str, Any]) -> None:
            part = self._keyring.encrypt(
                "handback", msgpack.encode(message), f"{nonce} {next(positions)}"
            )
            await send(
                {
                    "type": "http.response.body",
                    "body": len(part).to_bytes(4) + part,
                    "more_body": True,
                }
            )

        await send({"type": "http.response.start", "status": 200, "headers": []})
        await self._run(request, body, receive, send_sealed)
        await send({"type": "http.response.body"})

    async def _run(self, request: Scope, body: bytes, receive: Receive, send: Send) -> None:
        """Serve a request whose body was already read, and mark it so that it is not sent on."""
        unread: list[MutableMapping[str, Any]] = [{"type": "http.request", "body": body}]

        async def receive_again() -> MutableMapping[str, Any]:
            return unread.pop() if unread else await receive()

        await self._app({**request, MOVED: True}, receive_again, send)

    async def _address(self, process: str) -> str | None:
        if self._addresses.get(process) is None:
            for writer in await live_writers(
                self._runtime.services.store, self._runtime.services.proofs
            ):
                if peer := writer.status.get("peer"):
                    self._addresses.put(writer.id, peer)
        return self._addresses.get(process)

    async def _opened(self, response: HttpResponse, nonce: str) -> AsyncIterator[dict[str, Any]]:
        """Yield the ASGI messages of an answer. Each arrives encrypted, after its length."""
        buffer, positions, is_over = bytearray(), itertools.count(), False
        async for chunk in response.chunks():
            buffer += chunk
            while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
                part = self._keyring.decrypt(
                    "handback", bytes(buffer[4:end]), f"{nonce} {next(positions)}"
                )
                if part is None:
                    raise Unreachable("its answer was not sealed for this request", sent=True)
                del buffer[:end]
                message = msgpack.decode(part)
                is_over = "body" in message and not message.get("more_body")
                yield message
        if not is_over:
            raise Unreachable("its answer broke off", sent=True)
