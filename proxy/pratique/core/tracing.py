"""Reads W3C trace context, which is passed on and recorded, and never grants anything."""

import re
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

Trace: TypeAlias = Mapping[str, str]

FIELDS = ("traceparent", "tracestate", "baggage")

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_FORMS = {
    "traceparent": _TRACEPARENT,
    "tracestate": re.compile("[ -~]{1,512}"),
    "baggage": re.compile("[ -~]{1,8192}"),
}


def trace_in(*carriers: Mapping[str, Any]) -> Trace:
    """Return the trace context of the first carrier that has any, without malformed fields."""
    for carrier in carriers:
        if not carrier.keys().isdisjoint(FIELDS):
            found = ((name, carrier.get(name)) for name in FIELDS)
            return {
                name: text
                for name, text in found
                if isinstance(text, str) and _FORMS[name].fullmatch(text)
            }
    return {}


def trace_id(trace: Trace) -> str | None:
    return trace.get("traceparent", "")[3:35] or None


def with_baggage_of(trace: Trace, keys: Collection[str]) -> Trace:
    kept = ",".join(
        each.strip()
        for each in trace.get("baggage", "").split(",")
        if each.partition("=")[0].strip() in keys
    )
    return {name: text for name, text in {**trace, "baggage": kept}.items() if text}
