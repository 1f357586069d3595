"""Stores relays and their pushes, encrypted.

A relay stands for one host's webhook at one agent. The agent posts its pushes to the relay, where
they wait until the proxy has delivered them to the host.
"""

import secrets
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, func, insert, select, update

from pratique.core import strictjson
from pratique.core.digests import value_digest
from pratique.core.exchange import ClientContext
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.store.clients import kept_client, restored_client
from pratique.store.proofs import Keys
from pratique.store.store import Store
from pratique.store.tables import pushes, relays
from pratique.store.transactions import Transaction

LIFETIME = 30 * 86400
"""Seconds for which a relay is kept after its last push."""
SHORT_LIFETIME = 86400
"""Seconds for which a relay is kept if its task has ended, or the agent never named one."""
MAX_RELAYS = 10_000
"""How many relays one caller may have at one agent."""
MAX_PUSHES = 10_000
"""How many pushes one relay takes in its lifetime."""
BATCH = 200


class StoredRelay(NamedTuple):
    id: str
    upstream: str
    task_id: str | None
    sealed: bytes
    attempts: int


_RELAYS = select(*relays.c[StoredRelay._fields])


@dataclass(frozen=True)
class PushRelay:
    id: str
    upstream: str
    task_id: str | None
    client: ClientContext
    webhook: Object = field(repr=False)
    """The push configuration as the host gave it."""
    secret: str = field(repr=False)
    """The token with which the agent authenticates its pushes."""


@dataclass(frozen=True)
class Push:
    number: int
    """Identifies the push within its relay, and gives the order of delivery."""
    created_at: float
    event: Object
    is_legacy: bool
    media_type: str


@dataclass(frozen=True)
class Relays:
    store: Store
    keys: Keys

    async def open(self, upstream: str, client: ClientContext, webhook: Object) -> PushRelay:
        relay_id, secret = secrets.token_hex(16), secrets.token_urlsafe(32)
        content = {"viewer": kept_client(client), "webhook": webhook, "secret": secret}
        stored = StoredRelay(relay_id, upstream, None, self._encrypt(relay_id, content), 0)
        owner = client.caller.key

        def add(tx: Transaction) -> None:
            count = select(func.count(relays.c.id)).filter_by(upstream=upstream, owner=owner)
            if tx.execute(count).scalar_one() >= MAX_RELAYS:
                message = f"This caller has {MAX_RELAYS} push configurations. Delete some."
                raise Refusal(RefusalType.RATE_LIMITED, message)
            row = {**stored._asdict(), "owner": owner, "taken_until": 0}
            tx.execute(insert(relays), {**row, "expires_at": time.time() + SHORT_LIFETIME})

        await self.store.write(add, sync=True)
        return PushRelay(relay_id, upstream, None, client, webhook, secret)

    async def bind(self, relay_id: str, task_id: str, webhook_id: str) -> None:
        """Attach a relay to its task. Any pushes that came before the task was known are due."""

        def bind(tx: Transaction) -> None:
            now = time.time()
            _set(
                tx,
                relay_id,
                task_id=task_id,
                webhook_id=webhook_id,
                expires_at=now + LIFETIME,
                due_at=now if _last_number(tx, relay_id) else None,
            )

        await self.store.write(bind, sync=True)

    async def find(self, upstream: str, relay_id: str) -> PushRelay | None:
        if not relay_id.isalnum():
            return None
        query = _RELAYS.filter_by(id=relay_id, upstream=upstream)
        row = await self.store.read(lambda tx: tx.execute(query).first())
        return self.decrypted(StoredRelay(*row)) if row else None

    async def remove(self, **columns: str) -> None:
        """Remove the relays that have these values, and their pushes."""

        def remove(tx: Transaction) -> None:
            chosen = select(relays.c.id).filter_by(**columns)
            tx.execute(delete(pushes).where(pushes.c.relay.in_(chosen)))
            tx.execute(delete(relays).filter_by(**columns))

        await self.store.write(remove, sync=True)

    async def add(self, relay_id: str, push: Object, *, is_last: bool, room: int) -> None:
        """Store a push unless it is a duplicate. At most `room` bytes may wait for one relay.

        A push has no id, so duplicates are found by content. The same chunk may rightly be
        appended twice, so a chunk is only compared with the push just before it.
        """
        digest, sealed = value_digest([relay_id, push["event"]]), self._encrypt(relay_id, push)
        is_chunk = push["event"].get("artifactUpdate", {}).get("append", False)

        def add(tx: Transaction) -> None:
            now, last = time.time(), _last_number(tx, relay_id)
            earlier = _last_number(tx, relay_id, digest=digest)
            if earlier and (earlier == last or not is_chunk):
                return
            size = func.sum(func.length(pushes.c.sealed))
            waiting = tx.scalar(select(size).where(pushes.c.relay == relay_id))
            if last >= MAX_PUSHES or (waiting and waiting + len(sealed) > room):
                message = "Too many pushes wait for this webhook."
                raise Refusal(RefusalType.RATE_LIMITED, message, retry_after=60)
            row = {"relay": relay_id, "number": last + 1, "digest": digest, "sealed": sealed}
            tx.execute(insert(pushes), {**row, "created_at": now, "expires_at": now + LIFETIME})
            # The push is due now, unless its relay has no task yet or is waiting to retry.
            bound = update(relays).where(relays.c.id == relay_id, relays.c.task_id.is_not(None))
            tx.execute(bound.filter_by(attempts=0), {"due_at": now})
            tx.execute(bound, {"expires_at": now + (SHORT_LIFETIME if is_last else LIFETIME)})

        await self.store.write(add, sync=True)

    async def waiting(self, relay_id: str) -> list[Push]:
        """Return the oldest pushes that have not been acknowledged, up to `BATCH` of them."""
        query = select(pushes).where(_is_waiting(relay_id)).order_by(pushes.c.number).limit(BATCH)
        return [
            Push(row.number, row.created_at, **self._decrypt(relay_id, row.sealed))
            for row in await self.store.read(lambda tx: tx.execute(query).all())
        ]

    async def acknowledge(self, relay_id: str, numbers: list[int], seconds: float) -> None:
        """Erase exactly these pushes, and renew the relay's lease for `seconds`.

        Their digests stay, so that a duplicate is still recognised.
        """

        def acknowledge(tx: Transaction) -> None:
            done = update(pushes).where(pushes.c.relay == relay_id, pushes.c.number.in_(numbers))
            tx.execute(done, {"sealed": None})
            lease(tx, relay_id, seconds)

        await self.store.write(acknowledge)

    async def release(self, relay_id: str, seen: int, failures: int, due_at: float | None) -> None:
        """End a lease. Unless deliveries are failing, a push after number `seen` is due at once."""

        def release(tx: Transaction) -> None:
            newer = select(pushes.c.number).where(_is_waiting(relay_id), pushes.c.number > seen)
            is_due = not failures and tx.execute(newer.limit(1)).first()
            _set(
                tx,
                relay_id,
                attempts=failures,
                due_at=time.time() if is_due else due_at,
                taken_until=0,
            )

        await self.store.write(release)

    def decrypted(self, stored: StoredRelay) -> PushRelay:
        content = self._decrypt(stored.id, stored.sealed)
        client = restored_client(content["viewer"])
        webhook, secret = content["webhook"], content["secret"]
        return PushRelay(stored.id, stored.upstream, stored.task_id, client, webhook, secret)

    def _encrypt(self, relay_id: str, value: Object) -> bytes:
        return self.keys.encrypt("relay", strictjson.dumps(value), relay_id)

    def _decrypt(self, relay_id: str, sealed: bytes) -> Object:
        document = self.keys.decrypt("relay", sealed, relay_id)
        if document is None:
            message = "A stored push can't be opened with this workspace's keys."
            raise Refusal(RefusalType.STORE_UNAVAILABLE, message)
        value: Object = strictjson.loads(document)
        return value


def due(tx: Transaction, limit: int) -> list[StoredRelay]:
    now = time.time()
    query = _RELAYS.where(relays.c.due_at <= now, relays.c.taken_until <= now)
    return [StoredRelay(*row) for row in tx.execute(query.order_by(relays.c.due_at).limit(limit))]


def lease(tx: Transaction, relay_id: str, seconds: float) -> None:
    """Keep `due` from returning this relay to another process for a while."""
    _set(tx, relay_id, taken_until=time.time() + seconds)


def _last_number(tx: Transaction, relay_id: str, **columns: str) -> int:
    """Return the number of the relay's latest push that has these values, or 0 if none has."""
    return tx.scalar(select(func.max(pushes.c.number)).filter_by(relay=relay_id, **columns)) or 0


def _is_waiting(relay_id: str) -> ColumnElement[bool]:
    return (pushes.c.relay == relay_id) & pushes.c.sealed.is_not(None)


def _set(tx: Transaction, relay_id: str, **values: object) -> None:
    tx.execute(update(relays).where(relays.c.id == relay_id), values)
