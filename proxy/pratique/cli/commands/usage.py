"""The `pratique usage` command."""

from dataclasses import asdict
from typing import Annotated, Literal

import typer

from pratique.cli.options import JsonOption
from pratique.cli.output import print_report, say
from pratique.cli.running import with_services
from pratique.cli.workspace import WorkspaceOption
from pratique.core.text import with_currency
from pratique.evidence.queries import Filter
from pratique.evidence.usage import usage
from pratique.workspace.quantities import moment_of


def show_usage(
    by: Annotated[
        Literal["tenant", "caller", "upstream", "tool", "trace"],
        typer.Option(help="What to total by."),
    ] = "tool",
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Such as 7d or 2026-12-01.")
    ] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    wanted = Filter(kind="receipt", since=moment_of(since) if since else None)
    totals = with_services(workspace, lambda services: usage(services.store, by, wanted))
    if as_json:
        print_report(by=by, totals=[asdict(total) for total in totals])
        return
    say((f"{'calls':>9} {'attempts':>9} {'cost':>16}  {by}", "dim"))
    for total in totals:
        cost = with_currency(f"{total.cost:,}", total.currency)
        say(f"{total.calls:>9,} {total.attempts:>9,} {cost:>16}  ", total.name or ("none", "dim"))
