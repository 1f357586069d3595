"""Carries out several decisions about one upstream's forms, each of which is named by its digest.

All of them are checked before the first is carried out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from pratique.core.descriptors import Descriptor
from pratique.core.errors import UsageError
from pratique.manage.review import withdrawal
from pratique.manage.review.approve import admit, patch_for, propose_exactly
from pratique.manage.review.naming import by_form, require_digests, require_named
from pratique.manage.review.proposal import Choice, Proposal
from pratique.manage.review.reviews import Review
from pratique.manage.review.versions import require_version
from pratique.runtime.services import Services
from pratique.workspace.release import Release


class Decisions(msgspec.Struct, forbid_unknown_fields=True):
    approve: Sequence[Choice] = ()
    reject: Sequence[Choice] = ()
    reopen: Sequence[Choice] = ()
    """Rejected forms, which are to wait for review again."""
    revoke: Sequence[Choice] = ()
    """Approved forms. The other approved forms of each descriptor are revoked too."""


@dataclass(frozen=True)
class Decided:
    proposal: Proposal
    patch: str | None
    rejected: Sequence[Descriptor]
    reopened: Sequence[Descriptor]
    revoked: Sequence[Descriptor]


async def decide(
    services: Services,
    release: Release,
    review: Review,
    decisions: Decisions,
    by: str,
    *,
    is_published: bool,
) -> Decided:
    """Carry out the decisions. For a published release, the approvals only become a patch."""
    name = review.upstream
    waiting = [entry.descriptor for entry in review.waiting]
    closed = [entry.descriptor for entry in review.entries if entry.closed == "rejected"]
    proposal = propose_exactly(review, decisions.approve)
    rejected = _named(review, decisions.reject, waiting, f"No finding of {name} waits as")
    reopened = _named(review, decisions.reopen, closed, f"Nothing of {name} is rejected as")
    revoked = _named(review, decisions.revoke, review.approved, f"Nothing of {name} is approved as")

    every = [*(entry.descriptor for entry in proposal.entries), *rejected, *reopened, *revoked]
    if len(by_form(every)) < len(every):
        raise UsageError("Give each descriptor only one decision.")
    if any(choice.seen is None for choice in decisions.reopen):
        raise UsageError(f'To undo a rejection, give as "seen" its "version" in /review/{name}.')
    if is_published and any(entry.revoked for entry in proposal.entries):
        raise UsageError(
            f"No patch can lift a revocation. In the workspace, run: pratique approve {name} NAME"
        )

    if rejected:
        words = [choice.descriptor for choice in decisions.reject]
        seen = [(each.descriptor, each.seen) for each in decisions.reject if each.seen is not None]
        await withdrawal.reject(services, name, words, by=by, release=release, seen=seen)
    if reopened:
        await withdrawal.reopen(services, review, reopened, by)
    patch = None
    if not is_published:
        await admit(services, proposal, by)
    elif proposal.terms:
        patch = await patch_for(services, proposal, by)
    if revoked:
        kept = [entry.descriptor for entry in proposal.entries]
        revoked = await withdrawal.revoke_every_form(
            services, review, revoked, by, kept=kept, edits_files=not is_published
        )
    return Decided(proposal, patch, rejected, reopened, revoked)


def _named(
    review: Review, choices: Sequence[Choice], candidates: Sequence[Descriptor], lack: str
) -> list[Descriptor]:
    """Return the candidates that the choices name, unless one has changed since it was seen."""
    for choice in choices:
        words = require_digests([choice.descriptor])
        if choice.seen is not None:
            require_version(review, require_named(words, review.known, lack)[0], choice.seen)
    return require_named([choice.descriptor for choice in choices], candidates, lack)
