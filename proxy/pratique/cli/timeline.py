"""Prints what one person did, with one entry for each call or act."""

from collections.abc import AsyncIterator, Mapping
from datetime import UTC

from msgspec.structs import asdict

from pratique.cli.output import say
from pratique.core.people import PeopleNames, author_of
from pratique.core.text import one_line
from pratique.evidence.people import People
from pratique.evidence.queries import StoredRecord, finished
from pratique.evidence.reading import Record, read
from pratique.evidence.records import RecordKind
from pratique.store.payloads import Payloads

STYLES = {
    "ok": "green",
    "refused": "red",
    "error": "red",
    "tool-error": "yellow",
    "unknown": "bold yellow",
}
SHORT_ARGUMENTS = 120

_UNDER = " " * len("09:30:00  tool-error  ")


async def print_timeline(
    pages: AsyncIterator[list[StoredRecord]], payloads: Payloads, people: People
) -> None:
    heading = None
    async for page in pages:
        calls = {each.call_id for each in page if each.call_id}
        arguments = await payloads.arguments(calls, SHORT_ARGUMENTS + 1)
        ended = await finished(payloads.store, calls)
        names = await people.named_in(each.fields for each in page)
        for stored in page:
            record = read(stored.fields)
            if record is None:
                print_damaged(stored)
            elif not (record.kind is RecordKind.INTENT and record.operation_id in ended):
                # A name may stand for several people, so the heading says whose entries follow.
                person = names.label(author_of(stored.fields))
                its = f"{person} on {record.time.astimezone(UTC):%A %Y-%m-%d}, in UTC"
                if its != heading:
                    say((heading := its, "bold"))
                _print_entry(record, arguments, names)


def print_damaged(stored: StoredRecord) -> None:
    text = f"The record at position {stored.position} is damaged. Run: pratique log verify"
    say((text, "red"))


def _print_entry(record: Record, arguments: Mapping[str, str], names: PeopleNames) -> None:
    what = "running" if record.kind is RecordKind.INTENT else record.act or record.outcome or "task"
    host = " ".join(filter(None, (record.host.name, record.host.version))) or record.who.client
    name = (record.target and record.target.name) or record.method or record.approval_id
    say(
        (f"{record.time.astimezone(UTC):%H:%M:%S}  ", "dim"),
        (f"{what:<10}  ", STYLES.get(what, "")),
        one_line(" ".join(filter(None, (record.upstream, name, record.state)))),
        f"  through {one_line(host)}" if host else "",
        (f"  {record.operation_id or ''}", "dim"),
    )
    given = arguments.get(record.operation_id or "", "{}") if record.is_call else "{}"
    if given != "{}":
        say(one_line(given, SHORT_ARGUMENTS), margin=_UNDER)
    if approvers := [names.label(asdict(each)) for each in record.approvers]:
        how = " with an allowance" if record.allowance else ""
        say(f"approved by {' and '.join(approvers)}{how}", margin=_UNDER)
    if why := ": ".join(filter(None, (record.refusal or record.found, record.reason))):
        say(one_line(why), margin=_UNDER)
