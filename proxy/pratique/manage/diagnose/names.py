"""Checks the names that `/mcp` and the tool sets would show, and the sets' patterns."""

import re
from collections.abc import Collection, Iterator

from pratique.core.descriptors import Key, Kind
from pratique.core.text import one_line
from pratique.manage.lookup import did_you_mean
from pratique.mcp.catalog import PREFIXED, Names, servers
from pratique.workspace.release import Release
from pratique.workspace.toolsets import matches


def collisions(release: Release, kinds: Collection[Kind]) -> Iterator[str]:
    """Yield a message for each name that several tools, prompts or templates would share."""
    said = set()
    for toolset in (None, *release.settings.toolsets):
        for key, upstreams in Names.of(release, toolset).collisions.items():
            if key.kind not in kinds or (key, *upstreams) in said:
                continue
            said.add((key, *upstreams))
            advice = "Their own endpoints serve it."
            if key.kind in PREFIXED:
                advice = f"Give one of them another {'name' if toolset else 'prefix'}."
            yield (
                f"On {_route(toolset)}, {' and '.join(upstreams)} collide on the "
                f"{key.kind} {one_line(key.name)}, so it is hidden there. {advice}"
            )


def unportable(release: Release) -> Iterator[str]:
    """Yield a warning for each tool name on /mcp for which a host may reject the whole list."""
    for key, [(upstream, _), *_] in Names.of(release, None).claims.items():
        if key.kind is Kind.TOOL and not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", key.name):
            yield (
                f"On /mcp, {upstream} has the tool {one_line(key.name)}. Some hosts take only "
                "names of up to 64 letters, digits, _ and -. "
                f"Change its prefix, rename it in a tool set, or use /mcp/{upstream}."
            )


def unmatched(release: Release, name: str) -> Iterator[str]:
    """Yield a message for each pattern of a tool set that matches nothing."""
    toolset = release.toolset(name)

    def approved(kind: Kind) -> list[tuple[str, str]]:
        pins = ((each, key) for each in servers(release) for key in release.registry[each])
        return [(upstream, key.name) for upstream, key in pins if key.kind is kind]

    tools = approved(Kind.TOOL)
    matched = [each for each in tools if matches(toolset.tools, *each)]
    in_set = [each for each in matched if toolset.has(each[0], Key(Kind.TOOL, each[1]))]
    for field, among, what in (
        ("tools", tools, "approved tool"),
        ("exclude", matched, "tool that the set would have"),
        ("rename", in_set, "approved tool of the set"),
        ("favourites", in_set, "approved tool of the set"),
        ("prompts", approved(Kind.PROMPT), "approved prompt"),
    ):
        written = ["/".join(each) for each in among]
        for pattern in getattr(toolset, field):
            is_pattern = field != "rename"
            if pattern not in written and not (
                is_pattern and any(matches([pattern], *each) for each in among)
            ):
                hint = one_line(did_you_mean(pattern, written))
                fault = (
                    f'toolsets.{name}.{field} has "{one_line(pattern)}", which matches no {what}.'
                )
                yield f"{fault} {hint.strip()}".strip()
    for pattern in toolset.resources:
        if not any(matches([f"{pattern}/resources"], *each) for each in approved(Kind.CAPABILITY)):
            lack = "which matches no upstream with approved resources"
            yield f'toolsets.{name}.resources has "{one_line(pattern)}", {lack}.'


def _route(toolset: str | None) -> str:
    return f"/mcp/{toolset}" if toolset else "/mcp"
