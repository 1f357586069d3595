"""`pratique log`."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pratique.cli.options import JsonOption, WorkspaceOption, find_workspace, moment_of
from pratique.cli.output import NEEDS_ATTENTION, count, print_json, say
from pratique.cli.progress import progress_bar
from pratique.cli.running import with_services, with_store
from pratique.core import strictjson
from pratique.core.text import one_line
from pratique.manage.mistake import Mistake

if TYPE_CHECKING:
    from pratique.evidence.queries import Filter, Record
    from pratique.evidence.verify import Report
    from pratique.store.store import Store

app = typer.Typer(help="Read and verify the evidence.")

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="The operation.")]

_Kind = StrEnum("_Kind", ["refusal", "intent", "receipt", "task", "act"])
_Outcome = StrEnum("_Outcome", ["ok", "tool-error", "error", "refused", "cancelled", "unknown"])
_STYLES = {"ok": "green", "refused": "red", "error": "red", "tool-error": "yellow", "unknown": "bold yellow"}
_FOLLOW_EVERY = 0.25


@app.callback(invoke_without_command=True)
def log(
    context: typer.Context,
    workspace: WorkspaceOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each record as one line of JSON.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing records as they come.")] = False,
    limit: Annotated[
        int | None,
        typer.Option("--limit", "-n", min=0, metavar="N", help="Only the newest N. By default 50, or all with --json."),
    ] = None,
    upstream: Annotated[str | None, typer.Option(metavar="NAME", help="Only this upstream.")] = None,
    target: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool or other target.")] = None,
    caller: Annotated[str | None, typer.Option(metavar="SUBJECT", help="Only this caller's calls and acts.")] = None,
    kind: Annotated[_Kind | None, typer.Option(help="Only this kind of record.")] = None,
    outcome: Annotated[_Outcome | None, typer.Option(help="Only this outcome.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="Such as 15m, 7d or 2026-12-25T09:30Z.")] = None,
) -> None:
    if context.invoked_subcommand:
        context.meta["pratique.json"] = as_json
        return

    from pratique.evidence.queries import Filter

    wanted = Filter(kind, outcome, upstream, caller, target, moment_of(since) if since else None)
    limit = 50 if limit is None and not as_json else limit
    with_store(workspace, lambda store: _print_records(store, wanted, limit, follow, as_json))


@app.command()
def show(
    context: typer.Context, operation_id: IdArgument, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """Print who asked, who approved, why it was held, the arguments and the outcome."""
    from pratique.cli.values import print_value
    from pratique.manage.audit import account_of

    account = with_services(find_workspace(workspace), lambda services: account_of(services, operation_id))
    if as_json or context.meta["pratique.json"]:
        print_json(account.to_json())
    else:
        for record in account.records:
            _print_line(record)
            for name, value in _leaves(record.to_json()):
                say((f"{name:<21} ", "dim"), value, margin="  ")
        for name, payload in account.payloads.items():
            say(
                (name, "bold"),
                ("  match the record's digest", "green") if payload.matches else ("  DO NOT MATCH", "red"),
            )
            print_value(payload.value, "  ")
        if "arguments" not in account.payloads:
            say(("The arguments were not kept, or have been erased.", "dim"))
    if not all(payload.matches for payload in account.payloads.values()):
        raise typer.Exit(NEEDS_ATTENTION)


@app.command()
def resolve(
    operation_id: IdArgument,
    happened: Annotated[bool, typer.Option("--happened/--did-not-happen", help="What you have found out.")],
    workspace: WorkspaceOption = None,
) -> None:
    """Settle an unknown outcome. A call that did not happen may then be sent again."""
    from pratique.manage import audit

    with_services(find_workspace(workspace), lambda services: audit.resolve(services, operation_id, happened=happened))
    say("Recorded that it happened." if happened else "Recorded that it did not happen. It may be sent again.")


@app.command()
def erase(
    operation_id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    before: Annotated[str | None, typer.Option(metavar="WHEN", help="Of all operations before then.")] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Erase stored arguments and results. The records stay, and still verify."""
    from pratique.manage import audit

    if (operation_id is None) == (before is None):
        raise Mistake("Give either an operation's id or --before.")
    what = operation_id or moment_of(before or "")
    erased = with_services(find_workspace(workspace), lambda services: audit.erase(services, what))
    say(f"Erased {count(erased, 'payload')}.")


@app.command()
def export(
    cursor: Annotated[Path, typer.Option(metavar="FILE", help="Remembers how far the last run got.")],
    workspace: WorkspaceOption = None,
) -> None:
    """Print as JSON lines the records that no earlier run has printed, for a SIEM. After a crash, some may repeat."""
    from pratique.evidence import queries
    from pratique.workspace.files import replace_file

    async def work(store: "Store") -> None:
        async for page in queries.pages(store, queries.Filter(), int(last)):
            for record in page:
                print_json(record.to_json(), compact=True)
            replace_file(find_workspace(workspace), str(cursor.absolute()), f"{page[-1].position}\n")

    last = cursor.read_text(errors="replace").strip() if cursor.exists() else "0"
    if not (last.isascii() and last.isdecimal()):
        raise Mistake(f"{cursor} is no cursor, and was left as it is. Name a new file.")
    with_store(workspace, work)


@app.command()
def verify(context: typer.Context, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Check that no record was edited, removed or reordered. The exit status is 1 if one was."""
    report = with_store(workspace, lambda store: _verify(store, find_workspace(workspace).state()))
    checkpoint = report.checkpoint
    if as_json or context.meta["pratique.json"]:
        signed = {"number": checkpoint.number, "time": checkpoint.time} if checkpoint.number else None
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
    if report.faults:
        raise typer.Exit(NEEDS_ATTENTION)


async def _verify(store: "Store", state: Path) -> "Report":
    from pratique.evidence.verify import verify
    from pratique.keys.keyring import Keyring

    with progress_bar("Verifying") as progress:
        return await verify(store, Keyring.open(state), progress)


async def _print_records(store: "Store", wanted: "Filter", limit: int | None, follow: bool, as_json: bool) -> None:
    import asyncio

    from pratique.evidence import queries

    until = await queries.last_position(store)
    after = 0 if limit is None else await queries.position_before(store, wanted, limit, until)
    printed = 0
    while True:
        while page := await queries.between(store, wanted, after, until):
            for record in page:
                if as_json:
                    print_json(record.to_json(), compact=True)
                else:
                    _print_line(record)
            after = page[-1].position
            printed += len(page)
        if not follow:
            break
        await asyncio.sleep(_FOLLOW_EVERY)
        after, until = until, await queries.last_position(store)
    if not printed and not as_json:
        say("No record matches." if until else "Nothing has been recorded yet.", err=True)


def _print_line(record: "Record") -> None:
    fields = dict(_leaves(record.fields))
    if not fields:
        say((f"The record at position {record.position} is damaged. Run: pratique log verify", "red"))
        return

    def first(*names: str) -> str:
        return one_line(next((fields[name] for name in names if name in fields), ""))

    what = first("outcome", "act", "kind")
    cells = [first("caller.subject", "by"), first("upstream"), first("target.name", "method")]
    why = ": ".join(filter(None, [first("refusal", "state"), first("reason")])) or (
        first("observed") and f"would {first('observed')}"
    )
    say(
        (f"{first('time')[:19]}Z  {first('operation_id') or '-'}  ", "dim"),
        (f"{what:<10}  ", _STYLES.get(what, "")),
        "  ".join(filter(None, [*cells, why])),
    )


def _leaves(fields: dict[str, Any], prefix: str = "") -> list[tuple[str, str]]:
    """Each value that is not empty, as text under its dotted name."""
    leaves = []
    for name, value in fields.items():
        if isinstance(value, dict):
            leaves += _leaves(value, f"{prefix}{name}.")
        elif value not in (None, "", []):
            leaves.append((prefix + name, value if isinstance(value, str) else strictjson.dumps(value).decode()))
    return leaves
