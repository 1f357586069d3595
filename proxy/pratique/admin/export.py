"""The evidence as a file, a page at a time."""

import csv
import io
from collections.abc import AsyncIterator, Iterable

from pratique.admin.pages import HEADERS
from pratique.core import strictjson
from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.evidence import queries
from pratique.net.asgi import Exchange
from pratique.store.store import Store

FORMATS = {"/export.jsonl": b"application/jsonl", "/export.csv": b"text/csv; charset=utf-8"}
COLUMNS = (
    *("time", "operation_id", "kind", "caller.subject", "caller.tenant", "upstream", "method", "target.name"),
    *("target.effect", "outcome", "refusal", "reason", "observed", "act", "by", "timings.total_ms", "digest"),
)


async def send(exchange: Exchange, store: Store, wanted: queries.Filter, path: str) -> None:
    async def parts() -> AsyncIterator[bytes]:
        if is_csv := path.endswith(".csv"):
            yield "\ufeff".encode() + _csv([COLUMNS])  # Without the mark, a spreadsheet guesses the encoding.
        async for page in queries.pages(store, wanted):
            records = [record.to_json() for record in page]
            yield _csv(map(_cells, records)) if is_csv else b"".join(strictjson.dumps(each) + b"\n" for each in records)

    disposition = b"content-disposition", b"attachment; filename=pratique-%b" % path[1:].encode()
    await exchange.respond_in_parts(FORMATS[path], [disposition, *HEADERS], parts())


def _cells(record: Object) -> list[str]:
    """No cell can be read as a formula."""
    values = (member(record, *column.split(".")[:-1]).get(column.split(".")[-1]) for column in COLUMNS)
    texts = (one_line("" if value is None else str(value), 4096) for value in values)
    return [f"'{text}" if text.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else text for text in texts]


def _csv(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue().encode()
