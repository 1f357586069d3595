"""Upgrades an upstream's package.

The old version keeps serving while the new one is inspected and approved.
"""

from dataclasses import dataclass, replace
from functools import partial

from pratique.core.descriptors import Descriptor, Key, Kind, Pin
from pratique.core.errors import UsageError
from pratique.manage.behaviour.replay import ComparedUpstreams, Side, compare_upstreams
from pratique.manage.diagnose.servers import RunningServer
from pratique.manage.lookup import find_upstream
from pratique.manage.review.approve import admit, apply_proposal
from pratique.manage.review.proposal import Proposal, Selection, proposal_for
from pratique.manage.review.reviews import Progress, stored_review
from pratique.manage.setup.package_data import SANDBOXED, carry_data, upstreams_sharing
from pratique.runtime import packages
from pratique.runtime.launchers import Package
from pratique.runtime.services import Services
from pratique.runtime.survey import survey_upstream
from pratique.workspace.bundle import pack
from pratique.workspace.corpus import Corpus
from pratique.workspace.edit import replace_command_word
from pratique.workspace.folder import Workspace
from pratique.workspace.load import load_release, load_settings, release_in
from pratique.workspace.references import References


@dataclass(frozen=True)
class Upgrade:
    """Describes a move from one version of a package to another."""

    old: Package
    new: Package
    proposal: Proposal | None
    """What the new version needs approved, or None if the upstream is at it already."""
    published: Descriptor | None = None
    """The new version's hashes."""


def packaged_upstreams(workspace: Workspace) -> list[str]:
    """Return the upstreams whose command downloads a package."""
    return [
        name
        for name, upstream in load_settings(workspace).upstreams.items()
        if packages.Launch.of(upstream, References(workspace.root)).package
    ]


async def propose_upgrade(
    services: Services, name: str, version: str | None, progress: Progress
) -> Upgrade:
    release = load_release(services.workspace)
    upstream = find_upstream(release.settings, name)
    launch = packages.Launch.of(upstream, services.references)
    old = launch.package
    if old is None:
        raise UsageError(
            f"{name} is not downloaded by npx, uvx or a container engine. "
            f"Edit it, then run: pratique review {name}"
        )
    wanted = old.at(version)
    if old.registry == "container" and version and not version.startswith("sha256:"):
        wanted = replace(old, name=f"{old.repository}:{version}").at(None)
    progress(name, "asking its registry")
    try:
        new, published = await packages.resolve(wanted, launch)
    except packages.Unresolved as cause:
        raise UsageError(f"{wanted.spec} can't be resolved: {cause}.") from None
    if new.version == old.version:
        return Upgrade(old, new, None)
    upstreams = {
        **release.settings.upstreams,
        name: upstream.model_copy(update={"command": new.command}),
    }
    candidate = replace(
        release, settings=release.settings.model_copy(update={"upstreams": upstreams})
    )
    surveys = await survey_upstream(services, candidate, name, partial(progress, name))
    review = await stored_review(services, candidate, name, surveys)
    return Upgrade(old, new, proposal_for(review, Selection()), published)


async def compare_versions(
    services: Services, upgrade: Upgrade, corpus: Corpus, by: str, progress: Progress
) -> ComparedUpstreams:
    """Replay a corpus at both versions, once a person has agreed to the proposal.

    The new version's command and pins are only in memory, so no host is served by it yet.
    """
    assert upgrade.proposal
    name, release = upgrade.proposal.review.upstream, load_release(services.workspace)
    pins, upstreams = dict(release.registry[name]), release.written["upstreams"]
    apply_proposal(pins, upgrade.proposal, by)
    upstream = {**upstreams[name], "command": list(upgrade.new.command)}
    written = {**release.written, "upstreams": {**upstreams, name: upstream}}
    candidate = release_in(pack(written, release.policies, {**release.registry, name: pins}))
    sides = Side(release, name), Side(candidate, name)
    return await compare_upstreams(services, corpus, *sides, partial(progress, name))


async def hand_over_data(services: Services, upgrade: Upgrade) -> list[str]:
    """Copy the data beside the old version to the new one, and return notes on what was done."""
    assert upgrade.proposal
    settings = load_settings(services.workspace)
    upstream = find_upstream(settings, upgrade.proposal.review.upstream)
    if upstream.sandbox:
        return [SANDBOXED]
    old = packages.Launch.of(upstream, services.references, upgrade.proposal.review.pins)
    new = replace(old, command=upgrade.new.command, approved=())
    if upgrade.published:
        new = new.assuming(upgrade.published)
    return await carry_data(old, new, is_in_use=bool(upstreams_sharing(settings, new.command)))


async def switch(services: Services, upgrade: Upgrade, by: str) -> list[RunningServer]:
    """Write the new command and its pins together, so that servers load them as one edit.

    Return the servers that have not loaded them in time.
    """
    assert upgrade.proposal
    name, old, new = upgrade.proposal.review.upstream, upgrade.old, upgrade.new

    def before_write(pins: dict[Key, Pin]) -> None:
        replace_command_word(services.workspace, name, old.command, new.command)
        pins.pop(Key(Kind.PACKAGE, old.spec), None)

    return await admit(services, upgrade.proposal, by, before_write)
