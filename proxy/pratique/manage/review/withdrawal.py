"""Rejects findings, and revokes approvals and callers."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pratique.core.descriptors import Descriptor
from pratique.core.errors import UsageError
from pratique.manage.access.acts import local_person, record_act
from pratique.manage.diagnose.servers import RunningServer, servers_behind
from pratique.manage.lookup import find_upstream
from pratique.manage.releases.published import published_pins
from pratique.manage.review.naming import by_form, mentions, require_named
from pratique.manage.review.reviews import Review, stored_findings, stored_review
from pratique.manage.review.versions import deciding, require_version
from pratique.registry.compare import form_of
from pratique.runtime.services import Services
from pratique.workspace.load import load_release, load_settings
from pratique.workspace.pinfile import edit_pins, read_pins
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.release import Release


async def reject(
    services: Services,
    name: str,
    descriptors: Sequence[str] = (),
    *,
    by: str | None = None,
    release: Release | None = None,
    seen: Sequence[tuple[str, str]] = (),
) -> list[Descriptor]:
    """Close findings, by default all that wait, so that they stay refused and wait for nobody.

    `seen` pairs descriptors with the versions that the person saw.
    """
    async with deciding(services.workspace, name):
        review = await stored_review(services, release or load_release(services.workspace), name)
        waiting = [entry.descriptor for entry in review.waiting]
        lack = f"No finding of {name} waits as"
        chosen = require_named(descriptors, waiting, lack) if descriptors else waiting
        for word, version in seen:
            require_version(review, require_named([word], chosen, lack)[0], version)
        if chosen:
            await record_act(services, "reject", by or local_person(), name, mentions(chosen))
            await _close(services, name, review.origin, chosen)
    return chosen


async def reopen(services: Services, review: Review, forms: Sequence[Descriptor], by: str) -> None:
    """Undo the rejection of these forms. They wait for review again, and are still refused."""
    name = review.upstream
    async with deciding(services.workspace, name):
        await record_act(services, "reopen", by, name, mentions(forms))
        await services.findings.reopen(await stored_findings(services, name, review.origin, forms))


async def revoke(
    services: Services, name: str, descriptors: Sequence[str] = (), *, by: str | None = None
) -> tuple[list[Descriptor], list[RunningServer]]:
    """Withdraw the approval of the descriptors, or of the whole upstream if none is named.

    This is for emergencies, so it works as long as the upstream's own registry file can be read.
    Return the forms, and the servers that have not loaded the file. Those refuse the forms too.
    """
    approved = await _ever_approved(services, name)
    if not approved:
        find_upstream(load_settings(services.workspace), name)
        raise UsageError(f"Nothing of {name} is approved, so there is nothing to revoke.")
    lack = f"Nothing of {name} is approved as"
    withdrawn = by_form(require_named(descriptors, approved, lack) if descriptors else approved)
    chosen = [each for each in approved if form_of(each) in withdrawn]

    await _withdraw(services, name, chosen, by or local_person())
    _unpin(services, name, chosen)
    if descriptors:
        # A form that was revoked by name is also rejected, so that it does not come back when the
        # whole upstream is later revoked and approved again.
        with suppress(BrokenWorkspace, UsageError):
            await _close(
                services,
                name,
                find_upstream(load_settings(services.workspace), name).origin,
                chosen,
            )
    return chosen, await servers_behind(services)


async def revoke_every_form(
    services: Services,
    review: Review,
    descriptors: Sequence[Descriptor],
    by: str,
    *,
    kept: Sequence[Descriptor],
    edits_files: bool,
) -> list[Descriptor]:
    """Revoke and return all the approved forms of these descriptors, other than the `kept`."""
    name, keys, spared = review.upstream, {each.key for each in descriptors}, by_form(kept)
    approved = await _ever_approved(services, name)
    chosen = [each for each in approved if each.key in keys and form_of(each) not in spared]
    await _withdraw(services, name, chosen, by)
    await _close(services, name, review.origin, chosen)
    if edits_files:
        _unpin(services, name, chosen)
        await servers_behind(services)
    return chosen


async def revoke_caller(services: Services, subject: str, *, lift: bool = False) -> bool:
    """Refuse a caller by subject or e-mail address, or with `lift` admit them again.

    This applies at every issuer, and where the caller acts for another, since refusing too much is
    safer than too little. Return whether such a caller has been seen or holds a built-in token.
    """
    act = {
        "act": "restore-caller" if lift else "revoke-caller",
        "by": local_person(),
        "subject": subject,
    }
    await services.ledger.act(act)
    await services.revocations.bar(subject, None if lift else local_person())
    holders = [issued.claims["sub"] for issued in await services.tokens.listed()]
    return subject in holders or await services.revocations.has_seen(subject)


async def set_paused(services: Services, is_paused: bool) -> None:
    """Have every server refuse every call, or stop doing so. It holds when this returns."""
    await services.ledger.act({"act": "pause" if is_paused else "resume", "by": local_person()})
    await services.revocations.set_paused(is_paused)


async def _ever_approved(services: Services, name: str) -> list[Descriptor]:
    """Return the forms that the files or any published release approve.

    Every release that was ever published counts, since a rollback may return to it.
    """
    registries = [read_pins(services.workspace, name), *await published_pins(services, name)]
    forms = (
        form.descriptor
        for pins in registries
        for pin in pins.values()
        for form in pin.forms.values()
    )
    return list({(each.key, each.digest): each for each in forms}.values())


async def _withdraw(services: Services, name: str, forms: Sequence[Descriptor], by: str) -> None:
    await record_act(services, "revoke", by, name, mentions(forms))
    await services.revocations.revoke(name, list(by_form(forms)), by)
    await services.approvals.end_allowances(name, forms)


async def _close(
    services: Services, name: str, origin: Descriptor, descriptors: Sequence[Descriptor]
) -> None:
    await services.findings.add(name, origin, descriptors)
    await services.findings.reject(await stored_findings(services, name, origin, descriptors))


def _unpin(services: Services, name: str, descriptors: Sequence[Descriptor]) -> None:
    with edit_pins(services.workspace, name) as pins:
        for descriptor in descriptors:
            if pin := pins.pop(descriptor.key, None):
                forms = {
                    digest: form
                    for digest, form in pin.forms.items()
                    if digest != descriptor.digest
                }
                if forms:
                    pins[pin.key] = replace(pin, forms=forms)
