"""Proves that a row was written by somebody who has the workspace's keys.

A row that grants authority has a `proof` column, which covers the table's name and every other
column. A reader must treat a row that is not authentic as granting nothing. A proof does not show
that the row is the newest: `store/withdrawals.py` covers rows that are removed or put back.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import msgspec
from sqlalchemy import Double, Row, Table

from pratique.core.digests import bytes_digest

AnyRow: TypeAlias = Mapping[str, Any] | Row[*tuple[Any, ...]]


class Keys(Protocol):
    """Lists what the store needs of the keyring."""

    identity: str

    def encrypt(self, purpose: str, plaintext: bytes, bound_to: str) -> bytes: ...

    def decrypt(self, purpose: str, encrypted: bytes, bound_to: str) -> bytes | None: ...

    def seal(self, purpose: str, plaintext: bytes, bound_to: str) -> str: ...

    def unseal(self, purpose: str, sealed: str, bound_to: str) -> bytes | None: ...


@dataclass(frozen=True)
class Proofs:
    """A proof is an empty message, sealed with the row's digest as its associated data."""

    keys: Keys

    def signed(self, table: Table, row: AnyRow) -> dict[str, Any]:
        """Return the row with a new proof. The row must have a value for every other column."""
        values = _values(row)
        return {**values, "proof": self.keys.seal("row", b"", _digest(table, values))}

    def is_authentic(self, table: Table, row: AnyRow) -> bool:
        values = _values(row)
        proof = values["proof"]
        return (
            isinstance(proof, str)
            and self.keys.unseal("row", proof, _digest(table, values)) is not None
        )


def _values(row: AnyRow) -> dict[str, Any]:
    return {
        str(name): value for name, value in (row._asdict() if isinstance(row, Row) else row).items()
    }


def _digest(table: Table, values: Mapping[str, Any]) -> str:
    covered = {}
    for column in table.columns:
        if column.name != "proof":
            value = values[column.name]
            # A whole number that is written to a column of floats is read back as a float.
            is_float = isinstance(column.type, Double) and isinstance(value, int)
            covered[str(column.name)] = float(value) if is_float else value
    return bytes_digest(msgspec.msgpack.encode([str(table.name), covered], order="sorted"))
