"""`pratique approve`."""

from typing import TYPE_CHECKING, Annotated

import typer

from pratique.cli.options import (
    DescriptorsArgument,
    JsonOption,
    NameArgument,
    WorkspaceOption,
    YesOption,
    find_workspace,
)
from pratique.cli.output import NEEDS_ATTENTION, ask_person, count, print_json, say
from pratique.cli.progress import showing_progress
from pratique.cli.running import warn_of_servers, with_services
from pratique.core.descriptors import ACTING, Effect, Key, Kind

if TYPE_CHECKING:
    from pratique.manage.proposal import Proposal
    from pratique.runtime.services import Services


def approve(
    name: NameArgument,
    descriptors: DescriptorsArgument = None,
    effect: Annotated[Effect | None, typer.Option(help="The tools' effect, in place of the suggested one.")] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="L", help="Add a label. May be repeated.")] = None,
    remove_label: Annotated[list[str] | None, typer.Option(metavar="L", help="Take a label off.")] = None,
    yes: YesOption = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Admit the forms that you were shown. By default, all that wait."""
    from pratique.manage.acts import local_person
    from pratique.manage.approval import admit, propose
    from pratique.manage.proposal import Request
    from pratique.manage.reports import approval_json
    from pratique.manage.review import note_shown

    folder = find_workspace(workspace)
    request = Request(descriptors or (), effect, label or (), remove_label or ())

    async def show(services: "Services") -> "Proposal":
        with showing_progress() as progress:
            proposal = await propose(services, name, request, progress)
        if not as_json:
            _print_proposal(proposal, in_full=not yes)
        await note_shown(services, proposal.review, [entry for entry in proposal.entries if not entry.closed])
        return proposal

    proposal = with_services(folder, show)
    agreed = bool(proposal.terms) and (yes or ask_person("Approve?", "approved", shown=not as_json))
    if agreed:
        warn_of_servers(with_services(folder, lambda services: admit(services, proposal, local_person())).behind)
    if as_json:
        print_json(approval_json(proposal, approved=agreed))
    elif agreed or not proposal.terms:
        _print_outcome(proposal, everything=not descriptors)
    declined = proposal.terms and not agreed
    if declined or proposal.unfit or (proposal.left and not descriptors):
        raise typer.Exit(NEEDS_ATTENTION)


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
