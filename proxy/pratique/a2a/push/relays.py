"""Stores relays and their pushes, encrypted.

A relay stands for one host's webhook at one agent. The agent posts its pushes to the relay, where
they wait until the proxy has delivered them to the host.
"""

import secrets
import time
from dataclasses import dataclass, field

from pratique.a2a import stored_clients
from pratique.core import strictjson
from pratique.core.digests import value_digest
from pratique.core.exchange import ClientContext
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.keys.keyring import Keyring
from pratique.outbox.runner import LEASE
from pratique.store import relays
from pratique.store.relays import StoredPush, StoredRelay
from pratique.store.store import Store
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


@dataclass(frozen=True)
class Relay:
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
    keyring: Keyring

    async def open(self, upstream: str, client: ClientContext, webhook: Object) -> Relay:
        relay_id, secret = secrets.token_hex(16), secrets.token_urlsafe(32)
        content = {"viewer": stored_clients.kept(client), "webhook": webhook, "secret": secret}
        stored = StoredRelay(relay_id, upstream, None, self._encrypt(relay_id, content), 0)

        def add(tx: Transaction) -> None:
            if relays.count(tx, upstream, client.caller.key) >= MAX_RELAYS:
                message = f"This caller has {MAX_RELAYS} push configurations. Delete some."
                raise Refusal(RefusalType.RATE_LIMITED, message)
            relays.add(tx, stored, client.caller.key, time.time() + SHORT_LIFETIME)

        await self.store.write(add, sync=True)
        return Relay(relay_id, upstream, None, client, webhook, secret)

    async def bind(self, relay_id: str, task_id: str, webhook_id: str) -> None:
        expires_at = time.time() + LIFETIME
        await self.store.write(
            lambda tx: relays.bind(tx, relay_id, task_id, webhook_id, expires_at), sync=True
        )

    async def find(self, upstream: str, relay_id: str) -> Relay | None:
        if not relay_id.isalnum():
            return None
        stored = await self.store.read(lambda tx: relays.find(tx, upstream, relay_id))
        return self.decrypted(stored) if stored else None

    async def remove(self, relay_id: str) -> None:
        await self.store.write(lambda tx: relays.remove(tx, relay_id), sync=True)

    async def remove_named(self, upstream: str, owner: str, task_id: str, webhook_id: str) -> None:
        await self.store.write(
            lambda tx: relays.remove_named(tx, upstream, owner, task_id, webhook_id), sync=True
        )

    async def add(self, relay_id: str, push: Object, *, is_last: bool, room: int) -> None:
        """Store a push unless it is a duplicate. At most `room` bytes may wait for one relay.

        A push has no id, so duplicates are found by content. The same chunk may rightly be
        appended twice, so a chunk is only compared with the push just before it.
        """
        digest, sealed = value_digest([relay_id, push["event"]]), self._encrypt(relay_id, push)
        is_chunk = push["event"].get("artifactUpdate", {}).get("append", False)

        def add(tx: Transaction) -> None:
            now, last = time.time(), relays.last_number(tx, relay_id)
            earlier = relays.number_of(tx, relay_id, digest)
            if earlier is not None and (earlier == last or not is_chunk):
                return
            waiting = relays.waiting_bytes(tx, relay_id)
            if last >= MAX_PUSHES or (waiting and waiting + len(sealed) > room):
                message = "Too many pushes wait for this webhook."
                raise Refusal(RefusalType.RATE_LIMITED, message, retry_after=60)
            relays.add_push(tx, relay_id, StoredPush(last + 1, now, sealed), digest, now + LIFETIME)
            relays.set_expiry(tx, relay_id, now + (SHORT_LIFETIME if is_last else LIFETIME))

        await self.store.write(add, sync=True)

    async def waiting(self, relay_id: str) -> list[Push]:
        """Return the oldest pushes that have not been acknowledged, up to `BATCH` of them."""
        stored = await self.store.read(lambda tx: relays.waiting(tx, relay_id, BATCH))
        return [
            Push(number, created_at, **self._decrypt(relay_id, sealed))
            for number, created_at, sealed in stored
        ]

    async def acknowledge(self, relay_id: str, numbers: list[int]) -> None:
        """Mark exactly these pushes as delivered or dropped, and renew the relay's lease."""

        def acknowledge(tx: Transaction) -> None:
            relays.acknowledge(tx, relay_id, numbers)
            relays.lease(tx, relay_id, LEASE)

        await self.store.write(acknowledge)

    async def release(self, relay_id: str, seen: int, failures: int, due_at: float | None) -> None:
        await self.store.write(lambda tx: relays.release(tx, relay_id, seen, failures, due_at))

    def decrypted(self, stored: StoredRelay) -> Relay:
        content = self._decrypt(stored.id, stored.sealed)
        client = stored_clients.restored(content["viewer"])
        webhook, secret = content["webhook"], content["secret"]
        return Relay(stored.id, stored.upstream, stored.task_id, client, webhook, secret)

    def _encrypt(self, relay_id: str, value: Object) -> bytes:
        return self.keyring.encrypt("relay", strictjson.dumps(value), relay_id)

    def _decrypt(self, relay_id: str, sealed: bytes) -> Object:
        document = self.keyring.decrypt("relay", sealed, relay_id)
        if document is None:
            message = "A stored push can't be opened with this workspace's keys."
            raise Refusal(RefusalType.STORE_UNAVAILABLE, message)
        value: Object = strictjson.loads(document)
        return value
