"""Tracks the requests that are being answered, and ends those whose token or caller is revoked."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from pratique.core.caller import BUILT_IN_ISSUER, Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import TaskSet
from pratique.mcp.headers import SESSION
from pratique.net.asgi import Exchange
from pratique.runtime.runtime import Runtime

STORE_INTERVAL = 0.4
"""Seconds between checks of the store, which holds revoked callers and the built-in tokens."""
VERIFY_INTERVAL = 5
"""Seconds between verifications of each token, which may ask its issuer."""
YOUNG = 0.2
"""A request is left alone for this many seconds, so that the gate can refuse it in the form of its
own protocol.
"""

log = logging.getLogger(__name__)


@dataclass(eq=False)
class OpenRequest:
    exchange: Exchange
    resource: str
    cutoff: asyncio.Timeout
    began: float
    caller: Caller | None = None
    """This is None until the request's token has been verified."""


class OpenRequests:
    def __init__(
        self, runtime: Runtime, end_session: Callable[[Exchange, Caller], None], background: TaskSet
    ) -> None:
        self._runtime = runtime
        self._end_session = end_session
        self._open: set[OpenRequest] = set()
        background.start(self._repeat(self._check_store, STORE_INTERVAL))
        background.start(self._repeat(self._verify_again, VERIFY_INTERVAL))

    @asynccontextmanager
    async def watching(self, exchange: Exchange, resource: str) -> AsyncIterator[OpenRequest]:
        """Cancel the block on a revocation. A stream then ends, and other requests are refused."""
        request = OpenRequest(exchange, resource, asyncio.timeout(None), time.monotonic())
        self._open.add(request)
        try:
            async with request.cutoff:
                yield request
        except TimeoutError:
            if not (request.cutoff.expired() and request.caller):
                raise
            self._end_session(exchange, request.caller)
            why = (
                "This caller or their token was revoked while the request ran. "
                "It may have taken effect."
            )
            refusal = Refusal(RefusalType.REVOKED, why, sent=True)
            if not exchange.has_begun:
                raise refusal from None
            if exchange.is_connected():
                await exchange.finish(200, exchange.refusal_event(refusal))
        finally:
            self._open.discard(request)

    async def _repeat(
        self, check: Callable[[list[tuple[OpenRequest, Caller]]], Awaitable[None]], every: float
    ) -> None:
        while True:
            await asyncio.sleep(every)
            before = time.monotonic() - YOUNG
            if requests := [
                (each, each.caller) for each in self._open if each.caller and each.began < before
            ]:
                try:
                    await check(requests)
                except Refusal:
                    continue  # While the store can't be read, the gate passes nothing to a host.
                except Exception:
                    log.exception("open requests could not be checked for revocations")

    async def _check_store(self, requests: list[tuple[OpenRequest, Caller]]) -> None:
        services = self._runtime.services
        for request, caller in requests:
            try:
                await services.revocations.require_not_barred(caller)
            except Refusal as refusal:
                if refusal.type is not RefusalType.REVOKED:
                    raise
                self._end(request)
        if built_in := [
            (request, caller) for request, caller in requests if caller.issuer == BUILT_IN_ISSUER
        ]:
            in_force = {each.id for each in await services.tokens.listed()}
            for request, caller in built_in:
                if caller.claims.get("jti") not in in_force and not _has_expired(caller):
                    self._end(request)

    async def _verify_again(self, requests: list[tuple[OpenRequest, Caller]]) -> None:
        """End the requests whose tokens are no longer accepted. An outage of an issuer ends none.

        The issuer may have withdrawn the token or its key, or a reload may have removed the issuer.
        """
        for request, caller in requests:
            authorization = request.exchange.headers.get("authorization")
            try:
                await self._runtime.live.authenticator.authenticate(authorization, request.resource)
            except Refusal as refusal:
                if refusal.type is RefusalType.UNAUTHENTICATED and not _has_expired(caller):
                    self._end(request)
            await asyncio.sleep(0)  # There may be thousands, and calls must get their turns.

    def _end(self, request: OpenRequest) -> None:
        """The other requests of its session end too, and each of them must be told why."""
        if request in self._open and not request.cutoff.expired():
            session = _session_of(request)
            for each in self._open if session else [request]:
                if _session_of(each) == session and not each.cutoff.expired():
                    each.cutoff.reschedule(0)


def _session_of(request: OpenRequest) -> tuple[str, str] | None:
    session = request.exchange.headers.get(SESSION)
    return (request.caller.key, session) if request.caller and session else None


def _has_expired(caller: Caller) -> bool:
    """Return whether the token has merely expired, which does not end a running call."""
    return caller.expires_at is not None and caller.expires_at <= time.time()
