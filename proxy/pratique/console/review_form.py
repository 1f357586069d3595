"""Reads the form of the Review page, and says in words what it did.

Each field's name ends in the version that was shown. So a browser that goes back never refills the
fields of a descriptor that has changed since.
"""

from collections.abc import Sequence
from urllib.parse import unquote

from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.manage.review.decisions import Decisions

MOST_NAMED = 8

_DONE = {
    "rejected": "Rejected",
    "revoked": "Approval withdrawn",
    "reopened": "Waiting for review again",
    "approved": "Approved",
    "amended": "Effect and labels saved",
}


def decisions_in(typed: dict[str, str]) -> Object:
    """Return the fields of `Decisions`.

    Besides the names of those fields, a descriptor's `do` field can have these values:

    - `undecided` is approved only by the button that approves the rest.
    - `along` is a first binding, without which hosts would not get the findings that are approved.
    - `keep`, the default, is approved again if its effect or labels were edited.
    """
    versions = [name.removeprefix("form-") for name in typed if name.startswith("form-")]
    verbs = {version: typed.get(f"do-{version}", "keep") for version in versions}
    implied = (
        ["undecided", "along"] if "rest" in typed else ["along"] * ("approve" in verbs.values())
    )
    found: Object = {verb: [] for verb in Decisions.__struct_fields__}
    for version, verb in verbs.items():
        choice = _choice(typed, version)
        terms = [choice["effect"] or "", *sorted(choice["labels"])]
        is_edited = verb == "keep" and " ".join(terms).split() != _words(typed, f"was-{version}")
        if verb in implied or is_edited:
            found["approve"].append(choice)
        elif verb in found:
            found[verb].append(choice)
    return found


def decided_in_words(answer: Object) -> str:
    done = [f"{words}: {_listed(answer[key])}." for key, words in _DONE.items() if answer[key]]
    if answer["patch"]:
        return " ".join(done)
    waiting = f"Still waiting: {_listed(answer['waiting'])}." if answer["waiting"] else ""
    return " ".join([*(done or ["Nothing was decided or changed."]), waiting]).strip()


def survey_in_words(answer: Object) -> str:
    if answer["missing"]:
        return f"Part of a list is missing. To see why, run: pratique review {answer['name']}"
    waiting = len(answer["findings"]) or "Nothing"
    return f"{answer['name']} has answered. {waiting} to review."


def _choice(typed: dict[str, str], version: str) -> Object:
    return {
        "descriptor": unquote(typed[f"form-{version}"]),
        "seen": version,
        "effect": typed.get(f"effect-{version}"),
        "labels": _words(typed, f"labels-{version}"),
        "accept_warnings": f"accept-{version}" in typed,
    }


def _words(typed: dict[str, str], field: str) -> list[str]:
    return typed.get(field, "").replace(",", " ").split()


def _listed(forms: Sequence[Object]) -> str:
    """Name the forms, tools first."""
    tools_first = sorted(forms, key=lambda form: form["kind"] != "tool")
    names = list(dict.fromkeys(map(_name, tools_first)))
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more


def _name(form: Object) -> str:
    name = one_line(form["name"], 40)
    return name if form["kind"] in ("tool", name) else f"{form['kind']} {name}"
