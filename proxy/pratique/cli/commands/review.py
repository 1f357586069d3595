"""The `pratique review`, `pratique reject` and `pratique revoke` commands."""

from collections.abc import Sequence
from typing import Annotated

import typer

from pratique.cli.findings import print_approved, tally, title
from pratique.cli.options import (
    DescriptorsArgument,
    FullOption,
    JsonOption,
    NameArgument,
    NoSurveyOption,
)
from pratique.cli.output import count, exit_if, print_report, say
from pratique.cli.progress import showing_progress
from pratique.cli.running import warn_of_servers, with_services
from pratique.cli.summary import UpstreamSummary, print_sections
from pratique.cli.workspace import WorkspaceOption
from pratique.core.descriptors import Descriptor, Key, highest
from pratique.core.digests import short
from pratique.core.errors import UsageError
from pratique.manage.review import withdrawal
from pratique.manage.review.naming import by_form, mentions, require_named
from pratique.manage.review.proposal import Terms
from pratique.manage.review.reports import review_json
from pratique.manage.review.reviews import Review, note_shown, reviews
from pratique.runtime.services import Services
from pratique.workspace.load import load_release


def review(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The upstream. By default, all.")
    ] = None,
    descriptors: DescriptorsArgument = None,
    full: FullOption = False,
    no_survey: NoSurveyOption = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    if descriptors and as_json:
        raise UsageError("--json has every finding in full, so name no descriptor with it.")

    async def work(services: Services) -> list[Review]:
        release = load_release(services.workspace)
        names = list(release.settings.upstreams) if name is None else [name]
        with showing_progress() as progress:
            found = await reviews(services, release, names, survey=not no_survey, progress=progress)
        if as_json:
            print_report(upstreams=[review_json(each) for each in found])
        else:
            _print_reviews(found, descriptors or (), full=full)
        for each in found:
            await note_shown(services, each, each.waiting)
        return found

    exit_if(any(each.waiting or each.outage for each in with_services(workspace, work)))


def reject(
    name: NameArgument,
    descriptors: DescriptorsArgument = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    rejected = with_services(workspace, withdrawal.reject, name, descriptors or ())
    effect = (
        "What was approved before stays approved." if rejected else f"No finding of {name} waits."
    )
    _print_withdrawn("rejected", name, rejected, effect, as_json)


def revoke(
    name: Annotated[
        str, typer.Argument(metavar="[NAME]", help="The upstream.", show_default=False)
    ] = "",
    descriptors: DescriptorsArgument = None,
    caller: Annotated[
        str | None, typer.Option(metavar="SUBJECT", help="A caller, by subject or e-mail address.")
    ] = None,
    lift: Annotated[bool, typer.Option("--lift", help="Let that caller in again.")] = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    if bool(name) == bool(caller) or (lift and not caller):
        raise UsageError("Name an upstream, or give --caller SUBJECT. Only a caller takes --lift.")
    if caller:
        seen = with_services(workspace, withdrawal.revoke_caller, caller, lift=lift)
        if as_json:
            print_report(caller=caller, revoked=not lift, seen=seen)
        elif not (seen or lift):
            say((f"No caller with the subject or address {caller} has been seen.", "yellow"))
            say(
                "One that comes will be refused. "
                "To check the name against those who have called, run: pratique log"
            )
        else:
            say(f"{caller} is let in again." if lift else f"Every server refuses {caller} now.")
        return
    revoked, behind = with_services(workspace, withdrawal.revoke, name, descriptors or ())
    effect = f"Every server refuses these now, even if registry/{name}.json is restored."
    _print_withdrawn("revoked", name, revoked, effect, as_json)
    warn_of_servers(behind)


def _print_withdrawn(
    verb: str, name: str, descriptors: list[Descriptor], effect: str, as_json: bool
) -> None:

    if as_json:
        print_report(upstream=name, **{verb: mentions(descriptors)})
        return
    for each in descriptors:
        say(
            (title(each.key), "bold"),
            "  ",
            (short(each.digest), "dim"),
            margin=(f"{verb}  ", "bold red"),
        )
    say(effect)


def _print_reviews(found: list[Review], words: Sequence[str], *, full: bool) -> None:
    """`words` name descriptors of the only upstream, whose whole text is printed."""
    if not found:
        say("There are no upstreams. Add one with: pratique add NAME -- COMMAND")
        return
    first = found[0]
    named = by_form(require_named(words, first.known, f"{first.upstream} offers nothing called"))
    sections = []
    for each in found:
        requested = {
            entry for entry in each.entries if entry.form in named or (full and not entry.closed)
        }
        entries = [entry for entry in each.entries if entry in requested or not entry.closed]
        sections.append(UpstreamSummary(each, entries, _plain_terms(each), requested))
    print_sections(sections)
    unapproved = {entry.form for entry in first.entries}
    for form, descriptor in named.items():
        if form not in unapproved:
            print_approved(descriptor, first.pins[descriptor.key])
    say()
    _print_next_steps(sections)


def _plain_terms(review: Review) -> dict[Key, Terms]:
    """Return the terms that each waiting descriptor gets if all its forms are approved."""
    terms: dict[Key, Terms] = {}
    for entry in (entry for entry in review.waiting if not entry.problem):
        key = entry.descriptor.key
        other = terms.get(key, Terms(entry.effect, ()))
        labels = tuple(sorted({*entry.labels, *other.labels}))
        terms[key] = Terms(highest(entry.effect, other.effect), labels)
    return terms


def _print_next_steps(sections: list[UpstreamSummary]) -> None:
    reviews = [section.review for section in sections]
    waiting = [each for each in reviews if each.waiting]
    if not waiting:
        say(("Nothing waits for review.", "" if any(each.outage for each in reviews) else "green"))
        return
    keys = [entry.descriptor.key for each in waiting for entry in each.waiting]
    say((f"{count(len(keys), 'finding waits', 'findings wait')}: ", "bold"), f"{tally(keys)}.")
    if unbound := [each.upstream for each in waiting if not each.is_bound]:
        say(f"Nothing of {', '.join(unbound)} is served until its origin is approved.")
    name = waiting[0].upstream if len(waiting) == 1 else "NAME"
    if any(len(section.in_full) < len(section.entries) for section in sections):
        say(
            "Read the whole text:        ",
            (f"pratique review {name} DESCRIPTOR… or --full", "cyan"),
        )
    say("Approve all, or name some:  ", (f"pratique approve {name} [DESCRIPTOR…]", "cyan"))
    say("Leave them refused:         ", (f"pratique reject {name} [DESCRIPTOR…]", "cyan"))
