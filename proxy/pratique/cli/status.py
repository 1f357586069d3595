"""`pratique status` and `pratique check`."""

import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from pratique.cli.options import JsonOption, NoSurveyOption, WorkspaceOption, find_workspace
from pratique.cli.output import NEEDS_ATTENTION, Part, count, print_json, say, warn
from pratique.cli.progress import showing_progress
from pratique.cli.running import with_services

if TYPE_CHECKING:
    from pratique.manage.check import Checked
    from pratique.manage.review import Review
    from pratique.manage.status import Status
    from pratique.runtime.services import Services
    from pratique.workspace.settings import Upstream

_OK: Part = ("ok       ", "green")
_WAITING: Part = ("waiting  ", "bold yellow")
_FAILED: Part = ("failed   ", "bold red")
_UNDER = " " * 11


def status(
    reasons: Annotated[bool, typer.Option("--reasons", help="Say why each feature is not native.")] = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Show the servers, the upstreams and what waits for a person. This contacts no upstream."""
    from pratique.manage.reports import status_json
    from pratique.manage.status import status

    folder = find_workspace(workspace)
    found = with_services(folder, status)
    if as_json:
        print_json(status_json(found))
    else:
        say(str(folder.root), margin=_label("workspace"))
        _print_status(found, reasons)
    if found.needs_attention:
        raise typer.Exit(NEEDS_ATTENTION)


def check(
    no_survey: NoSurveyOption = False,
    release: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="Or `published`. By default, the files.")
    ] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Try the files, policy, secrets, issuers and each upstream, and say what to do about each failure."""
    from pratique.manage.check import check
    from pratique.manage.releases.standing import find_release
    from pratique.manage.reports import check_json

    async def work(services: "Services") -> "Checked":
        with showing_progress() as progress:
            chosen = await find_release(services, release) if release else None
            return await check(services, survey=not no_survey, release=chosen, progress=progress)

    checked = with_services(find_workspace(workspace), work)
    if as_json:
        print_json(check_json(checked))
    else:
        _print_checked(checked)
    if checked.needs_attention:
        raise typer.Exit(NEEDS_ATTENTION)


def _print_status(status: "Status", reasons: bool) -> None:
    from pratique.cli.capabilities import print_statement
    from pratique.manage.capabilities import pairings
    from pratique.manage.naming import short
    from pratique.workspace.settings import OBSERVING

    release = status.release
    if release:
        say(short(release.digest), margin=_label("release"))
        for warning in status.warnings:
            say((warning, "bold yellow"), margin=_UNDER)
        if release.settings.mode == "observe":
            say((OBSERVING, "bold red"), margin=_label("mode"))
        issuers = release.settings.auth.issuers if release.settings.auth else ()
        say(", ".join(each.issuer for each in issuers) or "local mode: this machine only", margin=_label("callers"))
    else:
        say(("none, because the files are broken", "bold red"), margin=_label("release"))
        _print_lines(status.problems)
    if not status.servers:
        say("none is running. Start one with: pratique serve", margin=_label("server"))
    for server in status.servers:
        is_current = release and server.release == release.digest
        serves = "this release" if is_current else f"release {short(server.release or 'none')}"
        say(f"{server.url or 'stdio'}, process {server.pid}, serves {serves}", margin=_label("server"))
        if server.problem:
            say(("It could not load the last edit:", "red"), margin=_UNDER)
            _print_lines([server.problem])
    for review in status.reviews if release else ():
        assert release
        _print_upstream(review, release.settings.upstreams[review.upstream])
        print_statement(pairings(release, review.upstream), reasons=reasons)
    if status.pending:
        say()
        say(
            (f"{count(status.pending, 'call waits', 'calls wait')} for approval.", "bold yellow"),
            " Run: pratique approvals list",
        )
    _print_unknown(status)


def _print_upstream(review: "Review", upstream: "Upstream") -> None:
    from pratique.cli.findings import tally
    from pratique.workspace.quantities import format_duration

    say()
    say((review.upstream, "bold"), "  ", (upstream.url or shlex.join(upstream.command or ()), "dim"))
    say(tally(review.pins) or "nothing", margin=_label("  approved"))
    if review.waiting:
        say((_waiting(review), "yellow"), margin=_label("  waiting"))
    for state in ("rejected", "revoked"):
        if closed := [entry.descriptor.key for entry in review.entries if entry.closed == state]:
            say(tally(closed), margin=_label(f"  {state}"))
    if not review.is_bound:
        say(("Nothing is served until the origin is approved.", "yellow"), margin=_UNDER)
    limits = (
        f"{name} {format_duration(getattr(upstream, name))}" for name in ("deadline", "startup", "recheck", "idle")
    )
    say(", ".join(limits), margin=_label("  times"))


def _print_unknown(status: "Status") -> None:
    if not status.unknown:
        return
    say()
    say(("Unknown outcomes.", "bold yellow"), " These calls may or may not have had their effect, newest first:")
    for record in status.unknown:
        fields = record.fields
        call = f"{fields.get('upstream')} {(fields.get('target') or {}).get('name', '')}"
        say(f"{fields.get('time', '')[:19]}Z  {fields.get('operation_id')}  {call}", margin="  ")
    say("For one: ", ("pratique log show ID", "cyan"), "   To settle it: ", ("pratique log resolve ID", "cyan"))


def _print_checked(checked: "Checked") -> None:
    for each in checked.checks:
        say(each.subject, margin=_FAILED if each.problems else _OK)
        _print_lines([*each.problems, *each.advice])
    for review in checked.reviews:
        revisions = " and ".join(survey.revision for survey in review.surveys)
        margin = _FAILED if review.outage else _WAITING if review.waiting else _OK
        say(f"upstream {review.upstream}", (f"  speaks {revisions}" if revisions else "", "dim"), margin=margin)
        _print_lines([review.outage.message] if review.outage else [])
        _print_lines([f"Not approved: {_waiting(review)}"] if review.waiting else [])
    for warning in checked.warnings:
        warn(warning)


def _waiting(review: "Review") -> str:
    from pratique.cli.findings import tally, title

    keys = list(dict.fromkeys(entry.descriptor.key for entry in review.waiting))
    what = tally(keys) if len(keys) > 4 else ", ".join(map(title, keys))
    return f"{what}. Run: pratique review {review.upstream}"


def _print_lines(texts: Iterable[str]) -> None:
    for text in texts:
        for line in text.split("\n"):
            say(line, margin=_UNDER)


def _label(text: str) -> Part:
    return text.ljust(len(_UNDER)), "dim"
