"""Stores each caller's own tokens for an upstream, and the OAuth clients that were registered.

Both are encrypted. A sign-in is bound to its caller and to the upstream's URL.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, field, replace

from sqlalchemy import Delete, Update, delete, select, update

from pratique.core import strictjson
from pratique.core.caller import Caller
from pratique.core.digests import value_digest
from pratique.core.strictjson import Object
from pratique.store.proofs import Keys
from pratique.store.statements import replace_row
from pratique.store.store import Store
from pratique.store.tables import logins, registrations

LEASE = 20
"""How many seconds one process has to refresh a sign-in. No request to a provider takes so long."""


@dataclass(frozen=True)
class Login:
    """Holds a caller's tokens for one upstream, and what is needed to refresh or revoke them."""

    access_token: str = field(repr=False)
    refresh_token: str | None = field(repr=False)
    expires_at: int
    renew_at: int
    resource: str = ""
    typed: str = ""
    """The configured URL that led to the provider. Other origins must pass the egress guard."""
    token_url: str = ""
    revocation_url: str | None = None
    client: Object | None = field(default=None, repr=False)
    """The client that the proxy registered, or None if it uses the configured one."""
    kind: str = "oauth"
    """The credential's type. `access_token` is the key for `api_key`, and an ID token for `id_jag`.
    """
    scopes: list[str] = field(default_factory=list)
    """The scopes that were requested."""
    wanted: list[str] = field(default_factory=list)
    """Further scopes that the upstream has asked for, which the next sign-in requests."""


@dataclass(frozen=True)
class Logins:
    store: Store
    keys: Keys

    async def get(self, upstream: str, url: str, owner: str) -> Login | None:
        return self._opened(await self._sealed(upstream, owner), upstream, url, owner)

    async def put(self, upstream: str, url: str, caller: Caller, login: Login) -> None:
        row = {
            "upstream": upstream,
            "owner": caller.key,
            "subject": caller.subject,
            "sealed": self._seal(login, upstream, url, caller.key),
            "taken_until": 0,
        }
        await self.store.write(lambda tx: replace_row(tx, logins, row), sync=True)

    async def remove(
        self, upstream: str, url: str, *, owner: str | None = None, subject: str | None = None
    ) -> list[Login | None]:
        """Remove and return the sign-ins of an owner, of a subject, or by default of everybody.

        One that was made for an earlier URL of the upstream can't be decrypted, and is given as
        None.
        """
        chosen = {"owner": owner} if owner else {"subject": subject} if subject else {}
        query = delete(logins).filter_by(upstream=upstream, **chosen).returning(logins)
        removed = await self.store.write(lambda tx: tx.execute(query).all(), sync=True)
        return [self._opened(row.sealed, upstream, url, row.owner) for row in removed]

    async def renewed(
        self,
        upstream: str,
        url: str,
        owner: str,
        stale: Login,
        renew: Callable[[], Awaitable[Login | None]],
    ) -> Login | None:
        """Return the sign-in that replaces `stale`, or None if the person must sign in again.

        A refresh token may be good only once, so one process takes a lease and calls `renew`, and
        the others wait. A sign-in that was replaced or removed in the meantime is left as it is.
        """
        while True:
            sealed = await self._sealed(upstream, owner)
            if (current := self._opened(sealed, upstream, url, owner)) != stale:
                return current
            same, now = {"upstream": upstream, "owner": owner, "sealed": sealed}, time.time()
            free = update(logins).filter_by(**same).where(logins.c.taken_until <= now)
            if await self._changes(free.values(taken_until=now + LEASE)):
                break
            await asyncio.sleep(0.05)
        release = update(logins).filter_by(**same).values(taken_until=0)
        try:
            fresh = await renew()
        except Exception:
            await self._changes(release)
            raise
        if fresh is None:
            await self._changes(delete(logins).filter_by(**same))
            return None
        is_kept = await self._changes(
            release.values(sealed=self._seal(fresh, upstream, url, owner))
        )
        return fresh if is_kept else None

    async def amend(
        self, upstream: str, url: str, owner: str, login: Login, *, wanted: list[str]
    ) -> None:
        """Change the scopes that are wanted, unless the sign-in has changed in the meantime."""

        async def amended() -> Login:
            return replace(login, wanted=wanted)

        await self.renewed(upstream, url, owner, login, amended)

    async def registration(self, key: str) -> Object | None:
        query = select(registrations.c.sealed).filter_by(id=key)
        sealed = await self.store.read(lambda tx: tx.scalar(query))
        document = sealed and self.keys.decrypt("registration", sealed, key)
        return strictjson.loads(document) if document else None

    async def put_registration(self, key: str, client: Object, expires_at: float) -> None:
        """Store a registered client in place of any other. Each sign-in keeps its own copy."""
        sealed = self.keys.encrypt("registration", strictjson.dumps(client), key)
        row = {"id": key, "sealed": sealed, "expires_at": expires_at}
        await self.store.write(lambda tx: replace_row(tx, registrations, row), sync=True)

    async def _sealed(self, upstream: str, owner: str) -> bytes | None:
        query = select(logins.c.sealed).filter_by(upstream=upstream, owner=owner)
        return await self.store.read(lambda tx: tx.execute(query).scalar())

    async def _changes(self, statement: Update | Delete) -> bool:
        """Run a statement, and return whether it changed a row."""
        return await self.store.write(lambda tx: tx.execute(statement).rowcount > 0, sync=True)

    def _seal(self, login: Login, *binding: str) -> bytes:
        return self.keys.encrypt("login", strictjson.dumps(asdict(login)), value_digest(binding))

    def _opened(self, sealed: bytes | None, *binding: str) -> Login | None:
        document = sealed and self.keys.decrypt("login", sealed, value_digest(binding))
        return Login(**strictjson.loads(document)) if document else None
