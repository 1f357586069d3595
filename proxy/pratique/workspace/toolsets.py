"""Tool sets: which of the upstreams' tools, prompts and resources one route serves."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator, StringConstraints

from pratique.core.descriptors import Effect, Key, Kind, Pins
from pratique.workspace.section import Section

SEARCH_TOOL = "search_tools"
CALL_TOOLS = {f"call_{effect}_tool": effect for effect in Effect}
"""Each tool through which a found tool is called, with the highest effect that it carries."""
OWN_TOOLS = (SEARCH_TOOL, *CALL_TOOLS)


def _has_both_parts(pattern: str) -> str:
    upstream, _, name = pattern.partition("/")
    if not (upstream and name):
        raise ValueError('must be UPSTREAM/NAME, such as "tracker/*" or "mail/read_*"')
    return pattern


def _is_portable(name: str) -> str:
    if not (0 < len(name) <= 64 and name.isascii() and all(c.isalnum() or c in "_-" for c in name)):
        raise ValueError("must have 1 to 64 letters, digits, _ and -, which every host accepts")
    return name


Pattern = Annotated[str, StringConstraints(max_length=1000), AfterValidator(_has_both_parts)]


class ToolsetSettings(Section):
    tools: tuple[Pattern, ...]
    """The set's tools, as patterns such as `tracker/*` or `mail/read_*`."""
    exclude: tuple[Pattern, ...] = ()
    """Patterns for tools that are left out, even though `tools` matches them."""
    rename: dict[Pattern, Annotated[str, AfterValidator(_is_portable)]] = {}
    """For an `UPSTREAM/TOOL`, the name that hosts see in place of the prefixed one."""
    search: bool = False
    """Whether hosts are offered a search, in place of the list of tools."""
    favourites: tuple[Pattern, ...] = ()
    """Patterns for the tools that stay listed beside the search."""
    prompts: tuple[Pattern, ...] = ()
    """The set's prompts, as patterns. By default it has none."""
    resources: tuple[str, ...] = ()
    """The upstreams whose resources the set serves, or `"*"` for all. By default it has none."""

    def has(self, upstream: str, key: Key) -> bool:
        """Return whether a tool, a prompt, a template or a resource is in the set."""
        if key.kind is Kind.TOOL:
            is_excluded = matches(self.exclude, upstream, key.name)
            return matches(self.tools, upstream, key.name) and not is_excluded
        if key.kind is Kind.PROMPT:
            return matches(self.prompts, upstream, key.name)
        return key.kind in (Kind.TEMPLATE, Kind.RESOURCE) and self.has_resources_of(upstream)

    def has_resources_of(self, upstream: str) -> bool:
        return any(fnmatchcase(upstream, pattern) for pattern in self.resources)

    def reaches(self, upstream: str, pins: Pins) -> bool:
        """Return whether the set has anything of an upstream, or awaits its first approval."""
        if not pins:
            return self.names(upstream)
        return self.has_resources_of(upstream) or any(self.has(upstream, key) for key in pins)

    def names(self, upstream: str) -> bool:
        """Return whether the set could have something of an upstream, whatever is approved."""
        patterns = (
            self.prompts if matches(self.exclude, upstream, "*") else self.prompts + self.tools
        )
        named = (*self.resources, *(pattern.partition("/")[0] for pattern in patterns))
        return any(fnmatchcase(upstream, each) for each in named)


def everything() -> ToolsetSettings:
    """Return the set that `/mcp` serves."""
    return ToolsetSettings(tools=("*/*",), prompts=("*/*",), resources=("*",))


def matches(patterns: Iterable[str], upstream: str, name: str) -> bool:
    """Return whether any pattern of the form `UPSTREAM/NAME` matches.

    The halves of a pattern are matched apart, so a slash in a name can't pass for the first.
    """
    halves = (pattern.partition("/") for pattern in patterns)
    return any(
        fnmatchcase(upstream, left) and fnmatchcase(name, right) for left, _, right in halves
    )
