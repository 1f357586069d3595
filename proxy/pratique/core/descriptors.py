"""What an upstream says about itself, and what a person has approved of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from pratique.core.digests import descriptor_digest


class Effect(StrEnum):
    """In rising order."""

    READ = "read"
    WRITE = "write"
    IRREVERSIBLE = "irreversible"


class Kind(StrEnum):
    """Everything about an upstream is pinned the same way. The comments give each kind's name and body."""

    ORIGIN = "origin"  # "origin": its `url` or `command`, `cwd`, and `protocol` if A2A; references unexpanded
    PACKAGE = "package"  # "NAME@VERSION": what the command launches, with the hashes that its registry publishes
    REVISION = "revision"  # "2026-07-28": {}
    CAPABILITY = "capability"  # "tools", or "extensions/ID" for one extension: its settings
    SERVER = "server"  # "server": `serverInfo` less its `version`
    INSTRUCTIONS = "instructions"  # "instructions": the text
    TOOL = "tool"  # its name: the whole list entry
    PROMPT = "prompt"  # its name: the whole list entry
    TEMPLATE = "template"  # its `uriTemplate`: the whole list entry
    PAGE = "page"  # its `ui://` URI: {"contents": […]}
    CARD = "card"  # "public" or "extended": the Agent Card as received, less its signatures
    RESOURCE = "resource"  # its URI: the whole list entry. Listed like the others, but data, and so never pinned.


class Key(NamedTuple):
    """Names a descriptor within its upstream."""

    kind: Kind
    name: str


ORIGIN = Key(Kind.ORIGIN, "origin")
SERVER = Key(Kind.SERVER, "server")
INSTRUCTIONS = Key(Kind.INSTRUCTIONS, "instructions")
CARD = Key(Kind.CARD, "public")
EXTENDED_CARD = Key(Kind.CARD, "extended")
ACTING = (Kind.TOOL, Kind.CARD)
"""The kinds whose pin has an effect."""
UNTRUSTED, PRIVATE, EXTERNAL = "untrusted", "private", "external"
"""Labels: a stranger may have written its results; they are not for everybody; a call reaches the outside."""
LISTED = (Kind.TOOL, Kind.PROMPT, Kind.TEMPLATE, Kind.RESOURCE)


@dataclass(frozen=True)
class Descriptor:
    kind: Kind
    name: str
    body: Any

    @cached_property
    def key(self) -> Key:
        return Key(self.kind, self.name)

    @cached_property
    def digest(self) -> str:
        return descriptor_digest(self.body)


@dataclass(frozen=True)
class Form:
    """One approved form of a descriptor."""

    descriptor: Descriptor
    approved_by: str
    approved_at: str


@dataclass(frozen=True)
class Pin:
    key: Key
    forms: Mapping[str, Form]
    """By digest, oldest approval first."""
    effect: Effect = Effect.READ
    labels: tuple[str, ...] = ()


Pins = Mapping[Key, Pin]


@dataclass(frozen=True, eq=False)
class Survey:
    """What one connection to an upstream offers now. Surveys compare by identity, so results can be kept per survey."""

    revision: str
    descriptors: tuple[Descriptor, ...]
    """The revision, capabilities, server and instructions, then the list that was asked for, in order."""
    version: str | None = None
    """The upstream's own version. It changes with every upgrade, so it is not pinned."""
    kind: Kind | None = None
    """The list that was asked for."""
    absent: bool = False
    """The upstream has no such list."""
    ttl_ms: int = 0
    """For how long the upstream lets this be cached."""
