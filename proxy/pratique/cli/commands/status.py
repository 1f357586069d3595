"""The `pratique status` and `pratique check` commands."""

import shlex
from collections.abc import Iterable
from typing import Annotated

import typer

from pratique.cli.capabilities import print_statement
from pratique.cli.findings import tally, title
from pratique.cli.options import JsonOption, NoSurveyOption
from pratique.cli.output import Part, count, exit_if, print_json, say, say_lines, warn
from pratique.cli.progress import showing_progress
from pratique.cli.running import with_services
from pratique.cli.workspace import WorkspaceOption, absolute_folder
from pratique.core.descriptors import Key
from pratique.core.strictjson import Object
from pratique.manage.diagnose.capabilities import pairings
from pratique.manage.diagnose.check import check
from pratique.manage.diagnose.status import Status, status, status_json
from pratique.manage.releases.published import find_release
from pratique.manage.review.naming import short
from pratique.manage.review.reviews import Review
from pratique.runtime.services import Services
from pratique.workspace.quantities import format_duration
from pratique.workspace.settings import OBSERVING, UpstreamSettings

_OK: Part = ("ok       ", "green")
_WAITING: Part = ("waiting  ", "bold yellow")
_FAILED: Part = ("failed   ", "bold red")
_UNDER = " " * 11


def show_status(
    reasons: Annotated[
        bool, typer.Option("--reasons", help="Say why each feature is not native.")
    ] = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    found = with_services(workspace, status)
    if as_json:
        print_json(status_json(found))
    else:
        say(str(absolute_folder(workspace)), margin=_label("workspace"))
        _print_status(found, reasons)
    exit_if(found.needs_attention)


def run_checks(
    no_survey: NoSurveyOption = False,
    release: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="Or `published`. By default, the files.")
    ] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    async def work(services: Services) -> Object:
        with showing_progress() as progress:
            chosen = await find_release(services, release) if release else None
            return await check(services, survey=not no_survey, release=chosen, progress=progress)

    checked = with_services(workspace, work)
    (print_json if as_json else _print_checked)(checked)
    exit_if(not checked["ok"])


def _print_status(status: Status, reasons: bool) -> None:

    release = status.release
    if release:
        say(short(release.digest), margin=_label("release"))
        for warning in status.warnings:
            say((warning, "bold yellow"), margin=_UNDER)
        if release.settings.mode == "observe":
            say((OBSERVING, "bold red"), margin=_label("mode"))
        auth, callers = release.settings.auth, ["local mode: this machine only"]
        if auth:
            callers = [each.issuer for each in auth.issuers] + ["built-in tokens"] * auth.tokens
        say(
            ", ".join(callers),
            margin=_label("callers"),
        )
    else:
        say(("none, because the files are broken", "bold red"), margin=_label("release"))
        say_lines(*status.problems, margin=_UNDER)
    if not status.servers:
        say("none is running. Start one with: pratique serve", margin=_label("server"))
    for server in status.servers:
        is_current = release and server.release == release.digest
        serves = "this release" if is_current else f"release {short(server.release or 'none')}"
        say(
            f"{server.url or 'stdio'}, process {server.pid}, serves {serves}",
            margin=_label("server"),
        )
        if server.problem:
            say(("It could not load the last edit:", "red"), margin=_UNDER)
            say_lines(server.problem, margin=_UNDER)
    for review in status.reviews if release else ():
        assert release
        name = review.upstream
        _print_upstream(review, release.settings.upstreams[name], status.isolation[name])
        print_statement(pairings(release, review.upstream), reasons=reasons)
    if status.pending:
        say()
        say(
            (f"{count(status.pending, 'call waits', 'calls wait')} for approval.", "bold yellow"),
            " Run: pratique approvals list",
        )
    _print_unknown(status)


def _print_upstream(review: Review, upstream: UpstreamSettings, isolation: str | None) -> None:

    say()
    say(
        (review.upstream, "bold"), "  ", (upstream.url or shlex.join(upstream.command or ()), "dim")
    )
    say(tally(review.pins) or "nothing", margin=_label("  approved"))
    if waiting := [entry.descriptor.key for entry in review.waiting]:
        say((_waiting(review.upstream, waiting), "yellow"), margin=_label("  waiting"))
    for state in ("rejected", "revoked"):
        if closed := [entry.descriptor.key for entry in review.entries if entry.closed == state]:
            say(tally(closed), margin=_label(f"  {state}"))
    if not review.is_bound:
        say(("Nothing is served until the origin is approved.", "yellow"), margin=_UNDER)
    limits = (
        f"{name} {format_duration(getattr(upstream, name))}"
        for name in ("deadline", "startup", "recheck", "idle")
    )
    say(", ".join(limits), margin=_label("  times"))
    if isolation:
        say(isolation, margin=_label("  process"))


def _print_unknown(status: Status) -> None:
    if not status.unknown:
        return
    say()
    say(
        ("Unknown outcomes.", "bold yellow"),
        " These calls may or may not have had their effect, newest first:",
    )
    for record in status.unknown:
        fields = record.fields
        call = f"{fields.get('upstream')} {(fields.get('target') or {}).get('name', '')}"
        say(f"{fields.get('time', '')[:19]}Z  {fields.get('operation_id')}  {call}", margin="  ")
    say(
        "For one: ",
        ("pratique log show ID", "cyan"),
        "   To settle it: ",
        ("pratique log resolve ID", "cyan"),
    )


def _print_checked(checked: Object) -> None:
    for each in checked["checks"]:
        say(each["subject"], margin=_FAILED if each["problems"] else _OK)
        say_lines(*each["problems"], *each["advice"], margin=_UNDER)
    for each in checked["upstreams"]:
        revisions = " and ".join(each["revisions"])
        say(
            f"upstream {each['name']}",
            (f"  speaks {revisions}" if revisions else "", "dim"),
            margin=_FAILED if each["outage"] else _WAITING if each["waiting"] else _OK,
        )
        if each["outage"]:
            say_lines(each["outage"]["message"], margin=_UNDER)
        say_lines(*(gap["message"] for gap in each["missing"]), margin=_UNDER)
        if waiting := [Key(form["kind"], form["name"]) for form in each["waiting"]]:
            say(f"Not approved: {_waiting(each['name'], waiting)}", margin=_UNDER)
    for warning in checked["warnings"]:
        warn(warning)


def _waiting(upstream: str, waiting: Iterable[Key]) -> str:
    keys = list(dict.fromkeys(waiting))
    what = tally(keys) if len(keys) > 4 else ", ".join(map(title, keys))
    return f"{what}. Run: pratique review {upstream}"


def _label(text: str) -> Part:
    return text.ljust(len(_UNDER)), "dim"
