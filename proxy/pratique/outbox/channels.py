"""Chooses the channels that hear of an event, and what each of them is told."""

import asyncio
from collections.abc import Collection

from pratique.core.approvals import CONFIRM, ESCALATE, ApprovalState
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet
from pratique.evidence.people import People
from pratique.keys.keyring import Keyring
from pratique.net.http import HttpClient
from pratique.outbox.announcements import WEBHOOK, Announcements, log_undelivered
from pratique.outbox.webhook import WebhookSink
from pratique.store.approvals import ApprovalTables
from pratique.store.statements import timestamp_of
from pratique.store.store import Store
from pratique.store.transactions import Transaction, TxHook
from pratique.workspace.references import References
from pratique.workspace.settings import NotificationSettings, Settings

MOST_REASONS = 10
LONGEST_REASON = 500

_SHOWN = ("operation_id", "caller", "upstream", "method", "target", "approvers")


class Channels:
    """Stores events for the channels in the settings, and runs their sinks. No call waits."""

    def __init__(
        self,
        settings: Settings,
        references: References,
        http: HttpClient,
        store: Store,
        keyring: Keyring,
        people: People,
    ) -> None:
        channels = dict(settings.notifications)
        if settings.webhook:
            channels[WEBHOOK] = NotificationSettings(type="webhook", **dict(settings.webhook))
        self._store = store
        self._approvals = ApprovalTables(keyring)
        self._announcements = Announcements(keyring)
        self._storing = TaskSet()
        self._sinks = {
            name: WebhookSink(name, its, references, http, store, self._announcements, people)
            for name, its in channels.items()
        }

    async def close(self) -> None:
        try:
            await self._storing.wait()
        finally:
            await asyncio.gather(*(sink.close() for sink in self._sinks.values()))

    def approval_pending(self, approval_id: str, request: Object, url: str | None) -> None:
        """Announce a request. No channel gets its arguments."""
        names = [name for name, sink in self._sinks.items() if _is_for(sink.settings, request)]
        reasons = [*request[ESCALATE], *request[CONFIRM]][:MOST_REASONS]

        def add(tx: Transaction) -> None:
            approval = self._approvals.get(tx, approval_id)
            if approval is None or approval.state is not ApprovalState.PENDING:
                return
            data = {key: request[key] for key in _SHOWN}
            data |= {"approval_id": approval_id, "url": url}
            data |= {"expires_at": timestamp_of(approval.expires_at)}
            # A reason may quote an argument, and `webhook` is promised to get none.
            explained = {**data, "reasons": [each[:LONGEST_REASON] for each in reasons]}
            told = {name: data if name == WEBHOOK else explained for name in names}
            self._announcements.add_pending(tx, approval, told)

        self._start(add, names)

    def tell_webhook(self, kind: str, data: Object) -> None:
        def add(tx: Transaction) -> None:
            self._announcements.add(tx, WEBHOOK, kind, data)

        self._start(add, self._sinks.keys() & {WEBHOOK})

    def _start(self, add: TxHook, names: Collection[str]) -> None:
        if names:
            self._storing.start(self._write(add, names))

    async def _write(self, add: TxHook, names: Collection[str]) -> None:
        try:
            await self._store.write(add)
        except Refusal as refusal:
            for name in names:
                log_undelivered(name, refusal)
        for name in names:
            self._sinks[name].wake()


def _is_for(channel: NotificationSettings, request: Object) -> bool:
    if channel.tenants is not None and request["caller"]["tenant"] not in channel.tenants:
        return False
    asked = request["approvers"] if request[ESCALATE] else ()
    return channel.approvers is None or not set(channel.approvers).isdisjoint(asked)
