"""`pratique review`, `reject` and `revoke`."""

from typing import TYPE_CHECKING, Annotated

import typer

from pratique.cli.options import (
    DescriptorsArgument,
    JsonOption,
    NameArgument,
    NoSurveyOption,
    WorkspaceOption,
    find_workspace,
)
from pratique.cli.output import NEEDS_ATTENTION, count, print_json, say
from pratique.cli.progress import showing_progress
from pratique.cli.running import warn_of_servers, with_services
from pratique.manage.mistake import Mistake

if TYPE_CHECKING:
    from pratique.core.descriptors import Descriptor
    from pratique.manage.review import Review
    from pratique.runtime.services import Services


def review(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The upstream. By default, all.")] = None,
    no_survey: NoSurveyOption = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Show what upstreams offer that is not approved. The exit status is 1 if anything waits."""
    from pratique.manage.reports import report, review_json
    from pratique.manage.review import note_shown, reviews
    from pratique.workspace.load import load_release

    async def work(services: "Services") -> list["Review"]:
        release = load_release(services.workspace)
        names = list(release.settings.upstreams) if name is None else [name]
        with showing_progress() as progress:
            found = await reviews(services, release, names, survey=not no_survey, progress=progress)
        if as_json:
            print_json(report(upstreams=[review_json(each) for each in found]))
        else:
            _print_reviews(found)
        for each in found:
            await note_shown(services, each, each.waiting)
        return found

    if any(each.waiting or each.outage for each in with_services(find_workspace(workspace), work)):
        raise typer.Exit(NEEDS_ATTENTION)


def reject(
    name: NameArgument,
    descriptors: DescriptorsArgument = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Close findings, and leave those forms refused. By default, all that wait."""
    from pratique.manage import withdrawal

    rejected = with_services(find_workspace(workspace), lambda on: withdrawal.reject(on, name, descriptors or ()))
    _report("rejected", name, rejected, as_json)
    if not as_json:
        say("What was approved before stays approved." if rejected else f"No finding of {name} waits.")


def revoke(
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="The upstream.", show_default=False)] = "",
    descriptors: DescriptorsArgument = None,
    caller: Annotated[str | None, typer.Option(metavar="SUBJECT", help="A caller, in place of an upstream.")] = None,
    lift: Annotated[bool, typer.Option("--lift", help="Let that caller in again.")] = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Withdraw approvals at once. By default, the whole upstream."""
    from pratique.manage import withdrawal

    if bool(name) == bool(caller) or (lift and not caller):
        raise Mistake("Name an upstream, or give --caller SUBJECT. Only a caller takes --lift.")
    if caller:
        with_services(find_workspace(workspace), lambda on: withdrawal.revoke_caller(on, caller, lift=lift))
        if as_json:
            print_json({"version": 1, "caller": caller, "revoked": not lift})
        else:
            say(f"{caller} is let in again." if lift else f"Every server refuses {caller} now.")
        return
    revoked = with_services(find_workspace(workspace), lambda on: withdrawal.revoke(on, name, descriptors or ()))
    _report("revoked", name, list(revoked.descriptors), as_json)
    if not as_json:
        say(f"Every server refuses these now, even if registry/{name}.json is restored.")
    warn_of_servers(revoked.behind)


def _report(verb: str, name: str, descriptors: list["Descriptor"], as_json: bool) -> None:
    from pratique.cli.findings import title
    from pratique.manage.acts import mentions
    from pratique.manage.naming import short
    from pratique.manage.reports import report

    if as_json:
        print_json(report(upstream=name, **{verb: mentions(descriptors)}))
        return
    for each in descriptors:
        say((title(each.key), "bold"), "  ", (short(each.digest), "dim"), margin=(f"{verb}  ", "bold red"))


def _print_reviews(reviews: list["Review"]) -> None:
    from pratique.cli.findings import print_closed, print_entries, print_heading, tally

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
        say((f"{count(len(each.waiting), 'finding waits', 'findings wait')}: ", "bold"), f"{kinds}.")
        if not each.is_bound:
            say(f"Nothing of {each.upstream} is served until its origin is approved.")
        say("Approve all, or name some:  ", (f"pratique approve {each.upstream} [DESCRIPTOR…]", "cyan"))
        say("Leave them refused:         ", (f"pratique reject {each.upstream} [DESCRIPTOR…]", "cyan"))
