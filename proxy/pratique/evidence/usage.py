"""Totals the calls and their cost from the receipts."""

from collections import defaultdict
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
    calls: int = 0
    attempts: int = 0
    cost: Decimal = Decimal(0)


async def usage(store: Store, grouping: str, wanted: queries.Filter) -> dict[str | None, Total]:
    totals: dict[str | None, Total] = defaultdict(Total)
    async for page in queries.pages(store, wanted):
        for fields in (record.fields for record in page):
            if fields.get("kind") == "receipt" and fields.get("attempts"):
                total = totals[GROUPINGS[grouping](fields)]
                total.calls += 1
                total.attempts += fields["attempts"]
                total.cost += fields.get("cost", 0)
    return dict(sorted(totals.items(), key=lambda item: (-item[1].cost, -item[1].calls)))
