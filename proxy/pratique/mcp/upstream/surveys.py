"""Reads an upstream's handshake result and its lists into descriptors."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pratique.core import jsonrpc
from pratique.core.cache import Cache
from pratique.core.descriptors import INSTRUCTIONS, SERVER, Descriptor, Gap, Kind, Survey
from pratique.core.digests import bytes_digest
from pratique.core.exchange import Unknown
from pratique.core.jsonrpc import Response, member, without
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object, dumps
from pratique.mcp.methods import MAX_NAME, Listing
from pratique.mcp.upstream.answers import invalid
from pratique.workspace.settings import LimitSettings

MAX_CAPABILITIES = 256
NESTED = ("extensions", "experimental")
"""The capabilities whose members are approved one by one."""


def introduction(revision: str, body: Object, server: Object) -> Survey:
    """Return the survey that the result of `initialize` or `server/discover` describes."""
    capabilities = list(_capabilities(member(body, "capabilities")))
    if len(capabilities) > MAX_CAPABILITIES:
        raise invalid(f"it declares more than {MAX_CAPABILITIES} capabilities")
    descriptors = [Descriptor(Kind.REVISION, revision, {}), *capabilities]
    if server:
        descriptors.append(Descriptor(*SERVER, without(server, "version")))
    if isinstance(body.get("instructions"), str) and body["instructions"]:
        descriptors.append(Descriptor(*INSTRUCTIONS, body["instructions"]))
    version = server.get("version")
    return Survey(
        revision,
        tuple(descriptors),
        version if isinstance(version, str) else None,
        ttl_ms=_ttl(body),
    )


@dataclass
class ListReader:
    """Reads the pages of one list, and keeps what it has if the rest can't be read."""

    listing: Listing
    request: Callable[[str, Object], Awaitable[Response]]
    limits: LimitSettings
    pages: Cache[tuple[Kind, str], list[Descriptor]]
    """The latest pages by their digests, since a list is usually the same as the last time."""
    _entries: list[Descriptor] = field(default_factory=list)
    _seen: set[bytes] = field(default_factory=set)
    _ttls: list[int] = field(default_factory=list)
    _causes: set[str] = field(default_factory=set)
    _size: int = 0

    async def survey(self, intro: Survey, timeout: float) -> Survey:
        """Return `intro` with the list added. A failure is raised only if it left no entry."""
        kind, method = self.listing.kind, self.listing.method.name
        try:
            try:
                async with asyncio.timeout(timeout):
                    if not await self._read():
                        return replace(intro, kind=kind, absent=True)
            except TimeoutError:
                raise Unknown(f"it did not finish answering {method} in {timeout:g} s") from None
        except (Unknown, Refusal) as failure:
            if not self._entries:
                raise
            self._causes.add(cause_of(failure))
        gaps = tuple(Gap(kind, cause) for cause in sorted(self._causes))
        descriptors = (*intro.descriptors, *self._entries[: self.limits.descriptors])
        ttl = 0 if gaps else min(self._ttls)
        return replace(intro, descriptors=descriptors, kind=kind, ttl_ms=ttl, gaps=gaps)

    async def _read(self) -> bool:
        """Read pages until the last, and return whether the upstream has such a list at all."""
        method = self.listing.method.name
        params: Object = {}
        cursors: set[int] = set()
        for _ in range(self.limits.descriptors + 1):
            response = await self.request(method, params)
            if response.code == jsonrpc.METHOD_NOT_FOUND and not params:
                return False
            # MCP allows an empty cursor, but many servers send one to say that the list has ended.
            may_have_ended = params.get("cursor") == ""
            if response.is_error:
                if may_have_ended:
                    return True
                raise Unknown(f"it answered {method} with error {response.code}")
            self._add(response.body)
            if len(self._entries) > self.limits.descriptors or self._size > self.limits.result_size:
                break
            cursor = response.body.get("nextCursor")
            if cursor is None or (may_have_ended and cursor == ""):
                return True
            if hash(repr(cursor)) in cursors:
                raise Unknown(f"its answer to {method} repeats a cursor", RefusalType.TOO_LARGE)
            cursors.add(hash(repr(cursor)))
            params = {"cursor": cursor}
        limits = "limits.descriptors or limits.result_size"
        cause = f"its answer to {method} never ends, or is past {limits}"
        raise Unknown(cause, RefusalType.TOO_LARGE)

    def _add(self, page: Object) -> None:
        """Add a page's entries, except those that have no name or that an earlier page had."""
        listing, listed = self.listing, page.get(self.listing.field)
        if not isinstance(listed, list | None):
            raise invalid(f"its answer to {listing.method.name} has no list")
        self._ttls.append(_ttl(page))
        key = listing.kind, bytes_digest(dumps(listed))
        descriptors = self.pages.get(key) or [
            Descriptor(listing.kind, member(entry).get(listing.key, ""), entry)
            for entry in listed or ()
        ]
        self.pages.put(key, descriptors)
        for found in descriptors:
            self._size += len(encoded := found.encoded)
            if not _is_name(found.name):
                self._causes.add(f"an entry of {listing.method.name} has no valid {listing.key}")
            elif encoded not in self._seen:
                self._seen.add(encoded)
                self._entries.append(found)


def cause_of(failure: Unknown | Refusal) -> str:
    """Return why a request failed, as the end of a sentence."""
    if isinstance(failure, Unknown):
        return failure.cause
    return f"the request failed as {failure.type.slug}"


def _capabilities(declared: Object) -> Iterator[Descriptor]:
    for name, settings in declared.items():
        if name in NESTED:
            yield from (
                Descriptor(Kind.CAPABILITY, f"{name}/{key}", one)
                for key, one in member(settings).items()
            )
        elif isinstance(settings, dict) and name and "/" not in name:
            yield Descriptor(Kind.CAPABILITY, name, settings)


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value) <= MAX_NAME


def _ttl(body: Object) -> int:
    ttl = body.get("ttlMs")
    return max(ttl, 0) if type(ttl) is int else 0
