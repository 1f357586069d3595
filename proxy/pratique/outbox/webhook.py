"""Delivers announcements to the operator's webhook.

Each announcement is stored encrypted, so it survives a restart and any process can deliver it.
Deliveries are signed as the Standard Webhooks specification describes.
"""

import asyncio
import base64
import hmac
import logging
import secrets
import time
from contextlib import suppress

from pratique.core import strictjson
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet, cancel
from pratique.keys.keyring import Keyring
from pratique.net.http import HttpClient, Unreachable
from pratique.outbox.runner import LEASE, JobRunner, next_attempt
from pratique.store import announcements
from pratique.store.announcements import Announcement
from pratique.store.statements import timestamp
from pratique.store.store import Store
from pratique.store.transactions import Transaction
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import WebhookSettings

MAX_WAITING = 1000
LIFETIME = 86400
"""Seconds after which an announcement is dropped, even if no process was running to try it."""

log = logging.getLogger(__name__)


class WebhookSink:
    """Stores and delivers announcements. They hold no arguments and no text from an upstream."""

    def __init__(
        self,
        settings: WebhookSettings | None,
        references: References,
        http: HttpClient,
        store: Store,
        keyring: Keyring,
    ) -> None:
        self._settings = settings
        self._references = references
        self._http = http
        self._store = store
        self._keyring = keyring
        self._storing = TaskSet()
        self._runner = JobRunner(
            store, announcements.due, _claim, self._deliver, lambda: settings is not None
        )
        self._running = asyncio.create_task(self._runner.run())

    async def close(self) -> None:
        """Store what has been announced, and allow a second for deliveries that are due."""
        try:
            await self._storing.wait()
            await self._runner.drain(1)
        finally:
            await cancel(self._running)

    def announce(self, kind: str, data: Object) -> None:
        if self._settings:
            body = strictjson.dumps({"type": kind, "timestamp": timestamp(), "data": data})
            self._storing.start(self._add(body))

    async def _add(self, body: bytes) -> None:
        message_id, now = f"msg_{secrets.token_hex(12)}", time.time()
        sealed = self._keyring.encrypt("announcement", body, message_id)
        new = Announcement(message_id, sealed, 0, now, now + LIFETIME)
        try:
            if not await self._store.write(lambda tx: announcements.add(tx, new, MAX_WAITING)):
                log.warning("the webhook was not delivered: %d others already wait", MAX_WAITING)
        except Refusal as refusal:
            log.warning("the webhook was not delivered: %s", refusal)
        self._runner.wake()

    async def _deliver(self, announcement: Announcement) -> None:
        try:
            cause = await self._post(announcement)
        except asyncio.CancelledError:
            with suppress(Refusal):
                await self._reschedule(announcement.id, announcement.attempts, time.time())
            raise
        attempts = announcement.attempts + 1
        due_at = next_attempt(attempts) if cause else None
        if cause and due_at is None:
            log.warning("the webhook was not delivered: %s", cause)
        await self._reschedule(announcement.id, attempts, due_at)

    async def _reschedule(self, message_id: str, attempts: int, due_at: float | None) -> None:
        await self._store.write(
            lambda tx: announcements.reschedule(tx, message_id, attempts, due_at)
        )

    async def _post(self, announcement: Announcement) -> str | None:
        """Send an announcement, and return why that failed, or None if it was accepted."""
        assert self._settings, "the runner takes no jobs unless a webhook is configured"
        body = self._keyring.decrypt("announcement", announcement.sealed, announcement.id)
        if body is None:
            return "its announcement can't be decrypted with this workspace's keys"
        try:
            secret = self._references.expand(self._settings.secret)
            url = self._references.expand(self._settings.url)
            headers = _signed_headers(secret, announcement.id, body)
            answer = await self._http.fetch("POST", url, headers=headers, body=body)
        except (Unreachable, MissingSecret) as failure:
            return str(failure) or "it can't be reached"
        except ValueError:
            return "its secret starts with whsec_ and is not Base64"
        return None if 200 <= answer.status < 300 else f"it answered HTTP {answer.status}"


def _claim(tx: Transaction, announcement: Announcement) -> None:
    announcements.reschedule(tx, announcement.id, announcement.attempts, time.time() + LEASE)


def _signed_headers(secret: str, message_id: str, body: bytes) -> dict[str, str]:
    is_base64 = secret.startswith("whsec_")
    key = base64.b64decode(secret.removeprefix("whsec_")) if is_base64 else secret.encode()
    now = str(int(time.time()))
    signature = hmac.digest(key, f"{message_id}.{now}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
