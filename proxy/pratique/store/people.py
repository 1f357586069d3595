"""The table of people's names and addresses, which are encrypted and kept apart from the chain."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, exists, select

from pratique.store.records import column_text
from pratique.store.statements import replace_row
from pratique.store.tables import people
from pratique.store.transactions import Transaction

_AT_ONCE = 500


class PersonRow(NamedTuple):
    id: str
    subject: str | None
    name_hash: str | None
    address_hash: str | None
    sealed: bytes
    seen_at: float


def save(tx: Transaction, row: PersonRow) -> None:
    replace_row(tx, people, row._replace(subject=column_text(row.subject))._asdict())


def with_id(tx: Transaction, person_id: str) -> list[PersonRow]:
    return _rows(tx, people.c.id == person_id)


def with_subjects(tx: Transaction, subjects: Collection[str]) -> list[PersonRow]:
    wanted = list({column_text(each) for each in subjects})
    return [
        row
        for start in range(0, len(wanted), _AT_ONCE)
        for row in _rows(tx, people.c.subject.in_(wanted[start : start + _AT_ONCE]))
    ]


def with_hash(tx: Transaction, keyed_hash: str) -> list[PersonRow]:
    return _rows(tx, (people.c.name_hash == keyed_hash) | (people.c.address_hash == keyed_hash))


def remove(tx: Transaction, ids: Collection[str]) -> None:
    tx.execute(delete(people).where(people.c.id.in_(ids)))


def any_seen_before(tx: Transaction, moment: float) -> bool:
    return bool(tx.scalar(select(exists().where(people.c.seen_at < moment))))


def remove_seen_before(tx: Transaction, moment: float) -> None:
    tx.execute(delete(people).where(people.c.seen_at < moment))


def _rows(tx: Transaction, condition: ColumnElement[bool]) -> list[PersonRow]:
    return list(map(PersonRow._make, tx.execute(select(people).where(condition))))
