"""Finds the probes and the fallbacks that can't work with what is approved."""

from collections.abc import Iterator

from pratique.core.descriptors import Effect, Key, Kind, Pins
from pratique.core.jsonrpc import member
from pratique.core.text import one_line
from pratique.recovery.fallback import why_no_fallback
from pratique.workspace.probes import ARGUMENT, ProbeSettings
from pratique.workspace.release import Release


def tools_without_fallback(release: Release) -> Iterator[str]:
    for primary, upstream in release.settings.upstreams.items():
        tools = [key for key in release.registry[primary] if key.kind is Kind.TOOL]
        for name in upstream.fallback:
            for key in tools:
                if why := why_no_fallback(release, primary, name, key):
                    yield f"{one_line(key.name)} of {primary} can't fall back to {name}: {why}."


def broken_probes(release: Release) -> Iterator[str]:
    for name, upstream in release.settings.upstreams.items():
        for tool, probe in upstream.probes.items():
            for cause in _faults(release.registry[name], tool, probe):
                yield one_line(f"upstreams.{name}.probes.{tool}: {cause}", 500)


def _faults(pins: Pins, tool: str, probe: ProbeSettings) -> Iterator[str]:
    probed, reader = pins.get(Key(Kind.TOOL, tool)), pins.get(Key(Kind.TOOL, probe.tool))
    if reader is None or reader.effect is not Effect.READ:
        yield f"{probe.tool} is not an approved tool whose effect is read"
    else:
        *_, newest = reader.forms.values()
        required = member(newest.descriptor.body, "inputSchema").get("required")
        for argument in required if isinstance(required, list) else ():
            if str(argument) not in probe.arguments:
                yield f"{probe.tool} needs the argument {argument}"
    if probed is None or probed.effect is Effect.READ:
        yield f"{tool} is not an approved tool with an effect"
        return
    *_, newest = probed.forms.values()
    declared = member(newest.descriptor.body, "inputSchema", "properties")
    for placeholder in sorted(probe.placeholders):
        argument = placeholder.removeprefix(ARGUMENT).partition(".")[0]
        if declared and placeholder.startswith(ARGUMENT) and argument not in declared:
            yield f"{tool} has no argument {argument}"
