"""The tables of bundles, publications and canary tallies. `releases/` verifies what they hold."""

import time
from collections import Counter
from collections.abc import Collection
from typing import Any

from sqlalchemy import func, insert, select, update

from pratique.core import strictjson
from pratique.store.statements import replace_row
from pratique.store.tables import bundles, publications, tallies
from pratique.store.transactions import Transaction

_TALLY_LIFETIME = 90 * 86400


def put_bundle(tx: Transaction, digest: str, bundle: bytes, envelope: str) -> None:
    replace_row(tx, bundles, {"digest": digest, "bundle": bundle, "envelope": envelope})


def bundle(tx: Transaction, digest: str) -> tuple[bytes, str] | None:
    """Return a bundle and the envelope that signs it."""
    row = tx.execute(select(bundles).filter_by(digest=digest)).first()
    return (row.bundle, row.envelope) if row else None


def bundle_digests(tx: Transaction) -> list[str]:
    return list(tx.scalars(select(bundles.c.digest)))


def newest(tx: Transaction, count: int, states: Collection[str]) -> list[dict[Any, Any]]:
    """Return the newest publications that are in one of these states, newest first."""
    query = select(publications).where(publications.c.state.in_(states)).limit(count)
    return list(map(dict, tx.execute(query.order_by(publications.c.sequence.desc())).mappings()))


def last_sequence(tx: Transaction) -> int:
    return tx.scalar(select(func.max(publications.c.sequence))) or 0


def offer(tx: Transaction, sequence: int, envelope: str) -> None:
    """Add a publication as offered, and abandon any earlier offer."""
    tx.execute(update(publications).filter_by(state="offered").values(state="abandoned"))
    tx.execute(insert(publications).values(sequence=sequence, envelope=envelope, state="offered"))


def settle(tx: Transaction, sequence: int, state: str, effective_at: float | None) -> bool:
    """Give an offered publication its final state. Return False if it is no longer offered."""
    offered = update(publications).filter_by(sequence=sequence, state="offered")
    return tx.execute(offered.values(state=state, effective_at=effective_at)).rowcount > 0


def halt(tx: Transaction, sequence: int, reason: str) -> bool:
    """Mark a publication's canary as rolled back. Return False if it already was."""
    running = update(publications).filter_by(sequence=sequence, halted=None)
    return tx.execute(running.values(halted=reason)).rowcount > 0


def put_tally(sequence: int, writer: str, counts: dict[str, int], tx: Transaction) -> None:
    row = {"sequence": sequence, "writer": writer, "counts": strictjson.dumps(counts).decode()}
    replace_row(tx, tallies, {**row, "expires_at": time.time() + _TALLY_LIFETIME})


def total_tally(sequence: int, tx: Transaction) -> Counter[str]:
    """Return the sum of what every server has counted for a publication."""
    each = tx.scalars(select(tallies.c.counts).where(tallies.c.sequence == sequence))
    return sum((Counter(strictjson.loads(counts.encode())) for counts in each), Counter())
