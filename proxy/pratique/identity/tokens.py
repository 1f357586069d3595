"""Caller tokens from the built-in issuer. They are opaque, and the store holds only their digests."""

import hmac
import secrets
import time
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection, delete, insert, select

from pratique.core import strictjson
from pratique.core.cache import Cache
from pratique.core.caller import BUILT_IN_ISSUER, Caller
from pratique.core.digests import bytes_digest
from pratique.core.strictjson import Object
from pratique.identity.challenges import invalid_token
from pratique.store.store import Store
from pratique.store.tables import tokens as table

PREFIX = "prq_"
REREAD_INTERVAL = 1
"""The longest that a revoked token still works."""


@dataclass(frozen=True)
class Issued:
    id: str
    claims: Object
    """`sub`, `tenant`, `groups`, `roles`, `scopes`, and `upstreams` if it is good for only some."""
    expires_at: float
    digest: str

    def place(self, connection: Connection) -> None:
        row = {"id": self.id, "digest": self.digest, "expires_at": self.expires_at}
        connection.execute(insert(table), {**row, "claims": strictjson.dumps(self.claims).decode()})


def new_token(claims: Object, lifetime: float) -> tuple[str, Issued]:
    name = secrets.token_hex(6)
    token = f"{PREFIX}{name}_{secrets.token_hex(24)}"
    return token, Issued(name, claims, time.time() + lifetime, bytes_digest(token.encode()))


def remove(name: str, connection: Connection) -> None:
    connection.execute(delete(table).where(table.c.id == name))


class Tokens:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: Cache[str, Issued] = Cache(4096)

    async def listed(self, name: str | None = None) -> list[Issued]:
        query = select(table).where(table.c.expires_at > time.time()).order_by(table.c.expires_at)
        query = query if name is None else query.where(table.c.id == name)
        rows = await self._store.read(lambda connection: connection.execute(query).all())
        return [Issued(row.id, strictjson.loads(row.claims.encode()), row.expires_at, row.digest) for row in rows]

    async def verify(self, token: str, upstream: str | None) -> Caller:
        """`upstream` is the route's, or None for a route that reaches them all."""
        name = token.removeprefix(PREFIX)[:12]
        issued = self._known.get(name)
        if issued is None and name.isalnum() and (issued := next(iter(await self.listed(name)), None)):
            self._known.put(name, issued, min(issued.expires_at, time.time() + REREAD_INTERVAL))
        if issued is None or not hmac.compare_digest(issued.digest, bytes_digest(token.encode())):
            raise invalid_token("it is unknown, expired or revoked")
        claims = issued.claims
        if claims["upstreams"] and upstream not in claims["upstreams"]:
            raise invalid_token("it was issued for other upstreams")
        lists = {field: tuple(claims[field]) for field in ("scopes", "groups", "roles")}
        caller = partial(Caller, BUILT_IN_ISSUER, claims["sub"], claims["tenant"], None, None)
        return caller(**lists, claims={**claims, "jti": name}, expires_at=issued.expires_at, token=token)
