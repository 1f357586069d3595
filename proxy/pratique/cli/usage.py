"""`pratique usage`."""

from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from pratique.cli.options import JsonOption, WorkspaceOption, find_workspace, moment_of
from pratique.cli.output import print_json, say
from pratique.cli.running import with_services

_Grouping = StrEnum("_Grouping", ["tenant", "caller", "upstream", "tool", "trace"])


def usage(
    by: Annotated[_Grouping, typer.Option(help="What to total by.")] = _Grouping.tool,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="Such as 7d or 2026-12-01.")] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Total the calls that were sent and their cost, counting every attempt."""
    from pratique.evidence.queries import Filter
    from pratique.evidence.usage import usage
    from pratique.manage.reports import report

    wanted = Filter(kind="receipt", since=moment_of(since) if since else None)
    totals = with_services(find_workspace(workspace), lambda services: usage(services.store, by, wanted))
    if as_json:
        print_json(report(by=by, totals=[{"name": name, **asdict(total)} for name, total in totals.items()]))
        return
    say((f"{'calls':>9} {'attempts':>9} {'cost':>12}  {by}", "dim"))
    for name, total in totals.items():
        say(f"{total.calls:>9,} {total.attempts:>9,} {total.cost:>12,}  ", name or ("none", "dim"))
