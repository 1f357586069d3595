"""The steps of `pratique setup`: import the unguarded servers, review them, and connect them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pratique.core.errors import UsageError
from pratique.manage.review.proposal import Proposal, Selection, proposal_for
from pratique.manage.review.reviews import Progress, Review, reviews
from pratique.manage.setup.hosts import connecting
from pratique.manage.setup.hosts.connecting import ConnectRequest, Plan
from pratique.manage.setup.hosts.handover import destinations
from pratique.manage.setup.hosts.hostfile import HostFile, Place
from pratique.manage.setup.hosts.importing import Imported, found_files, import_files
from pratique.manage.setup.hosts.known import HOSTS
from pratique.manage.setup.hosts.unguarded import unguarded_in
from pratique.runtime.services import Services
from pratique.workspace.journal import Import, read_journal
from pratique.workspace.load import load_settings
from pratique.workspace.problems import BrokenWorkspace


@dataclass(frozen=True)
class SetupProposal:
    """Holds what a person is asked to agree to."""

    proposals: Sequence[Proposal]
    """One for each upstream that will work through the proxy once it is approved."""
    left: Mapping[str, str]
    """Maps each of the other upstreams to the reason why its hosts keep their own entries."""
    imports: Sequence[Import]
    """The hosts' entries that would be rewritten."""


def host_files(services: Services, project: Path | None) -> list[Path]:
    """Return the user's files, the project's, and those that were imported before.

    A project's files count only on request, since the review starts the commands that they list.
    """
    own = [host.files(Path())[0] for host in HOSTS.values()]
    journal = read_journal(services.workspace)
    known = [Path(each.file) for each in journal.imports]
    known += [Path(each.file) for each in journal.rewrites]
    paths = dict.fromkeys([*own, *(found_files(project) if project else ()), *known])
    return [path for path in paths if path.is_file()]


async def import_unguarded(
    services: Services, paths: Sequence[Path], project: Path | None
) -> tuple[list[Imported], list[Import]]:
    """Import the files. Return what is worth telling, and the imports that are unguarded."""
    workspace, settings = services.workspace, load_settings(services.workspace)
    journal, unguarded = read_journal(workspace), set[tuple[str, Place]]()
    for path in paths:
        with suppress(BrokenWorkspace):  # Importing reports it.
            places = unguarded_in(workspace, journal, settings, HostFile.read(path))
            unguarded |= {(str(path), place) for place in places}
    results = await import_files(
        services, paths, project or Path.home(), is_named=False, renewing=unguarded
    )
    told = [each for each in results if each.state != "known" or each.key in unguarded]
    taken = {each.key for each in told if each.upstream}
    imports = read_journal(workspace).imports
    return told, [each for each in imports if (each.file, each.place) in taken]


async def offer(services: Services, imports: Sequence[Import], progress: Progress) -> SetupProposal:
    """Ask each upstream what it offers, and set aside those that need more than a plain yes."""
    release = await connecting.checked_release(services.workspace)
    names = dict.fromkeys(each.upstream for each in imports)
    proposals, left = [], {}
    for review in await reviews(services, release, names, progress=progress):
        try:
            proposals.append(_plain_proposal(review))
        except UsageError as cause:
            left[review.upstream] = str(cause)
    return SetupProposal(proposals, left, [each for each in imports if each.upstream not in left])


async def plans(services: Services, host: str, imports: Sequence[Import]) -> list[Plan]:
    """Return the new entries for these imports, and none for a server that the host has dropped."""
    own = [each for each in imports if each.host == host]
    wanted = {target for each in own for target in destinations(each)}
    request = ConnectRequest(HOSTS[host], [each.upstream for each in own])
    found = []
    for plan in await connecting.plans(services, request) if own else ():
        if entries := {
            place: entry
            for place, entry in plan.entries.items()
            if (plan.file.path, place) in wanted
        }:
            upstreams = {place: plan.upstreams[place] for place in entries}
            found.append(replace(plan, upstreams=upstreams, entries=entries))
    return found


def _plain_proposal(review: Review) -> Proposal:
    """Return a proposal to approve all that an upstream offers, or raise why there is none."""
    if review.outage:
        raise UsageError(review.outage.message)
    proposal, advice = proposal_for(review, Selection()), f"pratique approve {review.upstream}"
    if warned := proposal.seriously_warned(()):
        descriptor, warnings = warned[0].descriptor, warned[0].warnings
        warning = next(each for each in warnings if each.serious)
        raise UsageError(
            f"Its {descriptor.kind} {descriptor.name} has a serious warning: "
            f"{warning.field or 'it'} {warning.message}\nRead it and decide: {advice}"
        )
    is_closed = any(each.closed and each.descriptor == review.origin for each in review.entries)
    if is_closed:
        raise UsageError(f"It was rejected or revoked. To admit it again: {advice}")
    if proposal.left:
        raise UsageError(f"A part of it needs a decision of its own: {advice}")
    return proposal
