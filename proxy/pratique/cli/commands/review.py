"""The `pratique review`, `pratique reject` and `pratique revoke` commands."""

from typing import Annotated

import typer

from pratique.cli.findings import print_closed, print_entries, print_heading, tally, title
from pratique.cli.options import DescriptorsArgument, JsonOption, NameArgument, NoSurveyOption
from pratique.cli.output import count, exit_if, print_report, say
from pratique.cli.progress import showing_progress
from pratique.cli.running import warn_of_servers, with_services
from pratique.cli.workspace import WorkspaceOption
from pratique.core.descriptors import Descriptor
from pratique.core.errors import UsageError
from pratique.manage.review import withdrawal
from pratique.manage.review.naming import mentions, short
from pratique.manage.review.reports import review_json
from pratique.manage.review.reviews import Review, note_shown, reviews
from pratique.runtime.services import Services
from pratique.workspace.load import load_release


def review(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The upstream. By default, all.")
    ] = None,
    no_survey: NoSurveyOption = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    async def work(services: Services) -> list[Review]:
        release = load_release(services.workspace)
        names = list(release.settings.upstreams) if name is None else [name]
        with showing_progress() as progress:
            found = await reviews(services, release, names, survey=not no_survey, progress=progress)
        if as_json:
            print_report(upstreams=[review_json(each) for each in found])
        else:
            _print_reviews(found)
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


def _print_reviews(reviews: list[Review]) -> None:

    if not reviews:
        say("There are no upstreams. Add one with: pratique add NAME -- COMMAND")
    for index, each in enumerate(reviews):
        if index:
            say()
        print_heading(each)
        print_entries(each.waiting)
        print_closed(each)
        if not each.waiting:
            say(("Nothing waits for review.", "" if each.outage else "green"))
            continue
        say()
        kinds = tally(entry.descriptor.key for entry in each.waiting)
        say(
            (f"{count(len(each.waiting), 'finding waits', 'findings wait')}: ", "bold"), f"{kinds}."
        )
        if not each.is_bound:
            say(f"Nothing of {each.upstream} is served until its origin is approved.")
        say(
            "Approve all, or name some:  ",
            (f"pratique approve {each.upstream} [DESCRIPTOR…]", "cyan"),
        )
        say(
            "Leave them refused:         ",
            (f"pratique reject {each.upstream} [DESCRIPTOR…]", "cyan"),
        )
