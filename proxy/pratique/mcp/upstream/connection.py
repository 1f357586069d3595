"""The base class for one connection to an upstream, in one protocol revision."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec import structs

from pratique.core import jsonrpc
from pratique.core.cache import Cache
from pratique.core.descriptors import LISTED, Descriptor, Key, Kind, Survey
from pratique.core.exchange import (
    Clearance,
    ClientContext,
    Credential,
    Host,
    Outdated,
    Unknown,
    UpstreamAuth,
)
from pratique.core.idempotency import upstream_key
from pratique.core.jsonrpc import Request, Response, member, with_meta
from pratique.core.masking import scrub
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet
from pratique.mcp import methods
from pratique.mcp.bridge import Bridge
from pratique.mcp.deadlines import deadline_meta
from pratique.mcp.headers import VERSION
from pratique.mcp.revisions import IDEMPOTENCY_KEY, PROGRESS_TOKEN, is_stateless
from pratique.mcp.upstream.demultiplexer import Demultiplexer, PendingRequest, Recipient, Scope
from pratique.mcp.upstream.survey_cache import SurveyCache
from pratique.mcp.upstream.surveys import ListReader
from pratique.mcp.upstream.transport import Headers, HttpStatusError, Transport
from pratique.net.http import TooLarge, Unreachable
from pratique.workspace.context import UpstreamContext

WATCH_WAIT = 2.0
"""Seconds that the first survey waits for the stream of changes to open, so that none is missed."""
BACKGROUND_TIMEOUT = 10.0
"""Seconds allowed for a message that no host waits for, such as a cancellation."""
CLIENT = {"name": "pratique", "version": "1"}


class RevisionDeclined(Exception):
    """The upstream answered, but does not support the revision that was offered."""


@dataclass(frozen=True)
class ConnectionUsers:
    """Says whom a connection serves, and how it tells them that a list has changed."""

    scope: Scope
    listeners: Callable[[], list[Recipient]]
    changed: Callable[[Kind], None]


class Connection(ABC):
    """Sends requests over one transport, and caches what the upstream offers on it."""

    intro: Survey

    def __init__(
        self,
        context: UpstreamContext,
        transport: Transport,
        users: ConnectionUsers,
        auth: UpstreamAuth,
        revision: str,
    ) -> None:
        self.context = context
        self.transport = transport
        self.revision = revision
        self.auth = auth
        """The most recent caller's access. It is used for messages that belong to no operation."""
        self.secrets: deque[str] = deque(maxlen=64)
        self.ended = asyncio.Event()
        self.cause = ""
        self.surveys = SurveyCache(self._survey, self.variant)
        self.demultiplexer = Demultiplexer(self, users.scope, users.listeners)
        self.background = TaskSet()
        self._users = users
        self._version = {VERSION: revision} if is_stateless(revision) else {}
        self._last_credential = Credential()
        self._pages: Cache[tuple[Kind, str], list[Descriptor]] = Cache(len(LISTED))

    @abstractmethod
    async def handshake(self) -> None:
        """Do the handshake and set `intro` and `revision`, or raise `RevisionDeclined`."""

    @abstractmethod
    async def watch(self, opened: Callable[[], None]) -> None:
        """Keep the stream of change notifications open, and call `opened` once it is."""

    @abstractmethod
    async def perform(self, clearance: Clearance, host: Host) -> Response:
        """Send an operation, relay any questions to the host, and return the final response."""

    @abstractmethod
    async def follow(self, clearance: Clearance, host: Host) -> Response:
        """Run a subscription. The host is sent `ACKNOWLEDGED` once it has begun."""

    @abstractmethod
    async def request(self, auth: UpstreamAuth, method: str, params: Object) -> Response:
        """Send a request of the proxy's own, such as one for a list, on behalf of no host."""

    @abstractmethod
    async def is_gone(self, rejected: HttpStatusError) -> bool:
        """Return whether the upstream has forgotten the session or dropped the revision."""

    @abstractmethod
    def on_request(self, request: Request, call: PendingRequest | None) -> None:
        """Handle a request that the upstream sent."""

    @abstractmethod
    def on_cancelled(self, request_id: Any) -> None:
        """Handle the upstream's cancellation of one of its own requests."""

    @abstractmethod
    def needs_cancellation(self) -> bool:
        """Return whether the upstream must be told when nobody waits for a request any more."""

    def variant(self, client: ClientContext) -> bytes:
        """Return a cache key. Clients with the same key are offered the same lists."""
        return b""

    async def current_intro(self, auth: UpstreamAuth) -> Survey:
        return self.intro

    async def start_watching(self) -> None:
        opened = asyncio.Event()
        self.background.start(self.watch(opened.set)).add_done_callback(lambda _: opened.set())
        with suppress(TimeoutError):
            await asyncio.wait_for(opened.wait(), WATCH_WAIT)

    async def survey(self, auth: UpstreamAuth, kind: Kind | None, max_age: float) -> Survey:
        self.auth = auth
        return await self.surveys.survey(auth, kind, max_age)

    def changed(self, kind: Kind) -> None:
        self.surveys.invalidate(kind)
        self._users.changed(kind)

    def reopened(self) -> None:
        """Treat every list as changed, since a notification may have fallen in a stream's gap."""
        for kind in LISTED:
            self.changed(kind)

    def end(self, cause: str) -> None:
        if not self.ended.is_set():
            self.cause = cause
            self.ended.set()
            self.demultiplexer.fail(cause, RefusalType.UPSTREAM_UNAVAILABLE)

    async def close(self) -> None:
        self.end("its connection was closed")
        try:
            await self.background.close()
        finally:
            await self.transport.close(self.headers(self._last_credential))

    def capability(self, name: str) -> Object | None:
        wanted = Key(Kind.CAPABILITY, name)
        return next(
            (member(each.body) for each in self.intro.descriptors if each.key == wanted), None
        )

    def bridge(self, client: ClientContext) -> Bridge:
        return Bridge(client.revision, self.revision, self.context.upstream.accept_lossy)

    def declared(self, client: ClientContext) -> Object:
        return self.bridge(client).capabilities(client.capabilities)

    async def exchange(
        self,
        method: str,
        params: Object,
        headers: Headers,
        host: Host | None = None,
        clearance: Clearance | None = None,
        *,
        probing: bool = False,
    ) -> Response:
        """Send one request and return its response.

        With `probing`, a status that may mean "wrong revision" or "no such session" is raised as
        `HttpStatusError` for the caller to interpret.
        """
        if self.ended.is_set():
            raise Outdated
        call = self.demultiplexer.open(host, clearance.operation if clearance else None)
        call.lasting = method == methods.LISTEN
        if clearance and not call.lasting:
            meta: Object = {PROGRESS_TOKEN: call.id} if clearance.operation.progress else {}
            meta |= deadline_meta(clearance.deadline)
            meta |= clearance.trace
            headers = {**headers, **clearance.trace}
            if key := upstream_key(clearance):
                meta[IDEMPOTENCY_KEY] = headers["idempotency-key"] = key
            params = with_meta(params, meta)
        try:
            await self.transport.send(jsonrpc.request(call.id, method, params), headers, call)
            return await call.response()
        except (asyncio.CancelledError, Refusal):
            self._cancel(call)
            raise
        except TooLarge as error:
            raise Unknown(str(error), RefusalType.TOO_LARGE) from None
        except Unreachable as error:
            raise (
                Unknown(error.cause) if error.sent else self.context.unavailable(error.cause)
            ) from None
        except HttpStatusError as rejected:
            if probing and rejected.status not in (401, 403, 429) and rejected.status < 500:
                raise
            return await self._rejected(rejected, clearance.auth if clearance else self.auth)
        finally:
            self.demultiplexer.close(call)

    def headers(self, credential: Credential) -> Headers:
        """Return the headers of every message, and note the secrets to mask in what comes back."""
        if credential is not self._last_credential:
            self._last_credential = credential
            self.secrets.extend(
                secret for secret in credential.secrets if secret not in self.secrets
            )
        return {**credential.headers, **self._version}

    async def send_one_way(self, message: Object) -> None:
        """Send a message that expects no answer. If it is lost, the upstream's timeouts apply."""
        with suppress(Unreachable, HttpStatusError, TooLarge, Refusal, TimeoutError):
            async with asyncio.timeout(BACKGROUND_TIMEOUT):
                await self.transport.send(message, self.headers(await self.auth.credential()))

    def _cancel(self, call: PendingRequest) -> None:
        if self.needs_cancellation() and not self.ended.is_set():
            self.background.start(
                self.send_one_way(jsonrpc.notification(methods.CANCELLED, {"requestId": call.id}))
            )

    async def _rejected(self, rejected: HttpStatusError, auth: UpstreamAuth) -> Response:
        if await self.is_gone(rejected):
            self.end("it has forgotten the connection")
            raise Outdated
        if rejected.error is not None and rejected.status not in (401, 403, 429):
            return Response(None, rejected.error, is_error=True)
        raise self.context.rejection(
            rejected.status, rejected.retry_after, auth.credential_failed, rejected.challenge
        )

    async def _survey(self, auth: UpstreamAuth, kind: Kind | None) -> Survey:
        async def page(method: str, params: Object) -> Response:
            response = await self.request(auth, method, params)
            return structs.replace(response, body=scrub(response.body, self.secrets))

        timeout = self.context.upstream.startup
        if kind is not None:
            reader = ListReader(methods.LISTINGS[kind], page, self.context.limits, self._pages)
            return await reader.survey(self.intro, timeout)
        try:
            async with asyncio.timeout(timeout):
                return await self.current_intro(auth)
        except TimeoutError:
            raise Unknown(f"it did not answer a survey within {timeout:g} s") from None
