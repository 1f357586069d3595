"""The JSON forms of what these functions return. They are public: a field may be added, but never changed."""

from dataclasses import asdict

from pratique.core.descriptors import Kind
from pratique.core.strictjson import Object
from pratique.manage.acts import mention, mentions
from pratique.manage.capabilities import Pairing, pairings
from pratique.manage.check import Checked
from pratique.manage.entries import Entry, grouped
from pratique.manage.proposal import Proposal
from pratique.manage.review import Review
from pratique.manage.status import Status
from pratique.registry.diff import ABSENT, Change
from pratique.workspace.release import Release

VERSION = 1


def report(**fields: object) -> Object:
    return {"version": VERSION, **fields}


def review_json(review: Review) -> Object:
    groups = [group for group in grouped(review.waiting) if len(group.entries) > 1]
    return {
        **_survey_json(review),
        "findings": [_entry_json(entry) for entry in review.waiting],
        "groups": [
            {"fields": group.topics, "descriptors": mentions(entry.descriptor for entry in group.entries)}
            for group in groups
        ],
        "closed": [{**mention(entry.descriptor), "state": entry.closed} for entry in review.entries if entry.closed],
    }


def pins_json(review: Review) -> list[Object]:
    """Each by its newest form."""
    newest = ((pin, list(pin.forms.values())[-1]) for pin in review.pins.values())
    return [
        {
            **mention(form.descriptor),
            "effect": pin.effect,
            "labels": pin.labels,
            "approved_by": form.approved_by,
            "approved_at": form.approved_at,
        }
        for pin, form in newest
    ]


def approval_json(proposal: Proposal, *, approved: bool) -> Object:
    return report(
        upstream=proposal.review.upstream,
        approved=approved,
        findings=[_entry_json(entry) for entry in (*proposal.entries, *proposal.unfit)],
        pins=[{"kind": key.kind, "name": key.name, **asdict(terms)} for key, terms in proposal.terms.items()],
        confirming=[key.name for key in proposal.confirming],
        waiting=mentions(entry.descriptor for entry in proposal.left),
    )


def status_json(status: Status) -> Object:
    return report(
        ok=not status.needs_attention,
        release=status.release and status.release.digest,
        mode=status.release and status.release.settings.mode,
        problems=status.problems,
        warnings=status.warnings,
        servers=[asdict(server) for server in status.servers],
        upstreams=[_upstream_json(review, status.release) for review in status.reviews if status.release],
        pending_approvals=status.pending,
        unknown_outcomes=[record.to_json() for record in status.unknown],
    )


def check_json(checked: Checked) -> Object:
    return report(
        ok=not checked.needs_attention,
        checks=[asdict(check) for check in checked.checks],
        upstreams=[
            {**_survey_json(review), "waiting": mentions(entry.descriptor for entry in review.waiting)}
            for review in checked.reviews
        ],
        warnings=checked.warnings,
    )


def _survey_json(review: Review) -> Object:
    return {
        "name": review.upstream,
        "revisions": [survey.revision for survey in review.surveys],
        "outage": review.outage and {"type": review.outage.type.slug, "message": review.outage.message},
    }


def _upstream_json(review: Review, release: Release) -> Object:
    upstream = release.settings.upstreams[review.upstream]
    durations = {name: getattr(upstream, name) for name in ("startup", "deadline", "recheck", "idle")}
    return {
        "name": review.upstream,
        "origin": review.origin.body,
        "origin_approved": review.is_bound,
        "pins": {
            kind.value: sum(key.kind is kind for key in review.pins) for kind in Kind if kind is not Kind.RESOURCE
        },
        # `never` is infinity, which JSON writes as null.
        "seconds": durations,
        "capabilities": [pairing_json(pairing) for pairing in pairings(release, review.upstream)],
        "waiting": mentions(entry.descriptor for entry in review.waiting),
    }


def pairing_json(pairing: Pairing) -> Object:
    return {
        "host_revision": pairing.host_revision,
        "upstream_revision": pairing.upstream_revision,
        "features": {each.name: {**each.support._asdict(), "works": each.works} for each in pairing.features},
    }


def _entry_json(entry: Entry) -> Object:
    return {
        **mention(entry.descriptor),
        "state": entry.closed or ("changed" if entry.nearest else "new"),
        "descriptor": entry.descriptor.body,
        "compared_with": entry.nearest and entry.nearest.digest,
        "changes": [_change_json(change) for change in entry.changes],
        "effect": entry.pin and entry.pin.effect,
        "labels": entry.pin.labels if entry.pin else [],
        "suggested_effect": entry.effect,
        "suggested_labels": entry.labels,
        "warnings": [asdict(each) for each in entry.warnings],
        "offered": entry.offered,
        "problem": entry.problem,
    }


def _change_json(change: Change) -> Object:
    sides = {"before": change.before, "after": change.after}
    return {"path": change.path, **{side: value for side, value in sides.items() if value is not ABSENT}}
