"""Relays. Each stands for one host's webhook at one agent, with the pushes that wait for it. All are encrypted."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, delete, func, insert, select, update

from pratique.a2a import viewers
from pratique.core import strictjson
from pratique.core.digests import value_digest
from pratique.core.exchange import Viewer
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.keys.keyring import Keyring
from pratique.store.store import Store
from pratique.store.tables import pushes, relays

LIFETIME = 30 * 86400
"""From a relay's last push."""
SHORT_LIFETIME = 86400
"""Of a relay whose task has ended, or was never named by the agent."""
MAX_RELAYS = 10_000
"""Of one caller at one agent."""
MAX_PUSHES = 10_000
"""Of one relay, over its life."""
BATCH = 200


@dataclass(frozen=True)
class Relay:
    id: str
    upstream: str
    task_id: str | None
    viewer: Viewer
    webhook: Object = field(repr=False)
    """As the host gave it."""
    secret: str = field(repr=False)
    """What the agent proves itself with."""
    failures: int = 0


@dataclass(frozen=True)
class Push:
    number: int
    created_at: float
    event: Object
    is_legacy: bool
    media_type: str


class Relays:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring

    async def open(self, upstream: str, viewer: Viewer, webhook: Object) -> Relay:
        relay = Relay(secrets.token_hex(16), upstream, None, viewer, webhook, secrets.token_urlsafe(32))
        sealed = self._seal(relay.id, {"viewer": viewers.kept(viewer), "webhook": webhook, "secret": relay.secret})
        row = {"id": relay.id, "upstream": upstream, "owner": viewer.caller.key, "sealed": sealed, "attempts": 0}
        theirs = select(func.count()).where(relays.c.upstream == upstream, relays.c.owner == viewer.caller.key)

        def add(connection: Connection) -> None:
            if connection.execute(theirs).scalar_one() >= MAX_RELAYS:
                raise Refusal(
                    RefusalType.RATE_LIMITED, f"This caller has {MAX_RELAYS} push configurations. Delete some."
                )
            connection.execute(insert(relays), {**row, "taken_until": 0, "expires_at": time.time() + SHORT_LIFETIME})

        await self._store.write(add, sync=True)
        return relay

    async def bind(self, relay_id: str, task_id: str, webhook_id: str) -> None:
        """Pushes may have come before the answer that names their task. They are due now."""
        values = {"task_id": task_id, "webhook_id": webhook_id, "expires_at": time.time() + LIFETIME}

        def bind(connection: Connection) -> None:
            due_at = time.time() if _last_number(connection, relay_id) else None
            connection.execute(update(relays).where(relays.c.id == relay_id), {**values, "due_at": due_at})

        await self._store.write(bind, sync=True)

    async def find(self, upstream: str, relay_id: str) -> Relay | None:
        query = select(relays).where(relays.c.id == relay_id, relays.c.upstream == upstream)
        row = (
            await self._store.read(lambda connection: connection.execute(query).first()) if relay_id.isalnum() else None
        )
        return self._relay(row) if row else None

    async def remove(self, relay_id: str) -> None:
        await self._remove(relays.c.id == relay_id)

    async def remove_named(self, upstream: str, owner: str, task_id: str, webhook_id: str) -> None:
        theirs = (relays.c.upstream == upstream) & (relays.c.owner == owner)
        await self._remove(theirs & (relays.c.task_id == task_id) & (relays.c.webhook_id == webhook_id))

    async def add(self, relay_id: str, push: Object, *, is_last: bool, room: int) -> None:
        """A push has no id, so it is known by its content. An appended chunk may recur, so it repeats only the last."""
        digest, sealed = value_digest([relay_id, push["event"]]), self._seal(relay_id, push)
        is_chunk = push["event"].get("artifactUpdate", {}).get("append", False)
        own = pushes.c.relay == relay_id

        def add(connection: Connection) -> None:
            now, last = time.time(), _last_number(connection, relay_id)
            earlier = select(pushes.c.number).where(own, pushes.c.digest == digest)
            if connection.execute(earlier.where(pushes.c.number == last) if is_chunk else earlier).first():
                return
            waiting = connection.scalar(select(func.sum(func.length(pushes.c.sealed))).where(own)) or 0
            if last >= MAX_PUSHES or (waiting and waiting + len(sealed) > room):
                raise Refusal(RefusalType.RATE_LIMITED, "Too many pushes wait for this webhook.", retry_after=60)
            row = {"relay": relay_id, "number": last + 1, "digest": digest, "sealed": sealed, "created_at": now}
            connection.execute(insert(pushes), {**row, "expires_at": now + LIFETIME})
            bound = update(relays).where(relays.c.id == relay_id, relays.c.task_id.is_not(None))
            connection.execute(bound, {"expires_at": now + (SHORT_LIFETIME if is_last else LIFETIME)})
            connection.execute(bound.where(relays.c.attempts == 0), {"due_at": now})

        await self._store.write(add, sync=True)

    async def take_due(self, most: int, lease: float) -> list[Relay]:
        """No other process is given them until `lease` seconds have passed, or they are put back."""
        now = time.time()
        due = select(relays).where(relays.c.due_at <= now, relays.c.taken_until <= now).order_by(relays.c.due_at)

        def take(connection: Connection) -> list[Row[Any]]:
            rows = list(connection.execute(due.limit(most)))
            taken = update(relays).where(relays.c.id.in_([row.id for row in rows]))
            connection.execute(taken, {"taken_until": now + lease})
            return rows

        if not await self._store.read(lambda connection: connection.execute(due.limit(1)).first()):
            return []
        return [self._relay(row) for row in await self._store.write(take)]

    async def waiting(self, relay_id: str) -> list[Push]:
        query = select(pushes).where(pushes.c.relay == relay_id, pushes.c.sealed.is_not(None))
        query = query.order_by(pushes.c.number).limit(BATCH)
        rows = await self._store.read(lambda connection: connection.execute(query).all())
        return [Push(row.number, row.created_at, **self._unseal(relay_id, row.sealed)) for row in rows]

    async def done_with(self, relay_id: str, number: int, lease: float) -> None:
        """That push and all before it. Only their digests stay."""

        def forget(connection: Connection) -> None:
            done = (pushes.c.relay == relay_id) & (pushes.c.number <= number) & pushes.c.sealed.is_not(None)
            connection.execute(update(pushes).where(done), {"sealed": None})
            connection.execute(update(relays).where(relays.c.id == relay_id), {"taken_until": time.time() + lease})

        await self._store.write(forget)

    async def put_back(self, relay_id: str, seen: int, failures: int, due_at: float | None) -> None:
        """Unless deliveries are failing, a push that came after number `seen` is due at once."""

        def put_back(connection: Connection) -> None:
            has_news = not failures and _last_number(connection, relay_id) > seen
            values = {"attempts": failures, "due_at": time.time() if has_news else due_at, "taken_until": 0}
            connection.execute(update(relays).where(relays.c.id == relay_id), values)

        await self._store.write(put_back)

    async def _remove(self, condition: ColumnElement[bool]) -> None:
        def remove(connection: Connection) -> None:
            connection.execute(delete(pushes).where(pushes.c.relay.in_(select(relays.c.id).where(condition))))
            connection.execute(delete(relays).where(condition))

        await self._store.write(remove, sync=True)

    def _relay(self, row: Row[Any]) -> Relay:
        kept = self._unseal(row.id, row.sealed)
        viewer = viewers.restored(kept["viewer"])
        return Relay(row.id, row.upstream, row.task_id, viewer, kept["webhook"], kept["secret"], row.attempts)

    def _seal(self, relay_id: str, value: Object) -> bytes:
        return self._keyring.encrypt("relay", strictjson.dumps(value), relay_id)

    def _unseal(self, relay_id: str, sealed: bytes) -> Object:
        document = self._keyring.decrypt("relay", sealed, relay_id)
        if document is None:
            raise Refusal(RefusalType.STORE_UNAVAILABLE, "A stored push can't be opened with this workspace's keys.")
        value: Object = strictjson.loads(document)
        return value


def _last_number(connection: Connection, relay_id: str) -> int:
    return connection.scalar(select(func.max(pushes.c.number)).where(pushes.c.relay == relay_id)) or 0
