"""Helpers for the templates: they mark invisible text, compare versions and lay out charts."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import groupby
from typing import Any
from urllib.parse import quote, urlencode

from pratique.core import strictjson
from pratique.core.descriptors import Key, Kind
from pratique.core.digests import short
from pratique.core.people import author_of
from pratique.core.strictjson import Object
from pratique.core.text import ago, invisible_in
from pratique.manage.review.items import BINDING
from pratique.manage.review.proposal import SERVED
from pratique.registry.diff import Stretch, word_changes

__all__ = ["author_of", "quote", "short"]

MOST_MARKS = 100

_SIDES = ("before", "after")

DONE = {
    "grant": "Granted.",
    "partial-grant": "Your consent is recorded. The call still waits for another.",
    "deny": "Denied.",
    "end": "The allowance has ended. Calls that it confirmed before are not taken back.",
    "lift": "The denial is lifted. The call is pending again, and has not been granted.",
}
TONES = dict.fromkeys(("ok", "allow", "read", "answering", "new", "granted", "serving"), "good")
TONES |= dict.fromkeys(
    ("refuse", "refused", "error", "deny", "denied", "irreversible", "failing", "unverified"), "bad"
)
TONES |= dict.fromkeys(("rejected", "revoked"), "bad")
TONES |= dict.fromkeys(
    ("tool-error", "unknown", "write", "changed", "pending", "confirm", "escalate"), "warn"
)
TONES |= {"happened": "good", "did-not-happen": "warn"}


def pieces(text: str) -> Iterator[tuple[bool, str]]:
    """Split the text into runs, each with a flag that is true if its characters are invisible.

    After `MOST_MARKS` such runs, the rest is one piece. Its invisible characters are still spelt.
    """
    hidden = re.escape("".join(sorted(invisible_in(text))))
    runs = re.split(f"([{hidden}]+)", text, maxsplit=MOST_MARKS) if hidden else [text]
    return ((bool(index % 2), run) for index, run in enumerate(runs))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else strictjson.pretty(value)


def fields(body: Any) -> list[tuple[str, Any]]:
    """Return a descriptor's fields, with its title and description first."""
    if not isinstance(body, dict):
        return [("text", body)]
    return list(
        ({name: body[name] for name in ("title", "description") if name in body} | body).items()
    )


def field_name(change: Object) -> str:
    return strictjson.spelt(change["path"]) or "text"


def stretches(change: Object) -> list[Stretch]:
    """Return the word-by-word difference between the two sides of a change.

    A string is quoted if the other side is not a string, so that `"1"` and `1` differ.
    """
    sides = [change.get(side, "") for side in _SIDES]
    if not all(isinstance(change[side], str) and change[side] for side in _SIDES if side in change):
        sides = [strictjson.pretty(change[side]) if side in change else "" for side in _SIDES]
    return word_changes(*sides)


def grouped(review: Object) -> list[Object]:
    """Group the findings that changed in the same fields, and list what each group shares.

    Groups with warnings come first.
    """
    groups = {
        (each["name"], each["digest"]): group
        for group in review["groups"]
        for each in group["descriptors"]
    }
    found: dict[int, Object] = {}
    for finding in review["findings"]:
        group = groups.get((finding["name"], finding["digest"]))
        entry = found.setdefault(
            id(group or finding), {"fields": group and group["fields"], "findings": []}
        )
        entry["findings"].append(dict(finding))
    for entry in found.values():
        spellings = [
            {strictjson.dumps(change): change for change in each["changes"]}
            for each in entry["findings"]
        ]
        shared = {
            key: value
            for key, value in spellings[0].items()
            if entry["fields"] and all(key in s for s in spellings)
        }
        entry["shared"] = list(shared.values())
        for finding, own in zip(entry["findings"], spellings, strict=True):
            finding["changes"] = [change for key, change in own.items() if key not in shared]
    return sorted(
        found.values(), key=lambda entry: not any(each["warnings"] for each in entry["findings"])
    )


def is_serious(finding: Object) -> bool:
    return any(warning["serious"] for warning in finding["warnings"])


def has_harmless(review: Object) -> bool:
    return any(not each["problem"] and not is_serious(each) for each in review["findings"])


def served(review: Object) -> list[Object]:
    """Return the pins of the tools, prompts and the like that hosts can get."""
    pins = review["pins"] if review["origin_approved"] else ()
    return [pin for pin in pins if pin["kind"] in SERVED and not pin["withheld"]]


def is_first_binding(finding: Object, review: Object) -> bool:
    """Return whether tools or prompts need this finding, and it adds to no approved one."""
    if finding["kind"] is Kind.CAPABILITY:
        return finding["state"] == "new" and finding["name"] in ("tools", "prompts")
    is_bound = any(pin["kind"] is finding["kind"] for pin in review["pins"])
    return finding["kind"] in BINDING and not is_bound


def takes_labels(form: Object) -> bool:
    return Key(form["kind"], form["name"]).takes_labels


def word_for(form: Object) -> str:
    return quote(f"{form['kind']}:{form['name']}@{form['digest']}")


def since(time: str) -> str:
    return ago((datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds())


def query(typed: dict[str, str], **changes: object) -> str:
    return "?" + urlencode({name: value for name, value in (typed | changes).items() if value})


def chart(steps: list[Object], *series: str, stacked: bool = False) -> Object:
    """Lay the series out in a box of 100 by 100, whose upper edge stands for the value `top`.

    A line has a gap wherever a step has no value.
    """
    combine = sum if stacked else max
    highest = max(combine([step[name] or 0 for name in series]) for step in steps) or 1
    unit = 10 ** math.floor(math.log10(highest))
    top = max(next(unit * times for times in (1, 2, 4, 6, 8, 10) if unit * times >= highest), 2)
    width = 100 / len(steps)
    lines = {}
    for name in series:
        points = [
            step[name] is not None
            and f"{(at + 0.5) * width:.2f},{100 - step[name] / top * 100:.2f}"
            for at, step in enumerate(steps)
        ]
        lines[name] = " ".join(
            f"M{' L'.join(map(str, run))} h0" for is_run, run in groupby(points, bool) if is_run
        )
    return {"top": top, "width": width, "lines": lines}
