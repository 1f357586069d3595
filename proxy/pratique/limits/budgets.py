"""Charges calls to budgets. The cost is reserved with the intent, so no race can overspend."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from pratique.core.caller import Caller
from pratique.core.digests import value_digest
from pratique.core.refusals import Refusal, RefusalType
from pratique.store import quotas
from pratique.store.reservations import Ending
from pratique.store.transactions import Transaction
from pratique.workspace.settings import BudgetSettings

MILLIONTHS = 1_000_000


@dataclass(frozen=True)
class BudgetHold:
    """Reserves a call's greatest possible cost, and refunds the attempts that were not made."""

    name: str
    budget: BudgetSettings
    account: str
    resets_at: datetime
    price: Decimal
    attempts: int
    """The request may be sent at most this many times."""

    @classmethod
    def of(
        cls, name: str, budget: BudgetSettings, caller: Caller, price: Decimal, attempts: int
    ) -> "BudgetHold":
        start, end = period_of(budget.period, datetime.now(UTC))
        holder = caller.key if budget.per == "caller" else [caller.issuer, caller.tenant]
        account = value_digest([name, holder, budget.period, start.isoformat()])
        return cls(name, budget, account, end, price, attempts)

    def place(self, tx: Transaction) -> None:
        total = quotas.spent(tx, self.account) + self._cost(self.attempts)
        if total > self.budget.amount * MILLIONTHS:
            message = (
                f"This call costs {self.price}, more than is left of the budget {self.name}. "
                f"It renews at {self.resets_at:%Y-%m-%d %H:%M} UTC."
            )
            wait = (self.resets_at - datetime.now(UTC)).total_seconds()
            raise Refusal(
                RefusalType.BUDGET_EXCEEDED,
                message,
                retry_after=round(wait),
                details={"budget": self.name},
            )
        self._spend(tx, self.attempts)

    def settle(self, tx: Transaction, ending: Ending) -> None:
        if ending.attempts != self.attempts:
            self._spend(tx, ending.attempts - self.attempts)

    def _cost(self, attempts: int) -> int:
        return int(self.price * MILLIONTHS) * attempts

    def _spend(self, tx: Transaction, attempts: int) -> None:
        quotas.spend(tx, self.account, self._cost(attempts), self.resets_at.timestamp())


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
