"""Turning forms down: `reject` closes a finding, and `revoke` withdraws an approval."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pratique.core.descriptors import Descriptor
from pratique.manage.acts import local_person, mentions, record_act
from pratique.manage.mistake import Mistake
from pratique.manage.naming import find_upstream, require_named
from pratique.manage.releases.standing import published_pins
from pratique.manage.review import stored_findings, stored_review
from pratique.manage.servers import Server, servers_behind
from pratique.runtime.services import Services
from pratique.workspace.load import load_release, load_settings
from pratique.workspace.pinfile import edit_pins, read_pins
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.release import Release


@dataclass(frozen=True)
class Revoked:
    descriptors: Sequence[Descriptor]
    behind: Sequence[Server]
    """The servers that have not loaded the changed file. They refuse these forms all the same."""


async def reject(
    services: Services,
    name: str,
    descriptors: Sequence[str] = (),
    *,
    by: str | None = None,
    release: Release | None = None,
) -> list[Descriptor]:
    """The forms stay refused, and no longer wait for anybody. No descriptors means all that wait."""
    review = await stored_review(services, release or load_release(services.workspace), name)
    waiting = [entry.descriptor for entry in review.waiting]
    chosen = require_named(descriptors, waiting, f"No finding of {name} waits as") if descriptors else waiting
    if chosen:
        await record_act(services, "reject", by or local_person(), name, mentions(chosen))
        await _close(services, name, review.origin, chosen)
    return chosen


async def revoke(services: Services, name: str, descriptors: Sequence[str] = (), *, by: str | None = None) -> Revoked:
    """No descriptors means the whole upstream. This is for emergencies, so only its registry file need be sound."""
    by = by or local_person()
    # Every release that was ever published counts, since a rollback may return to it.
    registries = [read_pins(services.workspace, name), *await published_pins(services, name)]
    forms = (form.descriptor for pins in registries for pin in pins.values() for form in pin.forms.values())
    approved = list({(form.key, form.digest): form for form in forms}.values())
    if not approved:
        find_upstream(load_settings(services.workspace), name)
        raise Mistake(f"Nothing of {name} is approved, so there is nothing to revoke.")
    chosen = require_named(descriptors, approved, f"Nothing of {name} is approved as") if descriptors else approved

    await record_act(services, "revoke", by, name, mentions(chosen))
    await services.revocations.revoke(name, [(each.key, each.digest) for each in chosen], by)
    _unpin(services, name, chosen)
    if descriptors:
        # What was singled out must not come back when the whole upstream is revoked and then approved again.
        with suppress(BrokenWorkspace, Mistake):
            await _close(services, name, find_upstream(load_settings(services.workspace), name).origin, chosen)
    return Revoked(chosen, await servers_behind(services))


async def revoke_caller(services: Services, subject: str, *, lift: bool = False) -> None:
    """By subject, at every issuer and as an actor too: in an emergency, too wide is better than too narrow."""
    act = {"act": "restore-caller" if lift else "revoke-caller", "by": local_person(), "subject": subject}
    await services.ledger.act(act)
    await services.revocations.bar(subject, None if lift else local_person())


async def _close(services: Services, name: str, origin: Descriptor, descriptors: Sequence[Descriptor]) -> None:
    await services.findings.add(name, origin, descriptors)
    await services.findings.reject(await stored_findings(services, name, origin, descriptors))


def _unpin(services: Services, name: str, descriptors: Sequence[Descriptor]) -> None:
    with edit_pins(services.workspace, name) as pins:
        for descriptor in descriptors:
            if pin := pins.pop(descriptor.key, None):
                forms = {digest: form for digest, form in pin.forms.items() if digest != descriptor.digest}
                if forms:
                    pins[pin.key] = replace(pin, forms=forms)
