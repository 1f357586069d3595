"""Describes in plain words what changes from one release to another."""

import re
from collections.abc import Callable, Iterator
from difflib import ndiff
from typing import Any

from pratique.core import strictjson
from pratique.core.descriptors import ACTING, Pin
from pratique.core.digests import short
from pratique.core.text import one_line
from pratique.registry.diff import ABSENT, Change, changes
from pratique.registry.warnings import Neighbours, cautions
from pratique.workspace.release import Release


def differences(old: Release, new: Release, *, for_record: bool = False) -> Iterator[str]:
    """Yield a line for each change.

    A record can't be erased, so `for_record` leaves out every text that could be a secret.
    """
    shown = _harmless if for_record else _shown
    for name in sorted(old.registry.keys() | new.registry.keys()):
        if name not in new.registry:
            yield f"The upstream {name} is removed."
            continue
        if name not in old.registry:
            origin = _shown(new.settings.upstreams[name].origin.body)
            yield f"The upstream {name} is added{'' if for_record else f', at {origin}'}."
        before, after = old.registry.get(name, {}), new.registry[name]
        for key in sorted(before.keys() | after.keys()):
            what = f"the {key.kind}" + ("" if key.kind == key.name else f" {one_line(key.name)}")
            yield from (
                f"{name}: {what} {how}." for how in _of_pin(before.get(key), after.get(key))
            )
        yield from (f"{name}: {line}" for line in _warnings(name, old, new))
    yield from (
        f"The setting {_of_value(each, _hidden if for_record and _may_be_secret(each) else shown)}."
        for each in changes(old.written, new.written)
        if not _is_whole_upstream(each)
    )
    for file in sorted(old.policies.modules.keys() | new.policies.modules.keys()):
        texts = [release.policies.modules.get(file) for release in (old, new)]
        if texts[0] != texts[1]:
            how = "added" if texts[0] is None else "removed" if texts[1] is None else "changed"
            yield f"The policy {file} is {how}{'.' if for_record else ':'}"
            was, now = ((text or "").expandtabs(4).splitlines() for text in texts)
            edited = () if for_record else ndiff(was, now)
            yield from (f"  {line}" for line in edited if line[0] in "+-" and line[1:].strip())
    yield from (
        f"The policy data {_of_value(each, shown)}."
        for each in changes(old.policies.data, new.policies.data)
    )


def _of_pin(old: Pin | None, new: Pin | None) -> Iterator[str]:
    if new is None:
        yield "is no longer approved"
    elif old is None:
        yield (
            "is approved"
            + (f", as {new.effect}" if new.key.kind in ACTING else "")
            + "".join(f", labelled {label}" for label in new.labels)
        )
    else:
        *_, last = old.forms.values()
        for form in (form for digest, form in new.forms.items() if digest not in old.forms):
            fields = dict.fromkeys(
                one_line(each.topic) or "text"
                for each in changes(last.descriptor.body, form.descriptor.body)
            )
            yield (
                f"has a new form, approved by {form.approved_by}, "
                f"which differs in {', '.join(fields)}"
            )
        yield from (
            f"loses the form {short(digest)}" for digest in old.forms if digest not in new.forms
        )
        if old.effect != new.effect:
            yield f"goes from {old.effect} to {new.effect}"
        yield from (f"gains the label {label}" for label in new.labels if label not in old.labels)
        yield from (f"loses the label {label}" for label in old.labels if label not in new.labels)


def _warnings(name: str, old: Release, new: Release) -> Iterator[str]:
    """Yield what a review would say of the forms that an upstream has gained."""
    before, after = old.registry.get(name, {}), new.registry[name]
    neighbours = Neighbours.of(name, after, new.registry)
    for key, pin in after.items():
        known = before[key].forms if key in before else {}
        last = next((form.descriptor for form in reversed(list(known.values()))), None)
        for form in (form for digest, form in pin.forms.items() if digest not in known):
            for each in cautions(form.descriptor, last, neighbours):
                weight = "a serious warning" if each.serious else "a warning"
                what = f"the {key.kind} {one_line(key.name)} has {weight}"
                yield f"{what}: {each.field or 'it'} {each.message}"


def _is_whole_upstream(change: Change) -> bool:
    return change.path[0] == "upstreams" and len(change.path) <= 2 and change.after is ABSENT


def _of_value(change: Change, shown: Callable[[Any], str]) -> str:
    if change.before is ABSENT or change.after is ABSENT:
        return f"{change.field} is " + (
            "removed" if change.after is ABSENT else f"set to {shown(change.after)}"
        )
    return f"{change.field} goes from {shown(change.before)} to {shown(change.after)}"


def _harmless(value: Any) -> str:
    """Return a number, a truth value, a duration or a short word as it is, and hide the rest."""
    is_plain = re.fullmatch(r'"?([a-z]{1,12}|\d{1,6}[a-z]{0,2})"?', text := _shown(value))
    return text if is_plain else _hidden(value)


def _hidden(_: Any) -> str:
    return "a value that is not recorded"


def _may_be_secret(change: Change) -> bool:
    return bool(re.search(r"env|header|secret|token|key|password|command", change.field))


def _shown(value: Any) -> str:
    return one_line(strictjson.dumps(value).decode(), 1000)
