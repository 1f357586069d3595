"""Upgrading an upstream's package. The new version is surveyed beside the old, which serves until it is approved."""

from dataclasses import dataclass, replace
from functools import partial

from pratique.core.descriptors import Key, Kind, Pin
from pratique.manage.approval import Approved, admit
from pratique.manage.mistake import Mistake
from pratique.manage.naming import find_upstream
from pratique.manage.proposal import Proposal, Request, proposal_for
from pratique.manage.review import Progress, stored_review
from pratique.runtime import packages
from pratique.runtime.packages import Package
from pratique.runtime.services import Services
from pratique.runtime.survey import survey_upstream
from pratique.workspace.edit import replace_command_word
from pratique.workspace.load import load_release


@dataclass(frozen=True)
class Upgrade:
    old: Package
    new: Package
    proposal: Proposal | None
    """None if it is at that version already."""


async def propose_upgrade(services: Services, name: str, version: str | None, progress: Progress) -> Upgrade:
    release = load_release(services.workspace)
    upstream = find_upstream(release.settings, name)
    old = packages.find(upstream.command or ())
    if old is None:
        raise Mistake(
            f"{name} is not launched by npx, uvx or a container engine. Edit it, then run: pratique review {name}"
        )
    wanted = old.at(version)
    if old.registry == "container" and version and not version.startswith("sha256:"):
        repository = old.name.rpartition(":")[0] if ":" in old.name.rpartition("/")[2] else old.name
        wanted = replace(old, name=f"{repository}:{version}").at(None)
    progress(name, "asking its registry")
    try:
        new, _ = await packages.resolve(wanted, services.references.expand(old.command[0]))
    except packages.Unresolved as cause:
        raise Mistake(f"{wanted.spelt} can't be resolved: {cause}.") from None
    if new.version == old.version:
        return Upgrade(old, new, None)
    upstreams = {**release.settings.upstreams, name: upstream.model_copy(update={"command": new.command})}
    candidate = replace(release, settings=release.settings.model_copy(update={"upstreams": upstreams}))
    surveys = await survey_upstream(services, candidate, name, partial(progress, name))
    return Upgrade(old, new, proposal_for(await stored_review(services, candidate, name, surveys), Request()))


async def switch(services: Services, upgrade: Upgrade, by: str) -> Approved:
    """The command and its pins are written together, so that a running server takes them up as one edit."""
    assert upgrade.proposal
    name, old, new = upgrade.proposal.review.upstream, upgrade.old, upgrade.new

    def along(pins: dict[Key, Pin]) -> None:
        replace_command_word(services.workspace, name, old.command, new.command)
        pins.pop(Key(Kind.PACKAGE, old.spelt), None)

    return await admit(services, upgrade.proposal, by, along)
