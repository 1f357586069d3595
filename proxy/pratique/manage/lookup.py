"""Looks up the names that people type, and suggests a close match for a misspelt one."""

from collections.abc import Iterable
from difflib import get_close_matches

from pratique.core.errors import UsageError
from pratique.workspace.settings import Settings, UpstreamSettings


def did_you_mean(word: str, names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest name, or an empty string if none is close."""
    close = get_close_matches(word, set(names), n=1)
    return f' Did you mean "{close[0]}"?' if close else ""


def find_upstream(settings: Settings, name: str) -> UpstreamSettings:
    if name in settings.toolsets:
        raise UsageError(f"{name} is a tool set, and this needs the name of an upstream.")
    if name not in settings.upstreams:
        hint = (
            did_you_mean(name, settings.upstreams)
            or f" Add it with: pratique add {name} -- COMMAND"
        )
        raise UsageError(f'pratique.yaml has no upstream "{name}".{hint}')
    return settings.upstreams[name]


def require_toolset(settings: Settings, name: str) -> None:
    if name not in settings.toolsets:
        hint = did_you_mean(name, settings.toolsets)
        raise UsageError(f'pratique.yaml has no tool set "{name}".{hint}')
