"""Streams the evidence as a CSV or JSON Lines file, reading one page of records at a time."""

import csv
import io
from collections.abc import AsyncIterator, Iterable

from starlette.responses import StreamingResponse

from pratique.console.access import Access
from pratique.core import strictjson
from pratique.core.jsonrpc import member
from pratique.core.people import author_of
from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.evidence import queries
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
)


def download(
    services: Services, wanted: queries.Filter, access: Access, path: str
) -> StreamingResponse:
    """Return the matching records in the format that `path` names, which is one of `FORMATS`."""

    async def parts() -> AsyncIterator[bytes]:
        if is_csv := path.endswith(".csv"):
            # Without the byte order mark, a spreadsheet guesses the encoding.
            yield "\ufeff".encode() + _csv([COLUMNS])
        async for page in queries.pages(services.store, wanted):
            records = [record.to_json() for record in page if access.sees(record.fields)]
            if is_csv:
                names = await services.people.named_in(records)
                named = ({**each, "person": names.of(author_of(each) or "")} for each in records)
                yield _csv(map(_cells, named))
            else:
                yield b"".join(strictjson.dumps(each) + b"\n" for each in records)

    headers = {"content-disposition": f"attachment; filename=pratique-{path[1:]}"}
    return StreamingResponse(parts(), headers=headers, media_type=FORMATS[path])


def _cells(record: Object) -> list[str]:
    """Return a record's cells, escaped so that a spreadsheet reads none as a formula."""
    values = (
        member(record, *column.split(".")[:-1]).get(column.split(".")[-1]) for column in COLUMNS
    )
    texts = (one_line("" if value is None else str(value), 4096) for value in values)
    return [
        f"'{text}" if text.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else text
        for text in texts
    ]


def _csv(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue().encode()
