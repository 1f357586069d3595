"""W3C trace context."""

import re

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


def trace_id(traceparent: object) -> str | None:
    match = _TRACEPARENT.match(str(traceparent))
    return match[1] if match else None
