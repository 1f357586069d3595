"""Streams the evidence as a CSV or JSON Lines file, reading one page of records at a time."""

import csv
import io
from collections.abc import AsyncIterator, Iterable

from msgspec import Raw
from starlette.responses import StreamingResponse

from pratique.console.access import Access
from pratique.console.search import Search
from pratique.core import strictjson
from pratique.core.jsonrpc import member
from pratique.core.people import author_of
from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.evidence import queries
from pratique.evidence.queries import StoredRecord
from pratique.runtime.services import Services

FORMATS = {"/export.jsonl": "application/jsonl", "/export.csv": "text/csv; charset=utf-8"}
COLUMNS = (
    "time",
    "operation_id",
    "kind",
    "caller.subject",
    "caller.tenant",
    "upstream",
    "method",
    "target.name",
    "target.effect",
    "outcome",
    "refusal",
    "reason",
    "observed",
    "act",
    "by",
    "timings.total_ms",
    "digest",
    "person.name",
    "person.address",
    "arguments",
)
LONGEST_CELL = 4096

_AT_ONCE = 50
"""The arguments of this many records are in memory together. Each may be as large as a request."""


class Export(Search):
    arguments: bool = True


async def download(
    services: Services, export: Export, access: Access, path: str
) -> StreamingResponse:
    """Return the matching records in the format that `path` names, which is one of `FORMATS`."""
    wanted, is_csv = await export.wanted(services), path.endswith(".csv")

    async def lines(stored: list[StoredRecord]) -> bytes:
        calls = {each.call_id for each in stored if each.call_id and export.arguments}
        kept = await services.payloads.arguments(calls, LONGEST_CELL + 1 if is_csv else None)
        records = [(each.to_json(), kept.get(each.call_id or "")) for each in stored]
        if not is_csv:
            return b"".join(_json_line(*each) for each in records)
        names = await services.people.named_in(record for record, _ in records)
        return _csv(
            _cells({**record, "person": names.of(author_of(record) or ""), "arguments": arguments})
            for record, arguments in records
        )

    async def parts() -> AsyncIterator[bytes]:
        if is_csv:
            # Without the byte order mark, a spreadsheet guesses the encoding.
            yield "\ufeff".encode() + _csv([COLUMNS])
        async for page in queries.pages(services.store, wanted):
            seen = [record for record in page if access.sees(record.fields)]
            for start in range(0, len(seen), _AT_ONCE):
                yield await lines(seen[start : start + _AT_ONCE])

    headers = {"content-disposition": f"attachment; filename=pratique-{path[1:]}"}
    return StreamingResponse(parts(), headers=headers, media_type=FORMATS[path])


def _json_line(record: Object, arguments: str | None) -> bytes:
    return (
        strictjson.dumps({**record, "arguments": Raw(arguments)} if arguments else record) + b"\n"
    )


def _cells(record: Object) -> list[str]:
    """Return a record's cells, escaped so that a spreadsheet reads none as a formula."""
    values = (
        member(record, *column.split(".")[:-1]).get(column.split(".")[-1]) for column in COLUMNS
    )
    texts = (one_line("" if value is None else str(value), LONGEST_CELL) for value in values)
    return [
        f"'{text}" if text.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else text
        for text in texts
    ]


def _csv(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue().encode()
