"""`pratique approve` and `pratique upgrade`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from pratique.cli.options import (
    DescriptorsArgument,
    JsonOption,
    NameArgument,
    WorkspaceOption,
    YesOption,
    find_workspace,
    upstream_names,
)
from pratique.cli.output import NEEDS_ATTENTION, ask_person, count, print_json, say, warn
from pratique.cli.progress import showing_progress
from pratique.cli.running import warn_of_servers, with_services
from pratique.core.descriptors import ACTING, Effect, Key, Kind
from pratique.core.refusals import Refusal
from pratique.manage.mistake import Mistake
from pratique.workspace.folder import Workspace

if TYPE_CHECKING:
    from pratique.manage.proposal import Proposal, Request
    from pratique.runtime.services import Services


def approve(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="The upstream. By default, each in turn.", autocompletion=upstream_names),
    ] = None,
    descriptors: DescriptorsArgument = None,
    effect: Annotated[Effect | None, typer.Option(help="The tools' effect, in place of the suggested one.")] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="L", help="Add a label. May be repeated.")] = None,
    remove_label: Annotated[list[str] | None, typer.Option(metavar="L", help="Take a label off.")] = None,
    suggested_labels: Annotated[bool, typer.Option("--suggested-labels", help="Add the suggested labels.")] = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Admit the forms that you were shown. By default, all that wait."""
    from pratique.manage.proposal import Request
    from pratique.workspace.load import load_settings

    folder = find_workspace(workspace)
    request = Request(descriptors or (), effect, label or (), remove_label or (), suggested_labels)
    if name is None and (effect or label or remove_label or as_json):
        raise Mistake("With --effect, a label or --json, name the upstream.")
    is_settled = True
    for each in [name] if name else load_settings(folder).upstreams:
        try:
            is_settled &= _approve(folder, each, request, yes=yes, as_json=as_json)
        except Refusal as outage:
            if name:
                raise
            is_settled = False
            for line in outage.message.split("\n"):
                warn(line)
    if not is_settled:
        raise typer.Exit(NEEDS_ATTENTION)


def upgrade(
    name: NameArgument,
    to: Annotated[str | None, typer.Option(metavar="VERSION", help="Or a tag. By default, the latest.")] = None,
    accept: Annotated[list[str] | None, typer.Option(metavar="DIGEST", help="With --yes, despite its warning.")] = None,
    yes: YesOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Survey a newer version of an upstream's package, show what changes, and switch once you approve."""
    from pratique.manage.acts import local_person
    from pratique.manage.upgrade import Upgrade, propose_upgrade, switch

    async def survey(services: "Services") -> Upgrade:
        with showing_progress() as progress:
            return await propose_upgrade(services, name, to, progress)

    folder = find_workspace(workspace)
    found = with_services(folder, survey)
    if found.proposal is None:
        say(f"{name} is at {found.old.spelt} already.")
        return
    say(f"{found.old.spelt} to ", (found.new.spelt, "bold"))
    _print_proposal(found.proposal, in_full=True)
    if not (
        _is_calm(found.proposal, accept or (), "--accept") if yes else ask_person("Approve and switch?", "switched")
    ):
        raise typer.Exit(NEEDS_ATTENTION)
    warn_of_servers(with_services(folder, lambda services: switch(services, found, local_person())).behind)
    _print_outcome(found.proposal, everything=True)


def _approve(folder: Workspace, name: str, request: "Request", *, yes: bool, as_json: bool) -> bool:
    """Whether all that was asked for is settled."""
    from pratique.manage.acts import local_person
    from pratique.manage.approval import admit, propose
    from pratique.manage.reports import approval_json
    from pratique.manage.review import note_shown

    async def show(services: "Services") -> "Proposal":
        with showing_progress() as progress:
            proposal = await propose(services, name, request, progress)
        if not as_json:
            _print_proposal(proposal, in_full=not yes)
        await note_shown(services, proposal.review, [entry for entry in proposal.entries if not entry.closed])
        return proposal

    proposal = with_services(folder, show)
    agreed = bool(proposal.terms) and (
        _is_calm(proposal, request.descriptors, f"pratique approve {name}")
        if yes
        else ask_person("Approve?", "approved", shown=not as_json)
    )
    if agreed:
        warn_of_servers(with_services(folder, lambda services: admit(services, proposal, local_person())).behind)
    if as_json:
        print_json(approval_json(proposal, approved=agreed))
    elif agreed or not proposal.terms:
        _print_outcome(proposal, everything=not request.descriptors)
    declined = proposal.terms and not agreed
    return not (declined or proposal.unfit or (proposal.left and not request.descriptors))


def _is_calm(proposal: "Proposal", words: Sequence[str], how: str) -> bool:
    """`--yes` does not reach past a serious warning."""
    from pratique.cli.findings import title
    from pratique.manage.naming import short

    alarming = proposal.alarming(words)
    for entry in alarming:
        first, digest = entry.warnings[0], short(entry.descriptor.digest)
        warn(f"{title(entry.descriptor.key)}: {first.field or 'it'} {first.message}")
        say(f"To admit it all the same, name its digest: {how} {digest} --yes", margin="  ", err=True)
    if alarming:
        say("Nothing was approved, because of a serious warning.", err=True)
    return not alarming


def _print_proposal(proposal: "Proposal", *, in_full: bool) -> None:
    from pratique.cli.findings import name_of, print_entries, print_heading

    print_heading(proposal.review)
    print_entries([*(entry for entry in proposal.entries if in_full or not entry.shown), *proposal.unfit])
    if not proposal.terms:
        return
    say()
    _print_terms(proposal)
    if proposal.confirming:
        say()
        kind = proposal.confirming[0].kind
        tools = count(len(proposal.confirming), f"{kind} is", f"{kind}s are")
        names = ", ".join(name_of(key.name) for key in proposal.confirming)
        say(f"{tools} irreversible, and so will ask for confirmation under the starter policy: ", (names, "bold"))
        say((f"To set another effect, approve a {kind} by name with --effect read or --effect write.", "dim"))
    say()


def _print_terms(proposal: "Proposal") -> None:
    from pratique.cli.findings import EFFECT_STYLES, name_of, title

    def describe(key: Key) -> str:
        terms, pin = proposal.terms[key], proposal.review.pins.get(key)
        notes = [f"was {pin.effect}"] if pin and pin.effect is not terms.effect else []
        if terms.labels or (pin and pin.labels):
            notes.append(f"labels: {' '.join(terms.labels) or 'none'}")
        name = name_of(key.name) if key.kind is Kind.TOOL else title(key)
        return f"{name} ({'; '.join(notes)})" if notes else name

    say(("To approve:", "bold"))
    if others := [describe(key) for key in proposal.terms if key.kind not in ACTING]:
        say(", ".join(others), margin="  ")
    for effect in Effect:
        tools = [key for key, terms in proposal.terms.items() if key.kind in ACTING and terms.effect is effect]
        if tools:
            say(", ".join(map(describe, tools)), margin=(f"  {effect:<13} ", EFFECT_STYLES[effect]))


def _print_outcome(proposal: "Proposal", *, everything: bool) -> None:
    from pratique.cli.findings import print_closed, tally

    review = proposal.review
    name = review.upstream
    if proposal.terms:
        say(("Approved: ", "bold green"), f"{tally(proposal.terms)}. Written to registry/{name}.json.")
    else:
        print_closed(review)
        say("There is nothing to approve.")
        if everything and any(entry.closed and entry.offered for entry in review.entries):
            say(f"To approve a form that was turned down, name it: pratique approve {name} DESCRIPTOR")
    if left := proposal.left:
        late = everything and any(not entry.shown and not entry.problem for entry in left)
        lead = "Not part of the review, and so still waiting" if late else "Still waiting"
        say((f"{lead}: ", "yellow"), f"{tally(entry.descriptor.key for entry in left)}. Run: pratique review {name}")
    if any(entry.descriptor == review.origin for entry in left):
        say(f"Nothing of {name} is served until its origin is approved.")
