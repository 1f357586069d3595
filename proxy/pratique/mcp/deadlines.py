"""Reads a host's deadline from `_meta`, and writes an upstream's in the same form."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

from pratique.core.strictjson import Object
from pratique.mcp.methods import invalid_params

DEADLINE = "pratique/deadline"

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)", re.I)
_LAST_DATE = datetime(9999, 12, 31, tzinfo=UTC).timestamp()


def deadline_in(meta: Object) -> float:
    """Return the deadline in seconds since the epoch, or infinity if there is none."""
    if (text := meta.get(DEADLINE)) is None:
        return math.inf
    if isinstance(text, str) and _RFC_3339.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text.upper()).timestamp()
    raise invalid_params(f'"{DEADLINE}" must be a time with a zone, such as 2026-12-25T09:30:00Z')


def deadline_meta(deadline: float) -> Object:
    """The fraction of a second is kept, so that the next proxy does not give up before this one."""
    if deadline >= _LAST_DATE:
        return {}
    return {DEADLINE: datetime.fromtimestamp(deadline, UTC).isoformat().replace("+00:00", "Z")}
