"""Each caller's own tokens for an upstream. They are encrypted, and bound to the caller and the upstream's URL."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, field

from sqlalchemy import ColumnElement, Connection, delete, insert, select, true, update

from pratique.core import strictjson
from pratique.core.caller import Caller
from pratique.core.digests import value_digest
from pratique.core.strictjson import Object
from pratique.keys.keyring import Keyring
from pratique.store.store import Store
from pratique.store.tables import logins as table

LEASE = 20
"""Longer than a request to a provider may take."""


@dataclass(frozen=True)
class Login:
    access_token: str = field(repr=False)
    refresh_token: str | None = field(repr=False)
    expires_at: int
    renew_at: int
    resource: str
    typed: str
    token_url: str
    revocation_url: str | None
    client: Object | None = field(repr=False)
    """The one that the proxy registered. None for the configured one."""


class Logins:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring

    async def get(self, upstream: str, url: str, owner: str) -> Login | None:
        return self._opened(await self._sealed(upstream, owner), upstream, url, owner)

    async def put(self, upstream: str, url: str, caller: Caller, login: Login) -> None:
        row = {"upstream": upstream, "owner": caller.key, "subject": caller.subject, "taken_until": 0}

        def put(connection: Connection) -> None:
            connection.execute(delete(table).where(_is(upstream, caller.key)))
            connection.execute(insert(table), {**row, "sealed": self._seal(login, upstream, url, caller.key)})

        await self._store.write(put, sync=True)

    async def remove(
        self, upstream: str, url: str, *, owner: str | None = None, subject: str | None = None
    ) -> list[Login | None]:
        """By default everybody's. One that was made for an earlier URL is given as None."""
        chosen = table.c.owner == owner if owner else table.c.subject == subject if subject else true()
        removing = delete(table).where(table.c.upstream == upstream, chosen).returning(table.c.owner, table.c.sealed)
        rows = await self._store.write(lambda connection: connection.execute(removing).all(), sync=True)
        return [self._opened(row.sealed, upstream, url, row.owner) for row in rows]

    async def renewed(
        self, upstream: str, url: str, owner: str, stale: Login, renew: Callable[[], Awaitable[Login | None]]
    ) -> Login | None:
        """A refresh token may be good only once, so of all processes one renews and the others wait for it."""
        while True:
            sealed = await self._sealed(upstream, owner)
            if (current := self._opened(sealed, upstream, url, owner)) != stale:
                return current
            own = _is(upstream, owner) & (table.c.sealed == sealed)
            if await self._change(own & (table.c.taken_until <= time.time()), taken_until=time.time() + LEASE):
                break
            await asyncio.sleep(0.05)
        try:
            fresh = await renew()
        except Exception:
            await self._change(own, taken_until=0)
            raise
        if fresh is None:
            await self._store.write(lambda connection: connection.execute(delete(table).where(own)).close())
            return None
        return fresh if await self._change(own, sealed=self._seal(fresh, upstream, url, owner), taken_until=0) else None

    async def _change(self, condition: ColumnElement[bool], **values: object) -> bool:
        changing = update(table).where(condition).values(**values)
        return await self._store.write(lambda connection: connection.execute(changing).rowcount > 0, sync=True)

    async def _sealed(self, upstream: str, owner: str) -> bytes | None:
        query = select(table.c.sealed).where(_is(upstream, owner))
        sealed: bytes | None = await self._store.read(lambda connection: connection.scalar(query))
        return sealed

    def _seal(self, login: Login, *binding: str) -> bytes:
        return self._keyring.encrypt("login", strictjson.dumps(asdict(login)), value_digest(binding))

    def _opened(self, sealed: bytes | None, *binding: str) -> Login | None:
        document = sealed and self._keyring.decrypt("login", sealed, value_digest(binding))
        return Login(**strictjson.loads(document)) if document else None


def _is(upstream: str, owner: str) -> ColumnElement[bool]:
    return (table.c.upstream == upstream) & (table.c.owner == owner)
