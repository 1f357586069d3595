"""Finds the preset for a server by its package or its URL, and never by a name that it claims."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pratique.core.descriptors import Effect


@dataclass(frozen=True)
class Preset:
    name: str
    tools: Mapping[str, tuple[Effect, tuple[str, ...]]]
    """The effect and the labels of each tool, by its name."""


def preset_for(source: str) -> Preset | None:
    """`source` is a package, such as `npm:NAME`, or the scheme and host of a URL."""
    return _presets().get(source)


@cache
def _presets() -> dict[str, Preset]:
    found = {}
    for name, entry in tomllib.loads(Path(__file__).with_name("presets.toml").read_text()).items():
        tools: dict[str, tuple[Effect, tuple[str, ...]]] = {}
        for terms, names in entry["tools"].items():
            effect, *labels = terms.split()
            tools |= dict.fromkeys(names, (Effect(effect), tuple(sorted(labels))))
        for source in (*entry.get("packages", ()), *entry.get("urls", ())):
            found[source] = Preset(name, tools)
    return found
