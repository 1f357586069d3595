"""The `pratique approve` and `pratique upgrade` commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from pratique.cli.comparison import print_calls
from pratique.cli.findings import name_of, tally, title
from pratique.cli.options import (
    DescriptorsArgument,
    FullOption,
    JsonOption,
    YesOption,
    upstream_names,
)
from pratique.cli.output import ask_person, count, exit_if, print_json, say, say_lines, warn
from pratique.cli.progress import showing_progress
from pratique.cli.running import warn_of_servers, with_services
from pratique.cli.summary import UpstreamSummary, print_sections
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.core.descriptors import Effect
from pratique.core.digests import short
from pratique.core.errors import UsageError
from pratique.core.refusals import Refusal
from pratique.manage.access.acts import local_person
from pratique.manage.review.approve import admit, propose
from pratique.manage.review.naming import named
from pratique.manage.review.proposal import Proposal, Selection
from pratique.manage.review.reports import approval_json
from pratique.manage.review.reviews import note_shown
from pratique.manage.review.upgrade import (
    Upgrade,
    compare_versions,
    hand_over_data,
    packaged_upstreams,
    propose_upgrade,
    switch,
)
from pratique.runtime.services import Services
from pratique.workspace.corpus import Corpus, has_corpus, read_locked_corpus
from pratique.workspace.load import load_settings


def approve(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]",
            help="The upstream. By default, each in turn.",
            autocompletion=upstream_names,
        ),
    ] = None,
    descriptors: DescriptorsArgument = None,
    effect: Annotated[
        Effect | None, typer.Option(help="The tools' effect, in place of the suggested one.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="L", help="Add a label. May be repeated.")
    ] = None,
    remove_label: Annotated[
        list[str] | None, typer.Option(metavar="L", help="Take a label off.")
    ] = None,
    suggested_labels: Annotated[
        bool, typer.Option("--suggested-labels", help="Add the inferred labels again.")
    ] = False,
    full: FullOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    request = Selection(
        descriptors or (), effect, label or (), remove_label or (), suggested_labels
    )
    if name is None and (effect or label or remove_label or as_json):
        raise UsageError("With --effect, a label or --json, name the upstream.")
    is_settled = True
    names = load_settings(find_workspace(workspace)).upstreams if name is None else [name]
    for index, each in enumerate(names):
        if index:
            say()
        try:
            is_settled &= _approve(workspace, each, request, full=full, yes=yes, as_json=as_json)
        except Refusal as outage:
            if name:
                raise
            is_settled = False
            for line in outage.message.split("\n"):
                warn(line)
    exit_if(not is_settled)


def upgrade(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="The upstream.", autocompletion=upstream_names),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Each upstream that has a package, in turn.")
    ] = False,
    to: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Or a tag. By default, the latest.")
    ] = None,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="DIGEST", help="With --yes, despite its warning.")
    ] = None,
    no_compare: Annotated[
        bool, typer.Option("--no-compare", help="Don't replay the upstream's corpus.")
    ] = False,
    full: FullOption = False,
    yes: YesOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    if everything == bool(name) or (everything and to):
        raise UsageError("Give either an upstream's name or --all. --to needs a name.")
    names = [name] if name else packaged_upstreams(find_workspace(workspace))
    if not names:
        say("No upstream is downloaded by npx, uvx or a container engine.")
    is_settled = True
    for each in names:
        try:
            is_settled &= _upgrade(
                workspace, each, to, accept or (), compares=not no_compare, full=full, yes=yes
            )
        except (UsageError, Refusal) as failure:
            if name:
                raise
            is_settled = False
            say_lines(f"{each} is not upgraded. {failure}", err=True)
    exit_if(not is_settled)


def _upgrade(
    workspace: Path | None,
    name: str,
    to: str | None,
    accept: Sequence[str],
    *,
    compares: bool,
    full: bool,
    yes: bool,
) -> bool:
    """Show one upstream's newer version, ask, and switch. Return False if it stays behind."""
    with showing_progress() as progress:
        found = with_services(workspace, propose_upgrade, name, to, progress)
    if found.proposal is None:
        say(f"{name} is at {found.old.spec} already.")
        return True
    folder = find_workspace(workspace)
    corpus = read_locked_corpus(folder, name) if compares and has_corpus(folder, name) else None
    question = "Approve, replay its corpus, and switch?" if corpus else "Approve and switch?"
    say(f"{found.old.spec} to ", (found.new.spec, "bold"))
    _print_proposal(found.proposal, (), full=full, again=True)
    if not (
        _has_no_serious_warning(found.proposal, accept, "--accept")
        if yes
        else ask_person(question, "switched")
    ):
        return False
    if corpus and not _passes_corpus(workspace, found, corpus, yes=yes):
        return False
    for note in with_services(workspace, hand_over_data, found):
        say(note)
    warn_of_servers(with_services(workspace, switch, found, local_person()))
    _print_outcome(found.proposal, everything=True)
    return True


def _passes_corpus(workspace: Path | None, found: Upgrade, corpus: Corpus, *, yes: bool) -> bool:
    """Return whether the new version behaves like the old one, or a person accepts it anyway."""
    # The new version needs the data to answer alike. The switch copies what is there by then.
    with_services(workspace, hand_over_data, found)
    with showing_progress() as progress:
        test = with_services(workspace, compare_versions, found, corpus, local_person(), progress)
    print_calls(test)
    if test.behaves_alike:
        return True
    if yes:
        cause = f"Nothing was switched, because {found.new.spec} did not pass the corpus."
        say(f"{cause} To switch all the same, add --no-compare.", err=True)
        return False
    return ask_person("It did not pass the corpus. Switch all the same?", "switched")


def _approve(
    workspace: Path | None, name: str, request: Selection, *, full: bool, yes: bool, as_json: bool
) -> bool:
    """Show one upstream's proposal, ask, and approve it.

    Return False if anything that was asked for still waits.
    """

    async def show(services: Services) -> Proposal:
        with showing_progress() as progress:
            proposal = await propose(services, name, request, progress)
        if not as_json:
            _print_proposal(proposal, request.descriptors, full=full, again=not yes)
        await note_shown(
            services, proposal.review, [entry for entry in proposal.entries if not entry.closed]
        )
        return proposal

    proposal = with_services(workspace, show)
    agreed = bool(proposal.terms) and (
        _has_no_serious_warning(proposal, request.descriptors, f"pratique approve {name}")
        if yes
        else ask_person("Approve?", "approved", shown=not as_json)
    )
    if agreed:
        warn_of_servers(with_services(workspace, admit, proposal, local_person()))
    if as_json:
        print_json(approval_json(proposal, approved=agreed))
    elif agreed or not proposal.terms:
        _print_outcome(proposal, everything=not request.descriptors)
    declined = proposal.terms and not agreed
    return not (declined or proposal.invalid or (proposal.left and not request.descriptors))


def _has_no_serious_warning(proposal: Proposal, words: Sequence[str], how: str) -> bool:
    """Return whether `--yes` may approve the proposal, and print why if it may not.

    A form with a serious warning passes only if its digest is among `words`.
    """

    seriously_warned = proposal.seriously_warned(words)
    for entry in seriously_warned:
        first, digest = entry.warnings[0], short(entry.descriptor.digest)
        warn(f"{title(entry.descriptor.key)}: {first.field or 'it'} {first.message}")
        say(
            f"To admit it all the same, name its digest: {how} {digest} --yes",
            margin="  ",
            err=True,
        )
    if seriously_warned:
        say("Nothing was approved, because of a serious warning.", err=True)
    return not seriously_warned


def _print_proposal(proposal: Proposal, words: Sequence[str], *, full: bool, again: bool) -> None:
    """Print the review, with the whole text of what `words` name.

    Text that an earlier review printed is repeated only with `again` or `full`.
    """
    entries = [*proposal.entries, *proposal.invalid]
    already_read = {entry for entry in proposal.entries if entry.shown and not again}
    requested = {
        entry
        for entry in entries
        if full
        or (entry not in already_read and any(named(word, [entry.descriptor]) for word in words))
    }
    section = UpstreamSummary(proposal.review, entries, proposal.terms, requested, already_read)
    print_sections([section])
    if not proposal.terms:
        return
    say()
    say(("To approve: ", "bold"), f"{tally(proposal.terms)}.")
    if warned := [title(entry.descriptor.key) for entry in proposal.entries if entry.warnings]:
        say((f"With a warning: {', '.join(warned)}", "yellow"))
    if proposal.confirming:
        kind, options = proposal.confirming[0].kind, "--effect read or --effect write"
        tools = count(len(proposal.confirming), f"{kind} is", f"{kind}s are")
        names = ", ".join(name_of(key.name) for key in proposal.confirming)
        say(
            f"{tools} irreversible, and so will ask for confirmation under the starter policy: ",
            (names, "bold"),
        )
        say((f"To set another effect, approve a {kind} by name with {options}.", "dim"))
    if again and len(section.in_full) < len(entries):
        say(("To read the whole text first, answer no and add --full.", "dim"))
    say()


def _print_outcome(proposal: Proposal, *, everything: bool) -> None:

    review = proposal.review
    name = review.upstream
    if proposal.terms:
        say(
            ("Approved: ", "bold green"),
            f"{tally(proposal.terms)}. Written to registry/{name}.json.",
        )
    else:
        say("There is nothing to approve.")
        if everything and any(entry.closed and entry.offered for entry in review.entries):
            say(
                f"To approve a form that was turned down, name it: "
                f"pratique approve {name} DESCRIPTOR"
            )
    if left := proposal.left:
        late = everything and any(not entry.shown and not entry.problem for entry in left)
        lead = "Not part of the review, and so still waiting" if late else "Still waiting"
        say(
            (f"{lead}: ", "yellow"),
            f"{tally(entry.descriptor.key for entry in left)}. Run: pratique review {name}",
        )
    if any(entry.descriptor == review.origin for entry in left):
        say(f"Nothing of {name} is served until its origin is approved.")
