"""Describes in plain words what changes from one release to another."""

from collections.abc import Iterator
from difflib import ndiff
from typing import Any

from pratique.core import strictjson
from pratique.core.descriptors import ACTING, Pin
from pratique.core.text import one_line
from pratique.registry.diff import ABSENT, Change, changes
from pratique.workspace.release import Release


def differences(old: Release, new: Release) -> Iterator[str]:
    for name in sorted(old.registry.keys() | new.registry.keys()):
        if name not in new.registry:
            yield f"The upstream {name} is removed."
            continue
        if name not in old.registry:
            yield (
                f"The upstream {name} is added, "
                f"at {_shown(new.settings.upstreams[name].origin.body)}."
            )
        before, after = old.registry.get(name, {}), new.registry[name]
        for key in sorted(before.keys() | after.keys()):
            what = f"the {key.kind}" + ("" if key.kind == key.name else f" {one_line(key.name)}")
            yield from (
                f"{name}: {what} {how}." for how in _of_pin(before.get(key), after.get(key))
            )
    yield from (
        f"The setting {_of_value(each)}."
        for each in changes(old.written, new.written)
        if not _is_whole_upstream(each)
    )
    for file in sorted(old.policies.modules.keys() | new.policies.modules.keys()):
        texts = [release.policies.modules.get(file) for release in (old, new)]
        if texts[0] != texts[1]:
            how = "added" if texts[0] is None else "removed" if texts[1] is None else "changed"
            yield f"The policy {file} is {how}:"
            was, now = ((text or "").expandtabs(4).splitlines() for text in texts)
            edited = ndiff(was, now)
            yield from (f"  {line}" for line in edited if line[0] in "+-" and line[1:].strip())
    yield from (
        f"The policy data {_of_value(each)}."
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
            f"loses the form {digest[:23]}" for digest in old.forms if digest not in new.forms
        )
        if old.effect != new.effect:
            yield f"goes from {old.effect} to {new.effect}"
        yield from (f"gains the label {label}" for label in new.labels if label not in old.labels)
        yield from (f"loses the label {label}" for label in old.labels if label not in new.labels)


def _is_whole_upstream(change: Change) -> bool:
    return change.path[0] == "upstreams" and len(change.path) <= 2 and change.after is ABSENT


def _of_value(change: Change) -> str:
    if change.before is ABSENT or change.after is ABSENT:
        return f"{change.field} is " + (
            "removed" if change.after is ABSENT else f"set to {_shown(change.after)}"
        )
    return f"{change.field} goes from {_shown(change.before)} to {_shown(change.after)}"


def _shown(value: Any) -> str:
    return one_line(strictjson.dumps(value).decode(), 1000)
