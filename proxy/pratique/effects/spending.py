"""What has been spent of each budget. An amount is reserved with the intent, so racing calls can't overspend."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from sqlalchemy import Connection, insert, select, update

from pratique.core.caller import Caller
from pratique.core.digests import value_digest
from pratique.core.refusals import Refusal, RefusalType
from pratique.effects.stakes import Ending
from pratique.store.tables import spending as table
from pratique.workspace.settings import Budget

MILLIONTHS = 1_000_000


@dataclass(frozen=True)
class Reservation:
    name: str
    budget: Budget
    account: str
    resets_at: datetime
    price: Decimal
    attempts: int
    """The most times that the request may be sent."""

    @classmethod
    def of(cls, name: str, budget: Budget, caller: Caller, price: Decimal, attempts: int) -> "Reservation":
        start, end = period_of(budget.period, datetime.now(UTC))
        holder = caller.key if budget.per == "caller" else [caller.issuer, caller.tenant]
        return cls(name, budget, value_digest([name, holder, budget.period, start.isoformat()]), end, price, attempts)

    def place(self, connection: Connection) -> None:
        spent = connection.scalar(select(table.c.amount).where(table.c.id == self.account))
        if (spent or 0) + self._cost(self.attempts) > self.budget.amount * MILLIONTHS:
            when = f"{self.resets_at:%Y-%m-%d %H:%M} UTC"
            message = f"This call costs {self.price}, more than is left of the budget {self.name}. It renews at {when}."
            wait = (self.resets_at - datetime.now(UTC)).total_seconds()
            raise Refusal(RefusalType.BUDGET_EXCEEDED, message, retry_after=round(wait), details={"budget": self.name})
        if spent is None:
            connection.execute(insert(table).values(id=self.account, amount=0, expires_at=self.resets_at.timestamp()))
        self._add(connection, self._cost(self.attempts))

    def settle(self, connection: Connection, ending: Ending) -> None:
        if ending.attempts != self.attempts:
            self._add(connection, self._cost(ending.attempts - self.attempts))

    def _cost(self, attempts: int) -> int:
        return int(self.price * MILLIONTHS) * attempts

    def _add(self, connection: Connection, amount: int) -> None:
        connection.execute(update(table).where(table.c.id == self.account).values(amount=table.c.amount + amount))


def period_of(period: str, now: datetime) -> tuple[datetime, datetime]:
    """By the calendar. A week begins on Monday."""
    hour = now.replace(minute=0, second=0, microsecond=0)
    day = hour.replace(hour=0)
    monday, first = day - timedelta(days=day.weekday()), day.replace(day=1)
    return {
        "hour": (hour, hour + timedelta(hours=1)),
        "day": (day, day + timedelta(days=1)),
        "week": (monday, monday + timedelta(days=7)),
        "month": (first, (first + timedelta(days=31)).replace(day=1)),
    }[period]
