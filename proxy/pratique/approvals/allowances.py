"""Gives, finds and ends allowances, each within a transaction of the store."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pratique.approvals.machine import IllegalEvent
from pratique.core.approvals import ALWAYS, CONFIRM, Allowance, Approval, Period, allowance_key
from pratique.core.strictjson import Object
from pratique.store.approvals import ApprovalTables, remove_allowance
from pratique.store.statements import timestamp_of
from pratique.store.transactions import Transaction
from pratique.store.withdrawals import FOREVER, Withdrawals

MAX_ALLOWED = 1000
"""The most reasons for which one caller can have allowances, over all tools."""

_ENDED = "allowance"
"""The kind of entry in the signed list that names an allowance which was ended early."""


@dataclass(frozen=True)
class Allowances:
    tables: ApprovalTables
    withdrawals: Withdrawals

    def in_force(self, tx: Transaction, keys: Sequence[str] | None = None) -> list[Allowance]:
        """Return the allowances that have these keys, or else all."""
        stored = self.tables.allowances(tx, keys)
        if not stored:
            return []
        withdrawn = self.withdrawals.read(tx)
        return [each for each in stored if not withdrawn.has(_ENDED, each.digest)]

    def given_with(self, tx: Transaction, approval_id: str) -> list[Allowance]:
        return [each for each in self.in_force(tx) if each.approval_id == approval_id]

    def covering(self, tx: Transaction, request: Object) -> dict[str, Allowance]:
        """Map each of the request's reasons to confirm to its allowance, if it has one."""
        reasons = {allowance_key(request, reason): reason for reason in request[CONFIRM]}
        return {reasons[each.key]: each for each in self.in_force(tx, list(reasons))}

    def give(self, tx: Transaction, approval: Approval, period: Period, person: Object) -> None:
        """Allow each reason that the approval shows, unless it is allowed for as long already."""
        request, now = approval.request, time.time()
        held = sum(each.about["caller"] == request["caller"] for each in self.in_force(tx))
        if held + len(request[CONFIRM]) > MAX_ALLOWED:
            raise IllegalEvent(
                f"A caller can have allowances for at most {MAX_ALLOWED} reasons. "
                "Grant this call only, or end some: pratique approvals list"
            )
        expires_at = FOREVER if period == ALWAYS else now + period
        about = {name: request[name] for name in ("caller", "upstream", "target")}
        about |= {"by": person, "created_at": timestamp_of(now)}
        earlier = self.covering(tx, request)
        self.end(tx, [each for each in earlier.values() if each.expires_at < expires_at])
        for reason in request[CONFIRM]:
            if reason not in earlier or earlier[reason].expires_at < expires_at:
                key = allowance_key(request, reason)
                allowance = Allowance(key, approval.id, expires_at, {**about, "reason": reason})
                self.tables.save_allowance(tx, allowance)

    def end(self, tx: Transaction, allowances: Sequence[Allowance]) -> None:
        """End the allowances. The signed list keeps them ended even if their rows are put back."""
        if not allowances:
            return
        for each in allowances:
            remove_allowance(tx, each.key)
        last_end = max(each.expires_at for each in allowances)
        self.withdrawals.add(tx, _ENDED, [each.digest for each in allowances], last_end)


def allowances_json(allowances: Iterable[Allowance]) -> list[Object]:
    """Return one entry for the allowances of each approval. `expires_at` is None for "always"."""
    entries: dict[str, Object] = {}
    for each in allowances:
        about = {"created_at": None, **each.about}
        reason = about.pop("reason", None)
        end = None if each.expires_at == FOREVER else timestamp_of(each.expires_at)
        first: Object = {"id": each.approval_id, "expires_at": end, **about, "reasons": []}
        entry = entries.setdefault(each.approval_id, first)
        if reason is not None:
            entry["reasons"] = sorted([*entry["reasons"], reason])
    return list(entries.values())
