"""Finds settings that have the right shape but can't work, or can't work safely.

A fault is the place of a setting, with the rest of a sentence that begins with its name.
"""

from collections.abc import Collection
from fnmatch import fnmatchcase

from pratique.core.detectors import BUILT_IN, detector
from pratique.core.linear import UnusablePattern
from pratique.workspace.coherence.access import access_faults
from pratique.workspace.coherence.upstreams import upstream_faults
from pratique.workspace.coherence.values import Faults, header_faults, text_faults, url_faults
from pratique.workspace.settings import Settings
from pratique.workspace.toolsets import OWN_TOOLS, ToolsetSettings


def faults(settings: Settings) -> Faults:
    yield from access_faults(settings)
    yield from url_faults(("policy", "url"), settings.policy.url)
    if settings.policy.token is not None and settings.policy.url is None:
        yield ("policy", "token"), "needs policy.url"
    yield from url_faults(("telemetry", "otlp"), settings.telemetry.otlp)
    if settings.retention.records < 3600:
        yield ("retention", "records"), "must be at least 1h"
    if not 0 < settings.releases.lifetime <= 3650 * 86400:
        yield ("releases", "lifetime"), "must be more than 0s and at most 3650d"
    yield from _effects(settings)
    yield from _recovery(settings)
    yield from _sinks(settings)
    yield from upstream_faults(settings)
    yield from _toolsets(settings)
    yield from text_faults((), settings.model_dump(exclude_defaults=True))


def _toolsets(settings: Settings) -> Faults:
    servers = [name for name, each in settings.upstreams.items() if each.protocol == "mcp"]
    for name, toolset in settings.toolsets.items():
        if name.lower() in map(str.lower, settings.upstreams):
            yield ("toolsets", name), "is the name of an upstream too, and they can't share a route"
        for place, cause in _toolset(toolset, servers):
            yield ("toolsets", name, *place), cause


def _toolset(toolset: ToolsetSettings, servers: Collection[str]) -> Faults:
    """Yield what is wrong whatever is approved. `pratique check` compares the set with the pins."""
    if not toolset.tools:
        yield ("tools",), "must not be empty"
    if toolset.favourites and not toolset.search:
        yield ("favourites",), "needs search: true. Without a search, every tool is listed"
    for field in ("tools", "exclude", "favourites", "prompts", "resources"):
        for index, pattern in enumerate(getattr(toolset, field)):
            upstream = pattern if field == "resources" else pattern.partition("/")[0]
            if "*" not in upstream and not any(fnmatchcase(each, upstream) for each in servers):
                yield (field, index), "does not name one of the MCP upstreams"
    renamed: dict[str, str] = {}
    for tool, name in toolset.rename.items():
        if toolset.search and name in OWN_TOOLS:
            yield ("rename", tool), "is the name of one of the search's own tools"
        elif renamed.setdefault(name, tool) != tool:
            yield ("rename", tool), "is the new name of another tool too"


def _effects(settings: Settings) -> Faults:
    yield from url_faults(("webhook", "url"), settings.webhook.url if settings.webhook else None)
    for name, channel in settings.notifications.items():
        yield from url_faults(("notifications", name, "url"), channel.url, secure=True)
    for name, budget in settings.budgets.items():
        for index, counted in enumerate(budget.upstreams):
            if counted not in settings.upstreams:
                yield ("budgets", name, "upstreams", index), "is not one of the upstreams"
        currencies = {
            upstream.currency or "no currency"
            for each, upstream in settings.upstreams.items()
            if any(upstream.prices.values()) and each in (budget.upstreams or [each])
        }
        if budget.amount is not None and len(currencies) > 1:
            cause = f"would add up prices in {' and '.join(sorted(currencies))}"
            yield ("budgets", name, "amount"), f"{cause}. List upstreams that have one currency"
    for name in settings.detectors:
        if name in BUILT_IN:
            yield ("detectors", name), "is the name of a built-in detector"
        try:
            detector(name, settings.detectors)
        except UnusablePattern as error:
            yield ("detectors", name), str(error)
    if not 0 < settings.approvals.expiry <= 30 * 86400:
        yield ("approvals", "expiry"), "must be more than 0s and at most 30d"


def _recovery(settings: Settings) -> Faults:
    for name, upstream in settings.upstreams.items():
        for index, other in enumerate(upstream.fallback):
            place, its = ("upstreams", name, "fallback", index), settings.upstreams.get(other)
            if its is None or its.protocol != "mcp" or other == name:
                yield place, "must name another MCP server among the upstreams"
            elif other in upstream.fallback[:index]:
                yield place, "is listed twice"
        if upstream.probes and not settings.retention.arguments:
            yield ("upstreams", name, "probes"), "needs retention.arguments to be more than 0s"


def _sinks(settings: Settings) -> Faults:
    for name, sink in settings.sinks.items():
        yield from url_faults(("sinks", name, "url"), sink.url)
        yield from header_faults(("sinks", name), sink.headers)
        if sink.arguments and not settings.retention.arguments:
            yield ("sinks", name, "arguments"), "needs retention.arguments to be more than 0s"
