"""Adds to an approval what a person needs in order to decide it."""

from pratique.approvals.authority import Person, objection_to_grant
from pratique.approvals.prompt import origins_in_words
from pratique.core.descriptors import CARD
from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object
from pratique.workspace.release import Release


def card(approval: Object, release: Release, person: Person) -> Object:
    """Add its `origins` in words, its target's `description`, and the person's `objections`.

    Those say, for each rule that still needs a consent, why this person can't give it.
    """
    objections = {rule: objection_to_grant(approval, rule, person) for rule in approval["needs"]}
    return {
        **approval,
        "origins": origins_in_words(approval["provenance"]),
        "description": _description(approval, release),
        "objections": {rule: why for rule, why in objections.items() if why},
    }


def _description(approval: Object, release: Release) -> str | None:
    """Return the description in the very version that would run, if that is still approved."""
    target = approval["target"]
    for key, pin in release.registry.get(approval["upstream"], {}).items():
        if target["digest"] in pin.forms and (key.name == target["name"] or key == CARD):
            text = member(pin.forms[target["digest"]].descriptor.body).get("description")
            return text if isinstance(text, str) else None
    return None
