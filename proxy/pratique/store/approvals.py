"""The tables of approvals and allowances. Rows that are expired or forged are left out."""

import logging
import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Row, Table, delete, func, insert, select, update

from pratique.core import strictjson
from pratique.core.approvals import Allowance, Approval, ApprovalState
from pratique.core.text import one_line
from pratique.store.proofs import Keys, Proofs
from pratique.store.tables import allowances, approvals
from pratique.store.transactions import Transaction

MAX_LISTED = 1000

log = logging.getLogger(__name__)


class ApprovalTables:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._proofs = Proofs(keys)

    def get(self, tx: Transaction, approval_id: str) -> Approval | None:
        return next(iter(self._approvals(tx, approvals.c.id == approval_id)), None)

    def of_call(self, tx: Transaction, call: str) -> list[Approval]:
        """Return the unused approvals of one call, oldest first."""
        return self._approvals(
            tx, approvals.c.binding == call, approvals.c.state != ApprovalState.USED
        )

    def in_states(self, tx: Transaction, states: Collection[ApprovalState]) -> list[Approval]:
        return self._approvals(tx, approvals.c.state.in_(states))

    def save(self, tx: Transaction, approval: Approval) -> None:
        answers = {
            **approval.consents,
            **({"deny": approval.denied_by} if approval.denied_by else {}),
        }
        row = {
            "id": approval.id,
            "binding": approval.call,
            "owner": approval.owner,
            "state": approval.state.value,
            "consents": strictjson.dumps(answers).decode(),
            "created_at": approval.created_at,
            "expires_at": approval.expires_at,
            "request": self._keys.encrypt(
                "approval", strictjson.dumps(approval.request), approval.id
            ),
        }
        signed = self._proofs.signed(approvals, row)
        if not tx.execute(update(approvals).where(approvals.c.id == approval.id), signed).rowcount:
            tx.execute(insert(approvals), signed)

    def allowances(self, tx: Transaction, keys: Collection[str] | None = None) -> list[Allowance]:
        """Return the allowances that have these keys, or else all. Some may have been withdrawn."""
        conditions = [] if keys is None else [allowances.c.id.in_(keys)]
        rows = self._authentic(tx, allowances, allowances.c.expires_at, *conditions, limit=None)
        return [
            Allowance(row.id, row.approval_id, row.expires_at, strictjson.loads(row.about.encode()))
            for row in rows
        ]

    def save_allowance(self, tx: Transaction, allowance: Allowance) -> None:
        row = {
            "id": allowance.key,
            "approval_id": allowance.approval_id,
            "about": strictjson.dumps(allowance.about).decode(),
            "expires_at": allowance.expires_at,
        }
        remove_allowance(tx, allowance.key)
        tx.execute(insert(allowances), self._proofs.signed(allowances, row))

    def _approvals(self, tx: Transaction, *conditions: ColumnElement[bool]) -> list[Approval]:
        found = []
        for row in self._authentic(tx, approvals, approvals.c.created_at, *conditions):
            if request := self._keys.decrypt("approval", row.request, row.id):
                consents = strictjson.loads(row.consents.encode())
                denied_by = consents.pop("deny", None)
                fixed = (
                    row.id,
                    row.binding,
                    row.owner,
                    row.created_at,
                    row.expires_at,
                    strictjson.loads(request),
                )
                found.append(Approval(*fixed, ApprovalState(row.state), consents, denied_by))
        return found

    def _authentic(
        self,
        tx: Transaction,
        table: Table,
        order: ColumnElement[Any],
        *conditions: ColumnElement[bool],
        limit: int | None = MAX_LISTED,
    ) -> list[Row[Any]]:
        query = (
            select(table)
            .where(table.c.expires_at > time.time(), *conditions)
            .order_by(order, table.c.id)
        )
        rows = []
        for row in tx.execute(query.limit(limit)):
            if self._proofs.is_authentic(table, row):
                rows.append(row)
            else:
                log.warning(
                    "row %s of %s was not written by pratique, so it is ignored",
                    one_line(row.id),
                    table.name,
                )
        return rows


def remove_allowance(tx: Transaction, key: str) -> None:
    tx.execute(delete(allowances).where(allowances.c.id == key))


def count(tx: Transaction, owner: str, state: ApprovalState) -> int:
    return tx.execute(
        select(func.count()).where(approvals.c.owner == owner, _is(state))
    ).scalar_one()


def pending(tx: Transaction) -> list[str]:
    """Return the ids of the pending approvals. This is only for a count, so it checks no proof."""
    query = select(approvals.c.id).where(_is(ApprovalState.PENDING))
    return list(tx.scalars(query.order_by(approvals.c.created_at).limit(MAX_LISTED)))


def still_pending(tx: Transaction, ids: Collection[str]) -> set[str]:
    """This only says when to look again, so it checks no proof."""
    return set(
        tx.scalars(
            select(approvals.c.id).where(approvals.c.id.in_(ids), _is(ApprovalState.PENDING))
        )
    )


def _is(state: ApprovalState) -> ColumnElement[bool]:
    return (approvals.c.state == state) & (approvals.c.expires_at > time.time())
