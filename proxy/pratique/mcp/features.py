"""The table of which features work between a host's revision and an upstream's.

The bridge follows this table, and `pratique status` prints it.
"""

from collections.abc import Callable
from functools import cache, partial

from pratique.core.support import Level, Support
from pratique.mcp.revisions import SESSION, is_stateless

CONTENT_SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}


_Rule = Callable[[str, str], Support]
_NATIVE = Support(Level.NATIVE)
_emulated = partial(Support, Level.EMULATED)
_lossy = partial(Support, Level.LOSSY)
_unsupported = partial(Support, Level.UNSUPPORTED)


def _always(support: Support) -> _Rule:
    return lambda host, upstream: support


def _across_eras(session_host: Support, stateless_host: Support, since: str = SESSION[-1]) -> _Rule:
    def rule(host: str, upstream: str) -> Support:
        if min(host, upstream) < since:
            return _unsupported(f"revision {min(host, upstream)} does not have it")
        if is_stateless(host) == is_stateless(upstream):
            return _NATIVE
        return stateless_host if is_stateless(host) else session_host

    return rule


def _newer_content(host: str, upstream: str) -> Support:
    lacking = [kind for kind, since in CONTENT_SINCE.items() if host < since <= upstream]
    return _lossy(f"{' and '.join(lacking)} content is replaced by text") if lacking else _NATIVE


def _for_session_hosts(support: Support) -> _Rule:
    return lambda host, upstream: (
        _unsupported(f"revision {host} does not have it") if is_stateless(host) else support
    )


_ASKED = _emulated("input_required becomes a request to the host")
_PARKED = _emulated("the call waits in the proxy while the host answers input_required")
_WATCHED = _emulated("the proxy holds the upstream's stream")
_OTHER_ERA = _unsupported(
    "a handler that asks its questions only in the host's era fails in the upstream's"
)
_NO_TASKS = _unsupported("the two eras' tasks are different protocols")

FEATURES: dict[str, _Rule] = {
    "handshake": _across_eras(
        _emulated("answered from discovery"), _emulated("the proxy keeps a session per caller")
    ),
    "tools": _always(_NATIVE),
    "prompts": _always(_NATIVE),
    "resources": _always(_NATIVE),
    "completion": _always(_NATIVE),
    "progress": _always(_NATIVE),
    "cancellation": _always(_NATIVE),
    "pagination": _always(
        _emulated("the proxy follows the upstream's cursors and answers in one page")
    ),
    "ping": _for_session_hosts(_emulated("the proxy answers it")),
    "resumption": _for_session_hosts(
        _emulated("the proxy replays its own events to a host, and resumes an upstream's streams")
    ),
    "list-changes": _across_eras(_WATCHED, _WATCHED),
    "subscriptions": _across_eras(_WATCHED, _WATCHED),
    "logging": _across_eras(
        _emulated("the session's level goes with each request"),
        _emulated("messages go to a running request that asked for them"),
    ),
    "sampling": _across_eras(_ASKED, _PARKED),
    "elicitation": _across_eras(_ASKED, _PARKED, since="2025-06-18"),
    "url-elicitation": _across_eras(
        _lossy("the host is never told that the visit is complete"),
        _lossy(
            "the host is never told that the visit is complete, "
            "and a call that needed one is repeated"
        ),
        since="2025-11-25",
    ),
    "roots": _across_eras(
        _ASKED, _lossy("the upstream can ask only during a call, and hears of no change")
    ),
    "tasks": _across_eras(_NO_TASKS, _NO_TASKS, since="2025-11-25"),
    "newer-content": _newer_content,
    "non-object-output": _across_eras(
        _lossy("structured output that is no object arrives only as text"), _NATIVE
    ),
    "era-bound-handlers": _across_eras(_OTHER_ERA, _OTHER_ERA),
    "skills": _always(_unsupported("its methods are not in the method table")),
}


@cache
def statement(host: str, upstream: str) -> dict[str, Support]:
    return {feature: rule(host, upstream) for feature, rule in FEATURES.items()}
