"""The budget step: what a call costs, and which budgets it is reserved from."""

from decimal import Decimal

from pratique.core.exchange import Operation
from pratique.effects.spending import Reservation
from pratique.effects.stakes import Stake
from pratique.gate.parts import Parts

FREE = Decimal(0)


def price_of(parts: Parts, operation: Operation) -> Decimal:
    prices = parts.upstream.prices
    if not prices or not operation.method.invokes:
        return FREE
    return prices.get(operation.name, prices.get("*", FREE))


def reservations(parts: Parts, operation: Operation, price: Decimal, attempts: int) -> list[Stake]:
    if not price:
        return []
    caller = operation.caller
    return [
        Reservation.of(name, budget, caller, price, attempts)
        for name, budget in parts.release.settings.budgets.items()
        if parts.name in (budget.upstreams or [parts.name]) and caller.tenant in (budget.tenants or [caller.tenant])
    ]
