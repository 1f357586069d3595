"""Delivers one channel's announcements to Slack, Teams or the operator's own webhook.

Each announcement is stored encrypted, so it survives a restart and any process can deliver it.
Deliveries to a webhook are signed as the Standard Webhooks specification describes.
"""

import asyncio
import base64
import hmac
import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from pratique.core import strictjson
from pratique.core.people import Name, PeopleNames
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.core.tasks import cancel
from pratique.evidence.people import People
from pratique.net.http import HttpClient, Unreachable
from pratique.outbox import chat
from pratique.outbox.announcements import Announcements, log_undelivered
from pratique.outbox.runner import LEASE, JobRunner, next_attempt, requested_pause
from pratique.store import announcements as table
from pratique.store.announcements import Announcement
from pratique.store.store import Store
from pratique.store.transactions import Transaction
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import NotificationSettings

_CHAT_FORMATS = {"slack": chat.for_slack, "teams": chat.for_teams}


class _Failure(NamedTuple):
    cause: str
    retry_after: float = 0


class WebhookSink:
    """Each channel has its own sink, so that one that is down or slow holds up no other."""

    def __init__(
        self,
        channel: str,
        settings: NotificationSettings,
        references: References,
        http: HttpClient,
        store: Store,
        announcements: Announcements,
        people: People,
    ) -> None:
        self.settings = settings
        self._channel = channel
        self._references = references
        self._http = http
        self._store = store
        self._announcements = announcements
        self._people = people
        self._runner = JobRunner(store, partial(table.due, channel), _claim, self._deliver)
        self._running = asyncio.create_task(self._runner.run())

    def wake(self) -> None:
        self._runner.wake()

    async def close(self) -> None:
        """Allow a second for deliveries that are due."""
        try:
            await self._runner.drain(1)
        finally:
            await cancel(self._running)

    async def _deliver(self, announcement: Announcement) -> None:
        try:
            failure = await self._post(announcement)
        except asyncio.CancelledError:
            with suppress(Refusal):
                await self._reschedule(announcement.id, announcement.attempts, time.time())
            raise
        attempts, due_at = announcement.attempts + 1, None
        if failure:
            if due_at := next_attempt(attempts):
                due_at = max(due_at, time.time() + failure.retry_after)
            else:
                log_undelivered(self._channel, failure.cause)
        await self._reschedule(announcement.id, attempts, due_at)

    async def _reschedule(self, message_id: str, attempts: int, due_at: float | None) -> None:
        await self._store.write(lambda tx: table.reschedule(tx, message_id, attempts, due_at))

    async def _post(self, announcement: Announcement) -> _Failure | None:
        """Send an announcement, and return why that failed, or None if it was accepted."""
        event = self._announcements.opened(announcement)
        if event is None:
            return _Failure("its announcement can't be decrypted with this workspace's keys")
        # Names are added only now, so that one which has been erased is not sent.
        names = await self._people.named_in([event["data"]])
        to_chat = _CHAT_FORMATS.get(self.settings.type)
        body = strictjson.dumps(
            to_chat(chat.message_for(event, names)) if to_chat else _with_names(event, names)
        )
        headers = {"content-type": "application/json"}
        try:
            if self.settings.secret is not None:
                secret = self._references.expand(self.settings.secret)
                headers |= _signature_headers(secret, announcement.id, body)
            url = self._references.expand(self.settings.url)
            answer = await self._http.fetch("POST", url, headers=headers, body=body)
        except (Unreachable, MissingSecret) as failure:
            return _Failure(str(failure) or "it can't be reached")
        except ValueError:
            return _Failure("its secret starts with whsec_ and is not Base64")
        if 200 <= answer.status < 300:
            return None
        return _Failure(f"it answered HTTP {answer.status}", requested_pause(answer))


def _with_names(event: Object, names: PeopleNames) -> Object:
    data = dict(event["data"])
    for role in ("caller", "by"):
        if person := data.get(role):
            data[role] = person | {field: names.of(person).get(field) for field in Name._fields}
    return {**event, "data": data}


def _claim(tx: Transaction, announcement: Announcement) -> None:
    table.reschedule(tx, announcement.id, announcement.attempts, time.time() + LEASE)


def _signature_headers(secret: str, message_id: str, body: bytes) -> dict[str, str]:
    is_base64 = secret.startswith("whsec_")
    key = base64.b64decode(secret.removeprefix("whsec_")) if is_base64 else secret.encode()
    now = str(int(time.time()))
    signature = hmac.digest(key, f"{message_id}.{now}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
