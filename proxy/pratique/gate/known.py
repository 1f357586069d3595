"""Says which tools of an upstream may be shown, from what is known without contacting it."""

from collections.abc import Collection, Mapping, Sequence

from pratique.core.descriptors import Descriptor, Key, Kind, Survey
from pratique.core.exchange import ClientContext, Offer
from pratique.core.refusals import RefusalType
from pratique.gate.pins import LastList, PinCheck
from pratique.registry.changes import FoundForms
from pratique.registry.compare import compare
from pratique.registry.findings import Finding
from pratique.registry.revocations import Revocations, Revoked
from pratique.store.statements import timestamp_of
from pratique.workspace.release import Release

_TOOLS = Key(Kind.CAPABILITY, "tools")


class KnownTools:
    """A tool is left out if it is revoked, or if it had changed when anybody last looked.

    A change that nobody has seen yet is found when the tool is called.
    """

    def __init__(
        self,
        name: str,
        release: Release,
        pins: PinCheck,
        revocations: Revocations,
        found: FoundForms,
    ) -> None:
        self._name = name
        self._release = release
        self._pins = pins
        self._revocations = revocations
        self._found = found
        self._sources: tuple[object, ...] = (None, None, None)
        self._usable: Mapping[Key, Descriptor] = {}

    async def among(self, client: ClientContext, keys: Collection[Key]) -> Offer:
        """Return the newest approved form of each of these tools that could be called now."""
        self._release.require_unexpired()
        await self._revocations.require_not_barred(client.caller)
        revoked, found = (
            await self._revocations.current(self._name),
            await self._found.of(self._name),
        )
        sources = revoked, found, self._pins.last_list
        if any(now is not then for now, then in zip(sources, self._sources, strict=True)):
            self._usable, self._sources = await self._work_out(revoked, found), sources
        usable = self._usable
        revisions = [each for each in self._pins.revisions if Key(Kind.REVISION, each) in usable]
        served = {key: usable[key] for key in keys if key in usable and revisions}
        own = client.revision
        revision = own if own in revisions else max(revisions, default=own)
        return Offer(Survey(revision, tuple(served.values()), kind=Kind.TOOL), served, {})

    async def _work_out(self, revoked: Revoked, found: Sequence[Finding]) -> dict[Key, Descriptor]:
        settings, last = self._release.settings.upstreams[self._name], self._pins.last_list
        stored = (each for each in found if each.origin == settings.origin.digest)
        changed = (
            *(last.comparison.findings if last else ()),
            *(each.descriptor for each in stored if _still_counts(each, last)),
        )
        pins, hold = self._release.registry[self._name], settings.on_change == "hold"
        refused = compare(pins, Survey("", changed), revoked, hold=hold).refused
        if any(_stops_every_tool(key, why) for key, why in refused.items()):
            return {}
        approved = await self._pins.approved()
        return {key: each for key, each in approved.items() if key not in refused}


def _still_counts(finding: Finding, last: LastList | None) -> bool:
    """A finding stays in the store after its change is undone, so a later list overrules it."""
    key = finding.descriptor.key
    if key.kind is Kind.REVISION:
        return False  # An upstream may have gained a revision, and kept the approved one.
    if last is None or finding.seen_at > timestamp_of(last.at):
        return True
    return key.kind is Kind.TOOL and key not in last.comparison.served


def _stops_every_tool(key: Key, why: RefusalType) -> bool:
    is_changed_package = key.kind is Kind.PACKAGE and why is not RefusalType.UNAPPROVED
    return key == _TOOLS or key.kind is Kind.REVISION or is_changed_package
