"""Prints the state of a workspace, beginning with what needs a person."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from pratique.cli.capabilities import print_statement
from pratique.cli.findings import name_of, tally, title
from pratique.cli.output import Part, count, say, say_lines
from pratique.core.descriptors import Key, Kind
from pratique.core.digests import short
from pratique.manage.diagnose.capabilities import pairings
from pratique.manage.diagnose.status import Status
from pratique.manage.review.reviews import Review
from pratique.workspace.quantities import format_duration
from pratique.workspace.release import Release
from pratique.workspace.settings import OBSERVING

MOST_NAMED = 3
"""The most waiting calls that are named."""

_UNDER = " " * 11


def print_status(status: Status, folder: Path, *, full: bool, reasons: bool) -> None:
    needs = list(_needs(status))
    for label, first, *rest in needs:
        say((first, "bold yellow"), margin=_label(label))
        say_lines(*rest, margin=_UNDER)
    if not needs:
        say(("Nothing needs you.", "green"))
    say()
    say(str(folder), margin=_label("workspace"))
    if release := status.release:
        _print_release(release)
    _print_servers(status)
    if not (release and status.reviews):
        return
    if not full:
        say()
    for review in status.reviews:
        if full:
            _print_upstream(review, release, status.isolation[review.upstream])
            print_statement(pairings(release, review.upstream), reasons=reasons)
        else:
            _print_line(review, status)
    if not full:
        say(("For each one's command, times and protocols, run: pratique status --full", "dim"))


def waiting_in_words(upstream: str, waiting: Iterable[Key]) -> str:
    keys = list(dict.fromkeys(waiting))
    what = tally(keys) if len(keys) > 4 else ", ".join(map(title, keys))
    return f"{what}. Run: pratique review {upstream}"


def _needs(status: Status) -> Iterator[tuple[str, ...]]:
    """Yield a label and some lines for each thing that needs a person, the most urgent first."""
    if status.is_paused:
        yield "paused", "Every call is refused. Run: pratique resume"
    if pending := [each.request for each in status.pending]:
        waits = count(len(pending), "call waits", "calls wait")
        names = (f"{each['upstream']} {name_of(each['target']['name'])}" for each in pending)
        shown = list(dict.fromkeys(names))[:MOST_NAMED]
        yield "approval", f"{waits} for approval. Run: pratique approvals", *shown
    if status.problems:
        yield "broken", "There is no release, because the files are broken:", *status.problems
    for server in (each for each in status.servers if each.problem):
        yield "server", f"Process {server.pid} could not load the last edit:", server.problem or ""
    for review in (each for each in status.reviews if each.waiting):
        keys = (entry.descriptor.key for entry in review.waiting)
        yield "review", f"{review.upstream}: {waiting_in_words(review.upstream, keys)}"
    if status.unguarded:
        yield "unguarded", *(each.message for each in status.unguarded)
    if status.unknown:
        yield "unknown", *_unknown_outcomes(status)
    for sink in (each for each in status.sinks if each.is_behind):
        waits = count(sink.waiting, "record waits", "records wait")
        lag = f"{sink.sink} is behind: {waits}, the first since {(sink.since or '')[:19]}Z."
        failure = [f"The last delivery failed: {sink.cause}."] if sink.cause else []
        idle = [] if status.servers else ["Records are delivered only while a server runs."]
        yield "sink", lag, *failure, *idle
    yield from (("warning", warning) for warning in status.warnings)


def _unknown_outcomes(status: Status) -> Iterator[str]:
    yield "Unknown outcomes. These calls may or may not have had their effect, newest first:"
    for fields in (record.fields for record in status.unknown):
        call = f"{fields.get('upstream')} {(fields.get('target') or {}).get('name', '')}"
        yield f"{fields.get('time', '')[:19]}Z  {fields.get('operation_id')}  {call}"
    yield "For one: pratique log show ID   To settle it: pratique log resolve ID"


def _print_release(release: Release) -> None:
    settings = release.settings
    say(short(release.digest), margin=_label("release"))
    if settings.mode == "observe":
        say((OBSERVING, "bold red"), margin=_label("mode"))
    if settings.containment != "confirm":
        text = f"Containment holds no call, since it is set to {settings.containment}."
        say((text, "bold red"), margin=_label("mode"))
    callers = ["local mode: this machine only"]
    if auth := settings.auth:
        callers = [each.issuer for each in auth.issuers] + ["built-in tokens"] * auth.tokens
    say(", ".join(callers), margin=_label("callers"))


def _print_servers(status: Status) -> None:
    if not status.servers:
        say("none is running. A connected host starts one", margin=_label("server"))
    for server in status.servers:
        is_current = status.release and server.release == status.release.digest
        serves = "this release" if is_current else f"release {short(server.release or 'none')}"
        text = f"{server.url or 'background proxy'}, process {server.pid}, serves {serves}"
        say(text, margin=_label("server"))


def _print_line(review: Review, status: Status) -> None:
    width = max(len(each.upstream) for each in status.reviews)
    served = tally(
        key for key in review.in_force if key.kind in (Kind.TOOL, Kind.PROMPT, Kind.CARD)
    )
    facts = [
        f"{served or 'nothing'} approved" if review.is_bound else "not served until it is approved",
        *(f"{closed} {state}" for state, closed in _closed(review)),
        status.isolation[review.upstream],
    ]
    say("; ".join(filter(None, facts)), margin=(review.upstream.ljust(max(width + 2, 11)), "bold"))


def _print_upstream(review: Review, release: Release, isolation: str | None) -> None:
    upstream = release.settings.upstreams[review.upstream]
    origin = upstream.url or shlex.join(upstream.command or ())
    say()
    say((review.upstream, "bold"), "  ", (origin, "dim"))
    say(tally(review.in_force) or "nothing", margin=_label("  approved"))
    for state, closed in _closed(review):
        say(closed, margin=_label(f"  {state}"))
    if not review.is_bound:
        say(("Nothing is served until the origin is approved.", "yellow"), margin=_UNDER)
    limits = (
        f"{name} {format_duration(getattr(upstream, name))}"
        for name in ("deadline", "startup", "recheck", "idle")
    )
    say(", ".join(limits), margin=_label("  times"))
    if isolation:
        say(isolation, margin=_label("  process"))


def _closed(review: Review) -> Iterator[tuple[str, str]]:
    for state in ("rejected", "revoked"):
        if keys := [entry.descriptor.key for entry in review.entries if entry.closed == state]:
            yield state, tally(keys)


def _label(text: str) -> Part:
    return text.ljust(len(_UNDER)), "dim"
