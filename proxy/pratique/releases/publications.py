"""Bundles and publications in the store. The store is not trusted: all that is read from it is verified."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

import msgspec
from sqlalchemy import Connection, delete, func, insert, select, update

from pratique.core import strictjson
from pratique.core.digests import bytes_digest
from pratique.core.strictjson import Object
from pratique.keys import dsse
from pratique.store.store import Store
from pratique.store.tables import bundles
from pratique.store.tables import publications as table
from pratique.workspace.load import release_in
from pratique.workspace.problems import BrokenWorkspace, Problem
from pratique.workspace.release import Release

STATEMENT = "application/vnd.in-toto+json"
PREDICATE = "urn:pratique:release:1"
PUBLICATION = "application/vnd.pratique.publication+json"


class Canary(msgspec.Struct, frozen=True):
    release: str
    percent: float
    """With 0 it only decides, in the shadow."""
    by: Literal["caller", "tenant"]
    min_calls: int
    max_refusals: float
    """Percentage points above the stable release, as is the next."""
    max_errors: float
    max_latency: float
    """Times the stable release's 95th percentile."""


class Publication(msgspec.Struct, frozen=True):
    version: Literal[1]
    sequence: int
    stable: str
    earlier: tuple[str, ...]
    """The stable releases that rollbacks return to, the nearest first."""
    canary: Canary | None
    by: str
    time: str


@dataclass(frozen=True)
class Entry:
    """It is `offered` while servers get ready, and then `effective` from an agreed moment, or `abandoned`."""

    sequence: int
    envelope: str
    state: str
    effective_at: float | None
    halted: str | None
    """Why its canary was rolled back. That needs no signature, since it only falls back to what is signed."""

    def verified(self, trusted: Collection[str]) -> Publication:
        payload = dsse.verified(self.envelope, PUBLICATION, trusted)
        if payload is None:
            raise refused(f"publication {self.sequence}", "is not signed by any of releases.trusted_keys")
        try:
            publication = msgspec.json.decode(payload, type=Publication)
        except ValueError:
            raise refused(f"publication {self.sequence}", "was made by a newer pratique") from None
        if publication.sequence != self.sequence:
            raise refused(f"publication {self.sequence}", f"was signed as number {publication.sequence}")
        return publication


@dataclass(frozen=True)
class Signed:
    bundle: bytes
    envelope: str

    def predicate(self, trusted: Collection[str]) -> Object:
        digest = bytes_digest(self.bundle)
        payload = dsse.verified(self.envelope, STATEMENT, trusted)
        if payload is None:
            raise refused(f"release {digest[:23]}", "is not signed by any of releases.trusted_keys")
        statement = strictjson.loads(payload)
        subjects = [each["digest"].get("sha256") for each in statement["subject"]]
        if statement["predicateType"] != PREDICATE or digest.removeprefix("sha256:") not in subjects:
            raise refused(f"release {digest[:23]}", "is not the bundle that was signed: it has been altered")
        predicate: Object = statement["predicate"]
        return predicate

    def verified(self, trusted: Collection[str], *, may_have_expired: bool = False) -> Release:
        expires = self.predicate(trusted)["expires"]
        release = replace(release_in(self.bundle), expires_at=datetime.fromisoformat(expires).timestamp())
        if release.expires_at <= time.time() and not may_have_expired:
            raise refused(f"release {release.digest[:23]}", f"expired at {expires}. Create and publish it again")
        return release

    def put(self, connection: Connection) -> None:
        digest = bytes_digest(self.bundle)
        connection.execute(delete(bundles).where(bundles.c.digest == digest))
        connection.execute(insert(bundles), {"digest": digest, "bundle": self.bundle, "envelope": self.envelope})


class Publications:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def newest(self, count: int, *states: str) -> list[Entry]:
        query = select(table).where(table.c.state.in_(states)).order_by(table.c.sequence.desc()).limit(count)
        return await self._store.read(lambda connection: [Entry(*row) for row in connection.execute(query)])

    async def effective(self) -> Entry | None:
        return next(iter(await self.newest(1, "effective")), None)

    async def last_sequence(self) -> int:
        return await self._store.read(last_sequence)

    async def digests(self) -> list[str]:
        return await self._store.read(lambda connection: list(connection.scalars(select(bundles.c.digest))))

    async def signed(self, digest: str) -> Signed:
        query = select(bundles.c.bundle, bundles.c.envelope).where(bundles.c.digest == digest)
        row = await self._store.read(lambda connection: connection.execute(query).first())
        if row is None or bytes_digest(row.bundle) != digest:
            raise refused(f"release {digest[:23]}", "is missing from the store, or has been altered there")
        return Signed(*row)


def last_sequence(connection: Connection) -> int:
    return connection.scalar(select(func.max(table.c.sequence))) or 0


def offer(sequence: int, envelope: str, connection: Connection) -> None:
    if last_sequence(connection) >= sequence:
        raise refused(f"publication {sequence}", "was overtaken by somebody else's. Look at it, and try again")
    connection.execute(update(table).where(table.c.state == "offered").values(state="abandoned"))
    connection.execute(insert(table), {"sequence": sequence, "envelope": envelope, "state": "offered"})


def settle(sequence: int, lead: float | None, connection: Connection) -> None:
    """It takes effect `lead` seconds from now, or with None never."""
    outcome = {"state": "abandoned"} if lead is None else {"state": "effective", "effective_at": time.time() + lead}
    offered = update(table).where(table.c.sequence == sequence, table.c.state == "offered")
    if not connection.execute(offered.values(outcome)).rowcount and lead is not None:
        raise refused(f"publication {sequence}", "was overtaken by somebody else's. Look at it, and try again")


def halt(sequence: int, reason: str, connection: Connection) -> None:
    running = update(table).where(table.c.sequence == sequence, table.c.halted.is_(None))
    if not connection.execute(running.values(halted=reason)).rowcount:
        raise refused(f"publication {sequence}", "has been rolled back already")


def refused(what: str, cause: str) -> BrokenWorkspace:
    return BrokenWorkspace(Problem(what, None, cause))
