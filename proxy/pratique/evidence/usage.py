"""Totals the calls and their cost from the receipts."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from pratique.core.strictjson import Object
from pratique.evidence import queries
from pratique.store.store import Store

GROUPINGS: dict[str, Callable[[Object], str | None]] = {
    "tenant": lambda record: record["caller"]["tenant"],
    "caller": lambda record: "/".join(
        filter(None, (record["caller"]["tenant"], record["caller"]["subject"]))
    ),
    "upstream": lambda record: record["upstream"],
    "tool": lambda record: f"{record['upstream']}/{record['target']['name']}",
    "trace": lambda record: record["trace_id"],
}


@dataclass
class Total:
    name: str | None
    currency: str | None
    calls: int = 0
    attempts: int = 0
    cost: Decimal = Decimal(0)


async def usage(store: Store, grouping: str, wanted: queries.Filter) -> list[Total]:
    """Return a total for each name and currency, so that no two currencies are added up."""
    totals: dict[tuple[str | None, str | None], Total] = {}
    async for page in queries.pages(store, wanted):
        for fields in (record.fields for record in page):
            if fields.get("kind") == "receipt" and fields.get("attempts"):
                key = GROUPINGS[grouping](fields), fields.get("currency")
                total = totals.setdefault(key, Total(*key))
                total.calls += 1
                total.attempts += fields["attempts"]
                total.cost += fields.get("cost", 0)
    return sorted(totals.values(), key=lambda total: (-total.cost, -total.calls))
