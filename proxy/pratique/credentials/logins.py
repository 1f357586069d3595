"""Stores each caller's own tokens for an upstream, encrypted and bound to the caller and URL."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, field
from functools import partial

from pratique.core import strictjson
from pratique.core.caller import Caller
from pratique.core.digests import value_digest
from pratique.core.strictjson import Object
from pratique.keys.keyring import Keyring
from pratique.store import logins as table
from pratique.store.store import Store

LEASE = 20
"""How many seconds one process has to refresh a sign-in. No request to a provider takes so long."""


@dataclass(frozen=True)
class Login:
    """Holds a caller's tokens for one upstream, and what is needed to refresh or revoke them."""

    access_token: str = field(repr=False)
    refresh_token: str | None = field(repr=False)
    expires_at: int
    renew_at: int
    resource: str
    typed: str
    """The configured URL that led to the provider. Other origins must pass the egress guard."""
    token_url: str
    revocation_url: str | None
    client: Object | None = field(repr=False)
    """The client that the proxy registered, or None if it uses the configured one."""


@dataclass(frozen=True)
class Logins:
    store: Store
    keyring: Keyring

    async def get(self, upstream: str, url: str, owner: str) -> Login | None:
        sealed = await self.store.read(lambda tx: table.get(tx, upstream, owner))
        return self._opened(sealed, upstream, url, owner)

    async def put(self, upstream: str, url: str, caller: Caller, login: Login) -> None:
        sealed = self._seal(login, upstream, url, caller.key)
        await self.store.write(
            lambda tx: table.put(tx, upstream, caller.key, caller.subject, sealed), sync=True
        )

    async def remove(
        self, upstream: str, url: str, *, owner: str | None = None, subject: str | None = None
    ) -> list[Login | None]:
        """Remove and return the sign-ins of an owner, of a subject, or by default of everybody.

        One that was made for an earlier URL of the upstream can't be decrypted, and is given as
        None.
        """
        removed = await self.store.write(
            lambda tx: table.remove(tx, upstream, owner, subject), sync=True
        )
        return [self._opened(sealed, upstream, url, key) for key, sealed in removed.items()]

    async def renewed(
        self,
        upstream: str,
        url: str,
        owner: str,
        stale: Login,
        renew: Callable[[], Awaitable[Login | None]],
    ) -> Login | None:
        """Return the sign-in that replaces `stale`, or None if the person must sign in again.

        A refresh token may be good only once, so one process calls `renew` and the others wait.
        """
        while True:
            sealed = await self.store.read(lambda tx: table.get(tx, upstream, owner))
            current = self._opened(sealed, upstream, url, owner)
            if sealed is None or current != stale:
                return current
            lease = partial(
                table.lease, upstream=upstream, owner=owner, sealed=sealed, seconds=LEASE
            )
            if await self.store.write(lease, sync=True):
                break
            await asyncio.sleep(0.05)
        release = partial(table.release, upstream=upstream, owner=owner, old=sealed)
        try:
            fresh = await renew()
        except Exception:
            await self.store.write(partial(release, new=sealed), sync=True)
            raise
        new = self._seal(fresh, upstream, url, owner) if fresh else None
        return fresh if await self.store.write(partial(release, new=new), sync=True) else None

    def _seal(self, login: Login, *binding: str) -> bytes:
        return self.keyring.encrypt("login", strictjson.dumps(asdict(login)), value_digest(binding))

    def _opened(self, sealed: bytes | None, *binding: str) -> Login | None:
        document = sealed and self.keyring.decrypt("login", sealed, value_digest(binding))
        return Login(**strictjson.loads(document)) if document else None
