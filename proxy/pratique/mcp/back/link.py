"""One connection to an upstream, in one revision. The two eras are its subclasses."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from msgspec import structs

from pratique.core import jsonrpc
from pratique.core.descriptors import Key, Kind, Survey
from pratique.core.exchange import Clearance, Credential, Host, Outdated, Unknown, Viewer, Visit
from pratique.core.idempotency import upstream_key
from pratique.core.jsonrpc import Request, Response, member, with_meta
from pratique.core.masking import scrub
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import Background
from pratique.core.text import in_utc
from pratique.mcp import methods
from pratique.mcp.back.calls import Call, Recipient
from pratique.mcp.back.surveys import with_list
from pratique.mcp.back.switchboard import Scope, Switchboard
from pratique.mcp.back.views import Views
from pratique.mcp.back.wire import Headers, Rejected, Wire
from pratique.mcp.bridge import Bridge
from pratique.mcp.revisions import IDEMPOTENCY_KEY, PROGRESS_TOKEN
from pratique.net.http import TooLarge, Unreachable
from pratique.workspace.site import Site

WATCH_WAIT = 2.0
"""Seconds for which the first survey waits for the stream of changes, so that none is missed."""
ASIDE_TIMEOUT = 10.0
"""Seconds for a message that nobody waits on, such as a cancellation."""
LAST_DATE = datetime(9999, 12, 31, tzinfo=UTC).timestamp()
CLIENT = {"name": "pratique", "version": "1"}


class Declined(Exception):
    """The upstream is there, and does not take this revision."""


@dataclass(frozen=True)
class Tenancy:
    """Whom a link serves, and how it tells them of changes."""

    scope: Scope
    listeners: Callable[[], list[Recipient]]
    changed: Callable[[Kind], None]


class Link(ABC):
    intro: Survey

    def __init__(self, site: Site, wire: Wire, tenancy: Tenancy, visit: Visit, revision: str) -> None:
        self.site = site
        self.wire = wire
        self.revision = revision
        self.visit = visit
        """The latest, whose credential goes with messages that belong to no operation."""
        self.secrets: deque[str] = deque(maxlen=64)
        self.ended = asyncio.Event()
        self.cause = ""
        self.views = Views(self._survey)
        self.switchboard = Switchboard(self, tenancy.scope, tenancy.listeners)
        self.background = Background()
        self._tenancy = tenancy
        self._last_credential = Credential()

    @abstractmethod
    async def introduce(self) -> None:
        """Set `intro` and `revision`, or raise `Declined`."""

    @abstractmethod
    async def watch(self, opened: Callable[[], None]) -> None:
        """Hold open whatever brings news of changes."""

    @abstractmethod
    async def perform(self, clearance: Clearance, host: Host) -> Response: ...

    @abstractmethod
    async def follow(self, clearance: Clearance, host: Host) -> Response:
        """Perform what is `lasting`. The host is told `ACKNOWLEDGED` once it has begun."""

    @abstractmethod
    async def request(self, visit: Visit, method: str, params: Object) -> Response:
        """A request of the proxy's own, for no host."""

    @abstractmethod
    async def is_gone(self, rejected: Rejected) -> bool:
        """Whether this status means that the upstream has forgotten the session, or dropped the revision."""

    @abstractmethod
    def asked(self, request: Request, call: Call | None) -> None: ...

    @abstractmethod
    def withdrawn(self, request_id: Any) -> None: ...

    @abstractmethod
    def abandon(self, call: Call) -> None: ...

    @abstractmethod
    def headers(self, credential: Credential) -> Headers: ...

    def variant(self, viewer: Viewer) -> bytes:
        """Viewers with the same variant are offered the same."""
        return b""

    async def current_intro(self, visit: Visit) -> Survey:
        return self.intro

    async def start_watching(self) -> None:
        opened = asyncio.Event()
        self.background.start(self.watch(opened.set)).add_done_callback(lambda _: opened.set())
        with suppress(TimeoutError):
            await asyncio.wait_for(opened.wait(), WATCH_WAIT)

    async def survey(self, visit: Visit, kind: Kind | None, max_age: float) -> Survey:
        self.visit = visit
        return await self.views.survey(visit, kind, self.variant(visit.viewer), max_age)

    def holds(self, clearance: Clearance) -> bool:
        variant = self.variant(clearance.operation.viewer)
        return self.views.holds(clearance.offer.survey, variant, despite_news=clearance.rechecked)

    def changed(self, kind: Kind) -> None:
        self.views.invalidate(kind)
        self._tenancy.changed(kind)

    def end(self, cause: str) -> None:
        if not self.ended.is_set():
            self.cause = cause
            self.ended.set()
            self.switchboard.fail(cause)

    async def close(self) -> None:
        self.end("its connection was closed")
        try:
            await self.background.close()
        finally:
            await self.wire.close(self.headers(self._last_credential))

    def capability(self, name: str) -> Object | None:
        wanted = Key(Kind.CAPABILITY, name)
        return next((member(each.body) for each in self.intro.descriptors if each.key == wanted), None)

    def bridge(self, viewer: Viewer) -> Bridge:
        return Bridge(viewer.revision, self.revision, self.site.upstream.accept_lossy)

    def declared(self, viewer: Viewer) -> Object:
        return self.bridge(viewer).capabilities(viewer.capabilities)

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
        """One request and its response. With `probing`, an HTTP status is left to the caller to judge."""
        if self.ended.is_set():
            raise Outdated
        call = self.switchboard.open(host, clearance.operation if clearance else None)
        call.lasting = method == methods.LISTEN
        if clearance and not call.lasting:
            params, headers = (
                with_meta(params, {**_stamps(clearance, call), **clearance.trace}),
                {**headers, **clearance.trace},
            )
            if key := upstream_key(clearance):
                params, headers = with_meta(params, {IDEMPOTENCY_KEY: key}), {**headers, "idempotency-key": key}
        try:
            await self.wire.send(jsonrpc.request(call.id, method, params), headers, call)
            return await call.response()
        except (asyncio.CancelledError, Refusal):
            self.abandon(call)
            raise
        except TooLarge as error:
            raise Unknown(str(error), RefusalType.TOO_LARGE) from None
        except Unreachable as error:
            raise Unknown(error.cause) if error.sent else self.site.unavailable(error.cause) from None
        except Rejected as rejected:
            if probing and rejected.status not in (401, 403, 429) and rejected.status < 500:
                raise
            return await self._rejected(rejected, clearance.visit if clearance else self.visit)
        finally:
            self.switchboard.close(call)

    def remember(self, credential: Credential) -> Credential:
        if credential is not self._last_credential:
            self._last_credential = credential
            self.secrets.extend(secret for secret in credential.secrets if secret not in self.secrets)
        return credential

    async def credential(self, visit: Visit) -> Credential:
        return self.remember(await visit.credential())

    async def tell(self, message: Object) -> None:
        """Send what expects no answer. If it is lost, the upstream's own timeouts apply."""
        with suppress(Unreachable, Rejected, TooLarge, Refusal, TimeoutError):
            async with asyncio.timeout(ASIDE_TIMEOUT):
                await self.wire.send(message, self.headers(await self.credential(self.visit)))

    def cancel(self, call: Call) -> None:
        if not self.ended.is_set():
            self.background.start(self.tell(jsonrpc.notification(methods.CANCELLED, {"requestId": call.id})))

    async def _rejected(self, rejected: Rejected, visit: Visit) -> Response:
        if await self.is_gone(rejected):
            self.end("it has forgotten the connection")
            raise Outdated
        if rejected.error is not None and rejected.status not in (401, 403, 429):
            return Response(None, rejected.error, is_error=True)
        raise self.site.rejection(rejected.status, rejected.retry_after, visit.credential_failed)

    async def _survey(self, visit: Visit, kind: Kind | None) -> Survey:
        async def page(params: Object) -> Response:
            assert kind is not None
            response = await self.request(visit, methods.LISTINGS[kind].method.name, params)
            return structs.replace(response, body=scrub(response.body, self.secrets))

        try:
            async with asyncio.timeout(self.site.upstream.startup):
                if kind is None:
                    return await self.current_intro(visit)
                return await with_list(self.intro, methods.LISTINGS[kind], page, self.site.limits)
        except TimeoutError:
            raise Unknown(f"it did not answer a survey within {self.site.upstream.startup:g} s") from None


def _stamps(clearance: Clearance, call: Call) -> Object:
    stamps: Object = {PROGRESS_TOKEN: call.id} if clearance.operation.progress else {}
    if clearance.deadline < LAST_DATE:
        stamps["pratique/deadline"] = in_utc(int(clearance.deadline))
    return stamps
