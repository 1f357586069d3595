"""Charges calls to budgets. A call is reserved with its intent, so no race can overspend."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from pratique.core.digests import value_digest
from pratique.core.exchange import Operation
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.text import with_currency
from pratique.core.tracing import trace_id
from pratique.store import quotas
from pratique.store.reservations import Ending
from pratique.store.transactions import Transaction
from pratique.workspace.settings import BudgetSettings

MILLIONTHS = 1_000_000
MAX_TRACES = 100_000
"""How many of one caller's traces a budget counts in one period. Each takes rows in the store."""


class BudgetHold:
    """Reserves one call and its greatest possible cost, and refunds what was not sent."""

    def __init__(
        self,
        name: str,
        budget: BudgetSettings,
        operation: Operation,
        price: Decimal,
        currency: str | None,
        attempts: int,
    ) -> None:
        """The request may be sent at most `attempts` times."""
        self._name = name
        self._budget = budget
        self._price = price
        self._currency = currency
        self._attempts = attempts
        start, self._resets_at = period_of(budget.period, datetime.now(UTC))
        caller = operation.caller
        holder = [caller.issuer, caller.tenant] if budget.per == "tenant" else caller.key
        self._holder = value_digest([name, holder, budget.period, start.isoformat()])
        # This is the host's own trace. The one that telemetry makes up is new for each call.
        self._trace = trace_id(operation.trace)
        self._account = f"{self._holder}/{self._trace}" if budget.per == "trace" else self._holder

    def place(self, tx: Transaction) -> None:
        budget, calls = self._budget, quotas.spent(tx, f"{self._account}/calls")
        if budget.calls is not None and calls >= budget.calls:
            raise self._exceeded(
                f"The budget {self._name} allows no more than {budget.calls} calls"
            )
        if budget.amount is not None and self._price:
            total = quotas.spent(tx, self._account) + self._cost(self._attempts)
            if total > budget.amount * MILLIONTHS:
                price = with_currency(self._price, self._currency)
                cause = f"This call costs {price}, more than is left of the budget {self._name}"
                raise self._exceeded(cause)
        if budget.per == "trace" and not quotas.has_account(tx, f"{self._account}/calls"):
            self._count_trace(tx)
        self._spend(tx, 1, self._attempts)

    def settle(self, tx: Transaction, ending: Ending) -> None:
        if ending.attempts != self._attempts:
            self._spend(tx, 0 if ending.attempts else -1, ending.attempts - self._attempts)

    def _count_trace(self, tx: Transaction) -> None:
        account = f"{self._holder}/traces"
        if quotas.spent(tx, account) >= MAX_TRACES:
            cause = f"The budget {self._name} has counted {MAX_TRACES} of this caller's traces"
            raise self._refusal(f"{cause}, and takes no new one.")
        quotas.spend(tx, account, 1, self._resets_at.timestamp())

    def _cost(self, attempts: int) -> int:
        return int(self._price * MILLIONTHS) * attempts

    def _spend(self, tx: Transaction, calls: int, attempts: int) -> None:
        expires_at = self._resets_at.timestamp()
        quotas.spend(tx, f"{self._account}/calls", calls, expires_at)
        if self._price:
            quotas.spend(tx, self._account, self._cost(attempts), expires_at)

    def _exceeded(self, cause: str) -> Refusal:
        if self._budget.per != "trace":
            return self._refusal(f"{cause}.")
        why = (
            "It may be looping."
            if self._trace
            else "This host sends no trace, so all such calls count as one task."
        )
        refusal = self._refusal(f"{cause} for one task. {why} Stop, and tell your person.")
        return replace(refusal, retry_after=None, is_final=True)

    def _refusal(self, why: str) -> Refusal:
        return Refusal(
            RefusalType.BUDGET_EXCEEDED,
            f"{why} The budget renews at {self._resets_at:%Y-%m-%d %H:%M} UTC.",
            retry_after=round((self._resets_at - datetime.now(UTC)).total_seconds()),
            details={"budget": self._name},
        )


def period_of(period: str, now: datetime) -> tuple[datetime, datetime]:
    """Return the start and the end of the calendar period around `now`. Weeks begin on Monday."""
    hour = now.replace(minute=0, second=0, microsecond=0)
    day = hour.replace(hour=0)
    monday, first = day - timedelta(days=day.weekday()), day.replace(day=1)
    return {
        "hour": (hour, hour + timedelta(hours=1)),
        "day": (day, day + timedelta(days=1)),
        "week": (monday, monday + timedelta(days=7)),
        "month": (first, (first + timedelta(days=31)).replace(day=1)),
    }[period]
