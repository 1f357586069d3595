"""Remembers the roots that hosts have given to upstreams, since relative paths start from them."""

from collections.abc import Hashable, Iterable

from pratique.core.cache import Cache
from pratique.core.exchange import ClientContext
from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object

MOST_ROOTS = 16
MAX_URI = 4096


class HostRoots:
    def __init__(self) -> None:
        self._given: Cache[Hashable, tuple[str, ...]] = Cache(4096)

    def note(self, upstream: str, client: ClientContext, answers: Iterable[Object]) -> None:
        """Keep the roots in a host's answers, with the newest first."""
        listed = (member(answer).get("roots") for answer in answers)
        given = [
            uri
            for roots in listed
            if isinstance(roots, list)
            for root in roots[:MOST_ROOTS]
            if isinstance(uri := member(root).get("uri"), str) and len(uri) <= MAX_URI
        ]
        if given:
            known = tuple(dict.fromkeys((*given, *self.of(upstream, client))))
            self._given.put(_key(upstream, client), known[:MOST_ROOTS])

    def of(self, upstream: str, client: ClientContext) -> tuple[str, ...]:
        return self._given.get(_key(upstream, client)) or ()


def _key(upstream: str, client: ClientContext) -> Hashable:
    return upstream, client.caller.key, client.session
