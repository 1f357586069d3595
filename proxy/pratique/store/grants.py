"""Stores each grant: what one person has allowed one host at the authorization server.

A grant is encrypted, because it holds the person's tokens from the identity provider.
"""

import time
from dataclasses import dataclass
from decimal import Decimal

import msgspec
from sqlalchemy import delete, insert, select

from pratique.core import strictjson
from pratique.core.strictjson import Object
from pratique.store.proofs import Proofs
from pratique.store.store import Store
from pratique.store.tables import grants
from pratique.store.transactions import Transaction
from pratique.store.withdrawals import Withdrawals, Withdrawn

LIFETIME = 30 * 86400
"""A grant lasts at most this many seconds. Then the person signs in again."""
MAX_GRANTS = 200
"""One person may have this many grants, and this many entries in the signed list."""

_ONE, _EARLIER = "grant", "earlier-grants"


class ProviderSession(msgspec.Struct, frozen=True):
    """Holds what the identity provider last said about a person."""

    issuer: str
    claims: Object
    """These come from the newest ID token, which was verified at `claims_at`."""
    claims_at: float
    scopes: tuple[str, ...]
    token_url: str
    access_token: str | None
    expires_at: float | None
    """This is when `access_token` expires, if the provider said so."""
    refresh_token: str | None
    id_token: str | None = None
    """This is the token that `claims` come from."""


class HostGrant(msgspec.Struct, frozen=True):
    id: str
    secret: str
    """The grant's code and refresh tokens are derived from this."""
    owner: str
    client: str
    redirect_uri: str
    code_challenge: str
    resource: str
    scopes: tuple[str, ...]
    session: ProviderSession
    began_at: float
    expires_at: float
    generation: int = 0
    """This counts the times that tokens were issued. It is 0 until the code has been used."""
    issued_at: float = 0
    renewing_until: float = 0
    """Until this time, one process is asking the provider, and the others wait for it."""


_decoder = msgspec.json.Decoder(HostGrant, float_hook=Decimal)


@dataclass(frozen=True)
class Grants:
    store: Store
    proofs: Proofs
    withdrawals: Withdrawals

    async def get(self, grant_id: str) -> HostGrant | None:
        """Return a grant if it is authentic, has not expired and was not ended."""
        withdrawn = await self.withdrawals.current()
        return await self.store.read(lambda tx: self._find(grant_id, withdrawn, tx))

    def add(self, grant: HostGrant, tx: Transaction) -> None:
        """Store a new grant. If its owner has too many, those that expire first are dropped."""
        owned = select(grants.c.id).where(grants.c.owner == grant.owner)
        surplus = tx.scalars(owned.order_by(grants.c.expires_at.desc())).all()[MAX_GRANTS - 1 :]
        tx.execute(delete(grants).where(grants.c.id.in_(surplus)))
        self._put(grant, tx)

    async def swap(self, old: HostGrant, new: HostGrant) -> bool:
        """Replace a grant, or return False if it has changed or ended since it was read."""

        def swap(tx: Transaction) -> bool:
            if self._find(old.id, self.withdrawals.read(tx), tx) != old:
                return False
            self._put(new, tx)
            return True

        return await self.store.write(swap, sync=True)

    def remove(self, grant: HostGrant, tx: Transaction) -> None:
        tx.execute(delete(grants).where(grants.c.id == grant.id))

    def withdraw(self, grant: HostGrant, tx: Transaction) -> None:
        """Enter a grant in the signed list. A person with too many entries loses every grant."""
        ended = self.withdrawals.read(tx).entries.get(_ONE, {})
        if sum(name.startswith(grant.owner) for name in ended) < MAX_GRANTS:
            self.withdrawals.add(tx, _ONE, [_entry(grant)], grant.began_at + LIFETIME)
        else:
            end_earlier(tx, self.withdrawals, grant.owner)

    def _find(self, grant_id: str, withdrawn: Withdrawn, tx: Transaction) -> HostGrant | None:
        query = select(grants).where(grants.c.id == grant_id, grants.c.expires_at > time.time())
        row = tx.execute(query).first()
        if row is None or not self.proofs.is_authentic(grants, row):
            return None
        if (document := self.proofs.keys.decrypt("grant", row.sealed, row.id)) is None:
            return None
        grant = _decoder.decode(document)
        if withdrawn.has(_ONE, _entry(grant)) or grant.began_at <= cutoff(withdrawn, grant.owner):
            return None
        return grant

    def _put(self, grant: HostGrant, tx: Transaction) -> None:
        sealed = self.proofs.keys.encrypt("grant", strictjson.dumps(grant), grant.id)
        row = {"id": grant.id, "owner": grant.owner, "expires_at": grant.expires_at}
        self.remove(grant, tx)
        tx.execute(insert(grants), self.proofs.signed(grants, {**row, "sealed": sealed}))


def end_earlier(tx: Transaction, withdrawals: Withdrawals, name: str) -> None:
    """End the grants that a person has now. The entry lasts as long as the newest of them could."""
    withdrawals.add(tx, _EARLIER, [name], time.time() + LIFETIME)


def cutoff(withdrawn: Withdrawn, name: str) -> float:
    """Return when `end_earlier` was last called for a name, or else a time long ago."""
    return withdrawn.entries.get(_EARLIER, {}).get(name, 0) - LIFETIME


def _entry(grant: HostGrant) -> str:
    return f"{grant.owner} {grant.id}"
