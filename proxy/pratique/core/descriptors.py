"""Describes what an upstream says about itself, and what a person has approved of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from pratique.core.digests import descriptor_digest
from pratique.core.strictjson import dumps


class Effect(StrEnum):
    """Says how much a call can change, from least to most."""

    READ = "read"
    WRITE = "write"
    IRREVERSIBLE = "irreversible"


def highest(*effects: Effect) -> Effect:
    return max(effects, key=list(Effect).index)


class Kind(StrEnum):
    """Lists the kinds of descriptor. Everything about an upstream is pinned the same way."""

    ORIGIN = "origin"
    """The body has the `url` or `command`, `cwd`, and `protocol` if A2A, with no expansion."""
    PACKAGE = "package"
    """The name is the `NAME@VERSION` that is launched. The body has its published hashes."""
    REVISION = "revision"
    """The name is a protocol revision, such as `2026-07-28`, and the body is empty."""
    CAPABILITY = "capability"
    """The name is like `tools`, or `extensions/ID` for an extension. The body has its settings."""
    SERVER = "server"
    """The body is `serverInfo` without its `version`."""
    INSTRUCTIONS = "instructions"
    """The body is the text."""
    TOOL = "tool"
    """The body is the whole list entry, as it is for a prompt, a template and a resource."""
    PROMPT = "prompt"
    TEMPLATE = "template"
    """The name is the `uriTemplate`."""
    PAGE = "page"
    """The name is a `ui://` URI, and the body has its `contents`."""
    CARD = "card"
    """The name is `public` or `extended`. The body is the Agent Card without its signatures."""
    RESOURCE = "resource"
    """The name is the URI. A resource is listed like the others, but is data and never pinned."""


class Key(NamedTuple):
    """Names a descriptor within its upstream."""

    kind: Kind
    name: str

    @property
    def takes_labels(self) -> bool:
        kinds = Kind.TOOL, Kind.PROMPT, Kind.TEMPLATE, Kind.PAGE, Kind.CARD
        return self.kind in kinds or self == RESOURCES


ORIGIN = Key(Kind.ORIGIN, "origin")
SERVER = Key(Kind.SERVER, "server")
INSTRUCTIONS = Key(Kind.INSTRUCTIONS, "instructions")
CARD = Key(Kind.CARD, "public")
EXTENDED_CARD = Key(Kind.CARD, "extended")
RESOURCES = Key(Kind.CAPABILITY, "resources")
"""A resource has no pin, so this capability carries the labels of an upstream's resources."""
ACTING = (Kind.TOOL, Kind.CARD)
"""A pin of these kinds has an effect."""
UNTRUSTED, PRIVATE, EXTERNAL, PUBLIC = "untrusted", "private", "external", "public"
"""These labels say that a stranger may have written a tool's results, that its results are not for
everybody, that a call reaches the outside, and that anybody may read what a call sends.
"""
OUTWARD = frozenset({EXTERNAL, PUBLIC})
"""A call with either label reaches the outside."""
REPEATABLE = "repeatable"
"""The label by which a maintainer marks a read as safe to send again."""
LISTED = (Kind.TOOL, Kind.PROMPT, Kind.TEMPLATE, Kind.RESOURCE)


@dataclass(frozen=True)
class Descriptor:
    """Holds one thing that an upstream says about itself, such as the definition of a tool."""

    kind: Kind
    name: str
    body: Any

    @cached_property
    def key(self) -> Key:
        return Key(self.kind, self.name)

    @cached_property
    def encoded(self) -> bytes:
        return dumps(self.body)

    @cached_property
    def digest(self) -> str:
        return descriptor_digest(self.body)


@dataclass(frozen=True)
class Form:
    """Holds one approved version of a descriptor."""

    descriptor: Descriptor
    approved_by: str
    approved_at: str


@dataclass(frozen=True)
class Pin:
    """Holds every approved form of one descriptor, with the effect and labels that it was given."""

    key: Key
    forms: Mapping[str, Form]
    """The forms are keyed by digest, and the oldest approval comes first."""
    effect: Effect = Effect.READ
    labels: tuple[str, ...] = ()
    labels_approved: bool = True
    """This is false if the pin's file gives it no labels, so that these were inferred."""


Pins = Mapping[Key, Pin]


class Gap(NamedTuple):
    """Says why some or all of an upstream's descriptors of one kind could not be listed."""

    kind: Kind
    cause: str

    def __str__(self) -> str:
        return f"Some or all {self.kind}s are missing, because {self.cause}."


@dataclass(frozen=True, eq=False)
class Survey:
    """Holds what one connection to an upstream offers now.

    Surveys compare by identity, so that results can be cached for each survey.
    """

    revision: str
    descriptors: tuple[Descriptor, ...]
    """These are the revision, capabilities, server and instructions, and then the list."""
    version: str | None = None
    """This is the upstream's version. It changes with every upgrade, so it is not pinned."""
    kind: Kind | None = None
    """This names the list that was asked for."""
    absent: bool = False
    """This is true if the upstream has no such list."""
    ttl_ms: int = 0
    """The upstream allows the list to be cached for this long."""
    gaps: tuple[Gap, ...] = ()
