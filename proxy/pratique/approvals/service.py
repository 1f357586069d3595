"""Approvals in the store. Each change reads, applies an event and writes in one transaction."""

import secrets
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pratique.approvals.allowances import Allowances, allowances_json
from pratique.approvals.choice import Blocked, Permitted, Unasked, choose, denial_among
from pratique.approvals.machine import (
    ApprovalEvent,
    Deny,
    GiveBack,
    Grant,
    IllegalEvent,
    Lift,
    Overtaken,
    Use,
    apply,
    denial_holds,
)
from pratique.core.approvals import Allowance, Approval, ApprovalState, Period
from pratique.core.descriptors import ORIGIN, Descriptor
from pratique.core.exchange import new_operation_id
from pratique.core.jsonrpc import only
from pratique.core.polling import Poller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.evidence.ledger import Ledger
from pratique.outbox.announcements import Announcements, Resolution
from pratique.store import approvals as queries
from pratique.store.approvals import ApprovalTables
from pratique.store.reservations import Ending, LostRace
from pratique.store.store import Store
from pratique.store.transactions import Transaction, TxHook
from pratique.store.withdrawals import DENIAL, Withdrawals

MAX_PENDING = 100
"""The most approvals that one caller can have pending."""
MAX_DENIED = 1000
"""A caller with this many denials in force can ask for no more. Every process reads them all."""

_PARTIES = ("caller", "upstream", "escalate", "approvers", "approver_issuer")


class Approvals:
    def __init__(
        self,
        store: Store,
        tables: ApprovalTables,
        withdrawals: Withdrawals,
        ledger: Ledger,
        announcements: Announcements,
    ) -> None:
        self._store = store
        self._tables = tables
        self._ledger = ledger
        self._announcements = announcements
        self._withdrawals = withdrawals
        self._allowances = Allowances(tables, withdrawals)
        self._parties: dict[str, Object] = {}
        self.poller = Poller(lambda ids: store.read(lambda tx: queries.still_pending(tx, ids)))
        """Lets a call wait until its approval is no longer pending."""

    async def get(self, approval_id: str) -> Approval | None:
        return await self._store.read(lambda tx: self._tables.get(tx, approval_id))

    async def listed(self, *states: ApprovalState) -> list[Approval]:
        return await self._store.read(lambda tx: self._tables.in_states(tx, states), searching=True)

    async def waiting(self) -> list[Object]:
        """Return whose each pending request is, and who may answer it.

        Every page of the console asks this, so each request, which may be large, is read only once.
        """

        def parties(tx: Transaction, approval_id: str) -> Object:
            approval = self._tables.get(tx, approval_id)
            return only(approval.request, *_PARTIES) if approval else {}

        def read(tx: Transaction) -> dict[str, Object]:
            return {each: known.get(each) or parties(tx, each) for each in queries.pending(tx)}

        known = self._parties
        self._parties = await self._store.read(read, searching=True)
        return list(filter(None, self._parties.values()))

    async def allowances(self) -> list[Allowance]:
        return await self._store.read(self._allowances.in_force)

    async def allowances_covering(self, approval: Approval) -> Mapping[str, Allowance]:
        return await self._store.read(lambda tx: self._allowances.covering(tx, approval.request))

    async def end_allowance(self, approval_id: str, act: Object) -> Object:
        """End what was allowed with an approval, and return it as JSON. This denies nothing."""
        given = await self._store.read(lambda tx: self._allowances.given_with(tx, approval_id))
        if not given:
            raise Overtaken(
                f"There is no allowance {approval_id}, or it has ended. "
                "Run: pratique approvals list"
            )

        def end(tx: Transaction) -> None:
            self._allowances.end(tx, self._allowances.given_with(tx, approval_id))

        [ended] = allowances_json(given)
        fields = {"act": "end-allowance", **act, "upstream": ended["upstream"]}
        await self._act(approval_id, await self.get(approval_id), fields, end)
        return ended

    async def end_allowances(self, upstream: str, forms: Collection[Descriptor]) -> None:
        """End the allowances of forms that were revoked or have changed, so that none comes back.

        An origin stands for everything of its upstream.
        """
        digests = {each.digest for each in forms}
        is_whole = any(each.key == ORIGIN for each in forms)

        def end(tx: Transaction) -> None:
            outdated = [
                each
                for each in self._allowances.in_force(tx)
                if each.about["upstream"] == upstream
                and (is_whole or each.about["target"]["digest"] in digests)
            ]
            self._allowances.end(tx, outdated)

        if forms:
            await self._store.write(end, sync=True)

    async def denied_calls(self) -> Mapping[str, float]:
        """Return the digest of each denied call, with the time at which its denial ends."""
        return (await self._withdrawals.current()).entries.get(DENIAL, {})

    async def denial_of(self, call: str) -> Approval | None:
        return denial_among(await self._store.read(lambda tx: self._tables.of_call(tx, call)))

    async def consult(
        self, call: str, owner: str, request: Object, lifetime: float
    ) -> Blocked | Permitted:
        """Return whether a held call may run. If nobody has been asked yet, open a request."""

        def open_request(tx: Transaction) -> Blocked | Permitted:
            choice = self.choose(tx, call, request)
            if not isinstance(choice, Unasked):
                return choice
            for state, most in (
                (ApprovalState.PENDING, MAX_PENDING),
                (ApprovalState.DENIED, MAX_DENIED),
            ):
                if queries.count(tx, owner, state) >= most:
                    cause = f"{most} of this caller's approvals are {state} already."
                    message = f"{cause} Ask your person about them."
                    raise Refusal(RefusalType.RATE_LIMITED, message, retry_after=60)
            now = time.time()
            approval = Approval(
                secrets.token_hex(8), call, owner, now, now + lifetime, choice.request
            )
            self._tables.save(tx, approval)
            return Blocked(approval)

        choice = await self._store.read(lambda tx: self.choose(tx, call, request))
        if isinstance(choice, Unasked):
            return await self._store.write(open_request, sync=True)
        return choice

    async def grant(
        self, approval: Approval, grant: Grant, period: Period | None, act: Object, seen: str | None
    ) -> None:
        """Record a consent. With `period`, also allow the tool for the reasons that were shown."""

        def change(tx: Transaction) -> None:
            self.change(tx, approval.id, grant, seen)
            if denied := denial_among(self._tables.of_call(tx, approval.call)):
                raise denial_holds(denied)
            if period:
                self._allowances.give(tx, approval, period, grant.person)

        fields = {"act": "grant", **act, "rules": grant.rules, "allowed_for": period}
        await self._act(approval.id, approval, fields, change)

    async def deny(self, approval_id: str, deny: Deny, act: Object, seen: str | None) -> bool:
        """Deny a call and end its allowance. Return False if only the allowance was left to end."""
        was_open = True

        def change(tx: Transaction) -> None:
            nonlocal was_open
            approval = self._tables.get(tx, approval_id)
            was_open = approval is not None and approval.state is not ApprovalState.USED
            given = self._allowances.given_with(tx, approval_id)
            self._allowances.end(tx, given)
            if was_open or not given:
                self.change(tx, approval_id, deny, seen)

        await self._act(approval_id, await self.get(approval_id), {"act": "deny", **act}, change)
        return was_open

    async def lift(self, approval: Approval, lift: Lift, act: Object, seen: str | None) -> None:
        change = partial(self.change, approval_id=approval.id, event=lift, seen=seen)
        await self._act(approval.id, approval, {"act": "lift", **act}, change)

    async def _act(
        self, approval_id: str, approval: Approval | None, act: Object, change: TxHook
    ) -> None:
        """Make a change together with its record, which is filed under the held call."""
        operation_id = approval.request["operation_id"] if approval else new_operation_id()
        upstream = approval.request["upstream"] if approval else None
        fields = {"upstream": upstream, **act, "approval_id": approval_id}
        await self._ledger.append("act", operation_id, fields, sync=True, hooks=[change])

    def choose(self, tx: Transaction, call: str, request: Object) -> Blocked | Unasked | Permitted:
        allowances = self._allowances.covering(tx, request)
        return choose(request, self._tables.of_call(tx, call), allowances)

    def change(
        self, tx: Transaction, approval_id: str, event: ApprovalEvent, seen: str | None = None
    ) -> None:
        """Apply one event to an approval, or raise `IllegalEvent`."""
        approval = self._tables.get(tx, approval_id)
        if approval is None:
            raise IllegalEvent(f"There is no approval {approval_id}, or it has expired.")
        changed = apply(approval, event, time.time(), seen)
        self._tables.save(tx, changed)
        if changed != approval:
            self._announcements.add_decided(tx, changed, *_news(approval, event))
        if isinstance(event, Deny | Lift):
            # The signed list keeps a denial in force even if its row is deleted.
            denials = [
                each
                for each in self._tables.of_call(tx, approval.call)
                if each.state is ApprovalState.DENIED
            ]
            self._withdrawals.add(
                tx, DENIAL, [approval.call], max((each.expires_at for each in denials), default=0)
            )


def _news(before: Approval, event: ApprovalEvent) -> tuple[Resolution | None, Object | None]:
    """Return what an event means to those who were told of the request, and who caused it."""
    match event:
        case Grant():
            return Resolution.GRANTED, event.person
        case Deny():
            return Resolution.DENIED, event.person
        case Lift():
            return Resolution.LIFTED, event.person
        case Use() if before.state is ApprovalState.PENDING:
            return Resolution.ALLOWED, None
    return None, None


@dataclass(frozen=True)
class ApprovalUse:
    """Uses up an approval with a call's intent, if the call is still permitted in that way."""

    approvals: Approvals
    call: str
    request: Object
    permitted: Permitted

    def citation(self) -> Object:
        """Return the fields of a record that say on whose word the call was sent."""
        approval = self.permitted.approval
        fields: Object = {}
        if approval and approval.state is ApprovalState.GRANTED:
            fields["approval"] = {"id": approval.id, **approval.consents}
        cited: dict[str, Object] = {}
        for reason, each in sorted(self.permitted.allowances.items()):
            first = {"approval_id": each.approval_id, "by": each.about["by"], "reasons": []}
            cited.setdefault(each.approval_id, first)["reasons"].append(reason)
        if allowances := list(cited.values()):
            fields |= {"allowance": allowances[0], "allowances": allowances}
        return fields

    def place(self, tx: Transaction) -> None:
        if self.approvals.choose(tx, self.call, self.request) != self.permitted:
            raise LostRace
        if approval := self.permitted.approval:
            try:
                self.approvals.change(tx, approval.id, Use(bool(self.permitted.allowances)))
            except IllegalEvent:
                raise LostRace from None

    def settle(self, tx: Transaction, ending: Ending) -> None:
        if self.permitted.approval and not ending.attempts:
            with suppress(IllegalEvent):  # It has expired meanwhile.
                self.approvals.change(tx, self.permitted.approval.id, GiveBack())
