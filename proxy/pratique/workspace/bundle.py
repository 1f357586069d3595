"""Writes and reads a release as one JSON file, called a bundle.

A release's digest is that of its bundle, so comments and layout in the settings don't affect it.
"""

from collections.abc import Mapping
from typing import Literal

import msgspec

from pratique.core import strictjson
from pratique.core.descriptors import Pins
from pratique.core.digests import canonical
from pratique.core.strictjson import Object
from pratique.workspace.pinfile import format_pins, parse_pins
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.release import Policies


class _Bundle(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1]
    settings: Object
    modules: dict[str, str]
    data: Object
    registry: dict[str, str]


def pack(written: Object, policies: Policies, registry: Mapping[str, Pins]) -> bytes:
    files = {name: format_pins(pins) for name, pins in registry.items()}
    return canonical(
        msgspec.structs.asdict(_Bundle(1, written, dict(policies.modules), policies.data, files))
    )


def unpack(bundle: bytes) -> tuple[Object, Policies, dict[str, Pins]]:
    try:
        read = msgspec.convert(strictjson.loads(bundle), _Bundle)
    except ValueError as error:
        raise BrokenWorkspace.at(
            "the bundle", f"can't be read, or was made by a newer pratique: {error}"
        ) from None
    # The paths are checked because modules are later written to disk under them.
    if not all(
        path.startswith("policies/") and ".." not in path.split("/") for path in read.modules
    ):
        raise BrokenWorkspace.at("the bundle", "has a policy outside policies/")
    return (
        read.settings,
        Policies(read.modules, read.data),
        {name: parse_pins(f"registry/{name}.json", text) for name, text in read.registry.items()},
    )
