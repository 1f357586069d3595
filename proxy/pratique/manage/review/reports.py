"""Converts reviews and proposals to JSON. The format is public, so fields may only be added."""

from dataclasses import asdict

from pratique.core.strictjson import Object
from pratique.manage import report
from pratique.manage.review.decisions import Decided
from pratique.manage.review.items import ReviewItem, grouped
from pratique.manage.review.naming import mention, mentions
from pratique.manage.review.proposal import Proposal
from pratique.manage.review.reviews import Review
from pratique.manage.review.versions import version_of
from pratique.registry.diff import ABSENT, Change


def review_json(review: Review) -> Object:
    groups = [group for group in grouped(review.waiting) if len(group) > 1]
    return {
        **survey_json(review),
        "findings": [_entry_json(entry) for entry in review.waiting],
        "groups": [
            {
                "fields": group[0].topics,
                "descriptors": mentions(entry.descriptor for entry in group),
            }
            for group in groups
        ],
        "closed": [_entry_json(entry) for entry in review.entries if entry.closed],
    }


def pins_json(review: Review) -> list[Object]:
    """Describe each pin by its newest form that is not revoked."""
    newest = ((review.pins[key], form) for key, form in review.in_force.items())
    return [
        {
            **mention(form.descriptor),
            "version": version_of(form.descriptor, pin, None),
            "effect": pin.effect,
            "labels": pin.labels,
            "approved_by": form.approved_by,
            "approved_at": form.approved_at,
            "withheld": review.withheld.get(pin.key),
        }
        for pin, form in newest
    ]


def approval_json(proposal: Proposal, *, approved: bool) -> Object:
    return report(
        upstream=proposal.review.upstream,
        approved=approved,
        findings=[_entry_json(entry) for entry in (*proposal.entries, *proposal.invalid)],
        pins=[
            {"kind": key.kind, "name": key.name, **asdict(terms)}
            for key, terms in proposal.terms.items()
        ],
        confirming=[key.name for key in proposal.confirming],
        waiting=mentions(entry.descriptor for entry in proposal.left),
    )


def decided_json(decided: Decided) -> Object:
    """Under a published release nothing is `approved` or `amended`, and the `patch` would do it."""
    proposal = decided.proposal
    admitted = [entry.descriptor for entry in proposal.entries]
    keys = proposal.terms.keys() - {descriptor.key for descriptor in admitted}
    amended = [form.descriptor for key, form in proposal.review.in_force.items() if key in keys]
    return {
        "upstream": proposal.review.upstream,
        "approved": [] if decided.patch else mentions(admitted),
        "amended": [] if decided.patch else mentions(amended),
        "patch": decided.patch,
        "rejected": mentions(decided.rejected),
        "reopened": mentions(decided.reopened),
        "revoked": mentions(decided.revoked),
    }


def survey_json(review: Review) -> Object:
    return {
        "name": review.upstream,
        "revisions": [survey.revision for survey in review.surveys],
        "outage": review.outage
        and {"type": review.outage.type.slug, "message": review.outage.message},
        "missing": [{"kind": gap.kind, "message": str(gap)} for gap in review.gaps],
    }


def _entry_json(entry: ReviewItem) -> Object:
    labels = entry.pin.labels if entry.pin else ()
    return {
        **mention(entry.descriptor),
        "version": version_of(entry.descriptor, entry.pin, entry.closed),
        "state": entry.closed or ("changed" if entry.nearest else "new"),
        "descriptor": entry.descriptor.body,
        "compared_with": entry.nearest and entry.nearest.digest,
        "changes": [_change_json(change) for change in entry.changes],
        "effect": entry.pin and entry.pin.effect,
        "labels": labels,
        "suggested_effect": entry.effect,
        "suggested_labels": [each for each in entry.labels if each not in labels],
        "reasons": entry.inferred.reasons,
        "warnings": [asdict(each) for each in entry.warnings],
        "offered": entry.offered,
        "problem": entry.problem,
        "unenforced": entry.unenforced,
        "header_note": entry.header_note,
    }


def _change_json(change: Change) -> Object:
    sides = {"before": change.before, "after": change.after}
    return {
        "path": change.path,
        **{side: value for side, value in sides.items() if value is not ABSENT},
    }
