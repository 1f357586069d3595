"""The `pratique log` commands, which read and verify the evidence."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from pratique.cli.options import JsonOption, SinceOption, UpstreamFilter
from pratique.cli.output import count, exit_if, print_json, say
from pratique.cli.progress import progress_bar
from pratique.cli.running import with_services, with_state
from pratique.cli.timeline import STYLES, print_damaged, print_timeline
from pratique.cli.values import print_value
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.core import strictjson
from pratique.core.errors import UsageError
from pratique.core.people import PeopleNames, author_of
from pratique.core.text import one_line
from pratique.evidence import queries
from pratique.evidence.people import People
from pratique.evidence.queries import Filter, StoredRecord
from pratique.evidence.verify import verify
from pratique.manage.diagnose import audit
from pratique.runtime.state import OpenState
from pratique.store.payloads import Payloads
from pratique.store.records import last_position, position_before
from pratique.store.store import Store
from pratique.workspace.files import replace_file
from pratique.workspace.quantities import moment_of

app = typer.Typer()

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="The operation.")]

_FOLLOW_EVERY = 0.25


@app.callback(invoke_without_command=True)
def log(
    context: typer.Context,
    workspace: WorkspaceOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each record as one line of JSON.")
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on printing records as they come.")
    ] = False,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            "-n",
            min=0,
            metavar="N",
            help="Only the newest N. By default 50, or all with --json.",
        ),
    ] = None,
    upstream: UpstreamFilter = None,
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this tool or other target.")
    ] = None,
    caller: Annotated[
        str | None, typer.Option(metavar="WHO", help="Only this subject, name or address.")
    ] = None,
    kind: Annotated[
        Literal["refusal", "intent", "receipt", "task", "act"] | None,
        typer.Option(help="Only this kind of record."),
    ] = None,
    outcome: Annotated[
        Literal["ok", "tool-error", "error", "refused", "cancelled", "unknown", "unresolved"]
        | None,
        typer.Option(help="Only this outcome."),
    ] = None,
    since: SinceOption = None,
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Only what came before then.")
    ] = None,
    client: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this OAuth client, or this host.")
    ] = None,
    timeline: Annotated[
        bool,
        typer.Option(
            "--timeline", help="With --caller: each call once, with its arguments and approvers."
        ),
    ] = False,
) -> None:
    if context.invoked_subcommand:
        context.meta["pratique.json"] = as_json
        return

    if timeline and (caller is None or as_json):
        raise UsageError("--timeline needs --caller, and has no JSON form.")
    if until and follow:
        raise UsageError("Give either --until or --follow.")
    start, end = (moment_of(text) if text else None for text in (since, until))
    wanted = Filter(kind, outcome, upstream, None, target, start, end, client=client)
    limit = 50 if limit is None and not as_json else limit

    async def work(state: OpenState) -> None:
        people = People(state.store, state.keyring)
        theirs = replace(wanted, subject=await people.subjects_for(caller))
        pages = _matching(state.store, theirs, limit, follow, as_json)
        if timeline:
            await print_timeline(pages, Payloads(state.store, state.keyring), people)
            return
        async for page in pages:
            names = await people.named_in(() if as_json else (each.fields for each in page))
            for record in page:
                if as_json:
                    print_json(record.to_json(), compact=True)
                else:
                    _print_line(record, names)

    with_state(workspace, work)


@app.command()
def show(
    context: typer.Context,
    operation_id: IdArgument,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print who asked, who approved, why it was held, the arguments and the outcome."""

    account = with_services(workspace, audit.account_of, operation_id)
    if as_json or context.meta["pratique.json"]:
        print_json(account.to_json())
    else:
        for record in account.records:
            _print_line(record, account.names)
            for name, value in _leaves(record.to_json()):
                say((f"{name:<21} ", "dim"), value, margin="  ")
        for person in account.names.people:
            say(("person  ", "bold"), account.names.label(person))
        for name, payload in account.payloads.items():
            say(
                (name, "bold"),
                ("  match the record's digest", "green")
                if name not in account.altered
                else ("  DO NOT MATCH", "red"),
            )
            print_value(payload, "  ")
        if "arguments" not in account.payloads:
            say(("The arguments were not kept, or have been erased.", "dim"))
    exit_if(account.altered)


@app.command()
def resolve(
    operation_id: IdArgument,
    happened: Annotated[
        bool, typer.Option("--happened/--did-not-happen", help="What you have found out.")
    ],
    workspace: WorkspaceOption = None,
) -> None:
    """Settle an unknown outcome. A call that did not happen may then be sent again."""

    with_services(workspace, audit.resolve, operation_id, happened=happened)
    say(
        "Recorded that it happened."
        if happened
        else "Recorded that it did not happen. It may be sent again."
    )


@app.command()
def erase(
    operation_id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    before: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Of all operations before then.")
    ] = None,
    caller: Annotated[
        str | None,
        typer.Option(metavar="WHO", help="Of this person's calls, and their name and address."),
    ] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Erase stored arguments and results. The records stay, and still verify."""

    if [operation_id, before, caller].count(None) != 2:
        raise UsageError("Give either an operation's id or --before or --caller.")
    if caller is not None:
        names, payloads = with_services(workspace, audit.erase_person, caller)
        say(f"Erased {count(names, 'name')} and {count(payloads, 'payload')}.")
        return
    what = operation_id or moment_of(before or "")
    erased = with_services(workspace, audit.erase, what)
    say(f"Erased {count(erased, 'payload')}.")


@app.command()
def export(
    cursor: Annotated[
        Path, typer.Option(metavar="FILE", help="Remembers how far the last run got.")
    ],
    workspace: WorkspaceOption = None,
) -> None:
    """Print as JSON lines the records that no earlier run has printed, for a SIEM. After a crash,
    some may repeat.
    """

    async def work(state: OpenState) -> None:
        async for page in queries.pages(state.store, Filter(), int(last)):
            for record in page:
                print_json(record.to_json(), compact=True)
            replace_file(
                find_workspace(workspace), str(cursor.absolute()), f"{page[-1].position}\n"
            )

    last = cursor.read_text(errors="replace").strip() if cursor.exists() else "0"
    if not (last.isascii() and last.isdecimal()):
        raise UsageError(f"{cursor} is no cursor, and was left as it is. Name a new file.")
    with_state(workspace, work)


@app.command("verify")
def verify_evidence(
    context: typer.Context, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """Check that no record was edited, removed or reordered. The exit status is 1 if one was."""
    with progress_bar("Verifying") as progress:
        report = with_state(workspace, lambda state: verify(state.store, state.keyring, progress))
    checkpoint = report.checkpoint
    if as_json or context.meta["pratique.json"]:
        signed = (
            {"number": checkpoint.number, "time": checkpoint.time} if checkpoint.number else None
        )
        print_json({"ok": not report.faults, **asdict(report), "checkpoint": signed})
    elif report.faults:
        say(("The evidence does not verify.", "bold red"))
        for fault in report.faults:
            say(fault.message, margin="  ")
    else:
        extent = f"{count(report.records, 'record')} in {count(report.chains, 'chain')}"
        say(("The evidence verifies: ", "green"), f"{extent}.")
        if checkpoint.number:
            say(f"Checkpoint {checkpoint.number} was signed at {checkpoint.time}.")
        if report.unsigned:
            say(f"Chained, but not signed yet: the newest {count(report.unsigned, 'record')}.")
    exit_if(report.faults)


async def _matching(
    store: Store, wanted: Filter, limit: int | None, follow: bool, as_json: bool
) -> AsyncIterator[list[StoredRecord]]:
    """Yield the pages to print. If there are none, say so."""
    until = await store.read(last_position)
    after = 0 if limit is None else await store.read(partial(position_before, wanted, limit, until))
    has_any = False
    while True:
        while page := await queries.between(store, wanted, after, until):
            yield page
            after, has_any = page[-1].position, True
        if not follow:
            break
        await asyncio.sleep(_FOLLOW_EVERY)
        after, until = until, await store.read(last_position)
    if not has_any and not as_json:
        say("No record matches." if until else "Nothing has been recorded yet.", err=True)


def _print_line(record: StoredRecord, names: PeopleNames) -> None:
    fields = dict(_leaves(record.fields))
    if not fields:
        print_damaged(record)
        return

    def first(*names: str) -> str:
        return one_line(next((fields[name] for name in names if name in fields), ""))

    what = first("outcome", "act", "kind")
    detail = first("refusal", "state", "found") if first("found") != what else ""
    cells = [
        names.label(author_of(record.fields)),
        first("upstream"),
        first("target.name", "method"),
    ]
    why = ": ".join(filter(None, [detail, first("reason", "changes")])) or (
        first("observed") and f"would {first('observed')}"
    )
    say(
        (f"{first('time')[:19]}Z  {first('operation_id') or '-'}  ", "dim"),
        (f"{what:<10}  ", STYLES.get(what, "")),
        "  ".join(filter(None, [*cells, why])),
    )


def _leaves(fields: dict[str, Any], prefix: str = "") -> list[tuple[str, str]]:
    """Return each value that is not empty as text, paired with its dotted name."""
    leaves = []
    for name, value in fields.items():
        if isinstance(value, dict):
            leaves += _leaves(value, f"{prefix}{name}.")
        elif value not in (None, "", []):
            leaves.append(
                (
                    prefix + name,
                    value if isinstance(value, str) else strictjson.dumps(value).decode(),
                )
            )
    return leaves
