"""Reads and writes bundles and publications. Everything read from the store is verified."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

import msgspec

from pratique.core import strictjson
from pratique.core.digests import bytes_digest, short
from pratique.core.strictjson import Object
from pratique.keys import dsse
from pratique.store import releases
from pratique.store.store import Store
from pratique.store.transactions import Transaction
from pratique.workspace.load import release_in
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.release import Release

STATEMENT = "application/vnd.in-toto+json"
PREDICATE = "urn:pratique:release:1"
PUBLICATION = "application/vnd.pratique.publication+json"
_OVERTAKEN = "was overtaken by somebody else's. Look at it, and try again"
_UNTRUSTED = "is not signed by any of releases.trusted_keys"


class Canary(msgspec.Struct, frozen=True):
    """Describes a candidate release, its share of the callers, and the limits it must keep."""

    release: str
    percent: float
    """With 0, the candidate serves nobody, and its decisions are only compared."""
    by: Literal["caller", "tenant"]
    min_calls: int
    max_refusals: float
    """This and `max_errors` are in percentage points above the stable release."""
    max_errors: float
    max_latency: float
    """This is a multiple of the stable release's 95th percentile."""


class Publication(msgspec.Struct, frozen=True):
    """Says which releases the fleet serves. It is signed as a whole."""

    version: Literal[1]
    sequence: int
    stable: str
    earlier: tuple[str, ...]
    """Rollbacks return to these stable releases, the nearest first."""
    canary: Canary | None
    by: str
    time: str


@dataclass(frozen=True)
class PublicationRow:
    """Holds a stored publication that has not been verified yet.

    It is `offered` while servers get ready, and then either `effective` from an agreed moment or
    `abandoned`.
    """

    sequence: int
    envelope: str
    state: str
    effective_at: float | None
    halted: str | None
    """This says why the canary was rolled back.

    It needs no signature, because servers then fall back to the signed stable release.
    """

    def verified(self, trusted: Collection[str]) -> Publication:
        what = f"publication {self.sequence}"
        if (payload := dsse.verified(self.envelope, PUBLICATION, trusted)) is None:
            raise BrokenWorkspace.at(what, _UNTRUSTED)
        try:
            publication = msgspec.json.decode(payload, type=Publication)
        except ValueError:
            raise BrokenWorkspace.at(what, "was made by a newer pratique") from None
        if publication.sequence != self.sequence:
            raise BrokenWorkspace.at(what, f"was signed as number {publication.sequence}")
        return publication


@dataclass(frozen=True)
class Signed:
    """Holds a bundle and the envelope that signs it, neither of which has been verified yet."""

    bundle: bytes
    envelope: str

    def predicate(self, trusted: Collection[str]) -> Object:
        digest = bytes_digest(self.bundle)
        payload = dsse.verified(self.envelope, STATEMENT, trusted)
        if payload is None:
            raise BrokenWorkspace.at(f"release {short(digest)}", _UNTRUSTED)
        statement = strictjson.loads(payload)
        subjects = [each["digest"].get("sha256") for each in statement["subject"]]
        if (
            statement["predicateType"] != PREDICATE
            or digest.removeprefix("sha256:") not in subjects
        ):
            raise BrokenWorkspace.at(
                f"release {short(digest)}", "is not the bundle that was signed: it has been altered"
            )
        predicate: Object = statement["predicate"]
        return predicate

    def verified(self, trusted: Collection[str], *, may_have_expired: bool = False) -> Release:
        expires = self.predicate(trusted)["expires"]
        release = replace(
            release_in(self.bundle), expires_at=datetime.fromisoformat(expires).timestamp()
        )
        if release.expires_at <= time.time() and not may_have_expired:
            raise BrokenWorkspace.at(
                f"release {short(release.digest)}",
                f"expired at {expires}. Create and publish it again",
            )
        return release

    def put(self, tx: Transaction) -> None:
        releases.put_bundle(tx, bytes_digest(self.bundle), self.bundle, self.envelope)


@dataclass(frozen=True)
class Publications:
    store: Store

    async def newest(self, count: int, *states: str) -> list[PublicationRow]:
        rows = await self.store.read(lambda tx: releases.newest(tx, count, states))
        return [PublicationRow(**row) for row in rows]

    async def signed(self, digest: str) -> Signed:
        found = await self.store.read(lambda tx: releases.bundle(tx, digest))
        if found is None or bytes_digest(found[0]) != digest:
            cause = "is missing from the store, or has been altered there"
            raise BrokenWorkspace.at(f"release {short(digest)}", cause)
        return Signed(*found)


def offer(sequence: int, envelope: str, tx: Transaction) -> None:
    if releases.last_sequence(tx) >= sequence:
        raise BrokenWorkspace.at(f"publication {sequence}", _OVERTAKEN)
    releases.offer(tx, sequence, envelope)


def settle(sequence: int, lead: float | None, tx: Transaction) -> None:
    """Let an offered publication take effect in `lead` seconds, or abandon it if that is None."""
    if lead is None:
        releases.settle(tx, sequence, "abandoned", None)
    elif not releases.settle(tx, sequence, "effective", time.time() + lead):
        raise BrokenWorkspace.at(f"publication {sequence}", _OVERTAKEN)


def halt(sequence: int, reason: str, tx: Transaction) -> None:
    if not releases.halt(tx, sequence, reason):
        raise BrokenWorkspace.at(f"publication {sequence}", "has been rolled back already")
