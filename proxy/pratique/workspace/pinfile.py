"""Reads and writes `registry/NAME.json`, whose layout makes a change of pins easy to review."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from pratique.core import strictjson
from pratique.core.descriptors import Descriptor, Effect, Form, Key, Kind, Pin, Pins
from pratique.core.digests import DESCRIPTOR_RECIPE
from pratique.core.strictjson import Object
from pratique.core.text import is_invisible, one_line
from pratique.inference.terms import infer
from pratique.workspace.document import Document, Place, read_json
from pratique.workspace.files import locked, read_text, replace_file
from pratique.workspace.folder import Workspace
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.settings import NAME

FORMAT = 1


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class _StoredForm(_Stored):
    digest: str
    approved_by: str
    approved_at: str
    descriptor: Any


class _StoredPin(_Stored):
    kind: Kind
    name: str
    effect: Effect
    labels: tuple[str, ...]
    labels_approved: bool = False
    """This is written only beside an empty list, to say that a maintainer approved it so."""
    forms: tuple[_StoredForm, ...] = Field(min_length=1)


class _StoredFile(_Stored):
    version: int
    digest_recipe: int
    pins: tuple[_StoredPin, ...]


def read_pins(workspace: Workspace, name: str) -> Pins:
    """Return an upstream's pins, which are empty until something is approved."""
    file = _file_for(name)
    if not os.path.lexists(workspace.root / file):
        return {}
    return parse_pins(file, read_text(workspace, file))


@contextmanager
def edit_pins(workspace: Workspace, name: str) -> Iterator[dict[Key, Pin]]:
    """Yield an upstream's pins, and write them back if the block ends without an exception.

    Other editors are locked out meanwhile, so don't await inside the block.
    """
    file = _file_for(name)
    with locked(workspace, file):
        pins = dict(read_pins(workspace, name))
        before = format_pins(pins)
        yield pins
        after = format_pins(pins)
        if after != before:
            # The upstream chose these descriptors, so check that the new file can be loaded again.
            parse_pins(f"{file} (not written)", after)
            replace_file(workspace, file, after)


def format_pins(pins: Pins) -> str:
    order = list(Kind)
    ordered = sorted(pins.values(), key=lambda pin: (order.index(pin.key.kind), pin.key.name))
    stored = {
        "version": FORMAT,
        "digest_recipe": DESCRIPTOR_RECIPE,
        "pins": [_to_json(pin) for pin in ordered],
    }
    return re.sub(r"[^\x00-\x7e]", _escape_invisible, strictjson.pretty(stored)) + "\n"


def parse_pins(file: str, text: str) -> Pins:
    document = read_json(file, text)
    for field, known in (("version", FORMAT), ("digest_recipe", DESCRIPTOR_RECIPE)):
        if isinstance(document.value, dict) and document.value.get(field, known) != known:
            cause = f"must be {known}. If a newer pratique wrote this file, upgrade."
            raise BrokenWorkspace(document.problem((field,), cause))
    pins: dict[Key, Pin] = {}
    for index, stored in enumerate(document.validate(_StoredFile).pins):
        pin = _verified(stored, document, ("pins", index))
        if pins.setdefault(pin.key, pin) is not pin:
            raise BrokenWorkspace(
                document.problem(("pins", index), f"pins {_title(stored)} again. Keep one entry.")
            )
    return pins


def _verified(stored: _StoredPin, document: Document, place: Place) -> Pin:
    if stored.kind is Kind.RESOURCE:
        raise BrokenWorkspace(
            document.problem((*place, "kind"), "can't be resource: resources are never pinned")
        )
    forms = {}
    for index, form in enumerate(stored.forms):
        descriptor = Descriptor(stored.kind, stored.name, form.descriptor)
        if descriptor.digest != form.digest:
            cause = (
                f"does not match {_title(stored)}, which was edited after it was approved. "
                "Restore the file, or delete the entry and approve it again."
            )
            raise BrokenWorkspace(document.problem((*place, "forms", index, "digest"), cause))
        forms[form.digest] = Form(descriptor, form.approved_by, form.approved_at)
    key = Key(stored.kind, stored.name)
    if stored.labels or stored.labels_approved:
        return Pin(key, forms, stored.effect, stored.labels)
    inferred = (infer(form.descriptor, effect=stored.effect).labels for form in forms.values())
    labels = tuple(sorted(set().union(*inferred)))
    return Pin(key, forms, stored.effect, labels, labels_approved=False)


def _to_json(pin: Pin) -> Object:
    forms = [
        {
            "digest": digest,
            "approved_by": form.approved_by,
            "approved_at": form.approved_at,
            "descriptor": form.descriptor.body,
        }
        for digest, form in pin.forms.items()
    ]
    is_approved_bare = pin.key.takes_labels and pin.labels_approved and not pin.labels
    return {
        "kind": pin.key.kind,
        "name": pin.key.name,
        "effect": pin.effect,
        "labels": pin.labels if pin.labels_approved else (),
        **({"labels_approved": True} if is_approved_bare else {}),
        "forms": forms,
    }


def _escape_invisible(match: re.Match[str]) -> str:
    return json.dumps(match[0])[1:-1] if is_invisible(match[0]) else match[0]


def _title(stored: _StoredPin) -> str:
    return f'the {stored.kind} "{one_line(stored.name, 80)}"'


def _file_for(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise BrokenWorkspace.at(
            "registry", f'"{one_line(name, 80)}" is not a valid name for an upstream'
        )
    return f"registry/{name}.json"
