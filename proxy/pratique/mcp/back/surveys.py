"""An upstream's introduction and lists, read into descriptors."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Any

from pratique.core import jsonrpc, strictjson
from pratique.core.descriptors import INSTRUCTIONS, SERVER, Descriptor, Kind, Survey
from pratique.core.exchange import Unknown
from pratique.core.jsonrpc import Response, member, without
from pratique.core.refusals import RefusalType
from pratique.core.strictjson import Object
from pratique.mcp.back.answers import invalid
from pratique.mcp.methods import MAX_NAME, Listing
from pratique.workspace.settings import Limits

MAX_CAPABILITIES = 256
NESTED = ("extensions", "experimental")
"""Capabilities whose members are approved one by one."""


def introduction(revision: str, body: Object, server: Object) -> Survey:
    """From the result of `initialize` or of `server/discover`."""
    capabilities = list(_capabilities(member(body, "capabilities")))
    if len(capabilities) > MAX_CAPABILITIES:
        raise invalid(f"it declares more than {MAX_CAPABILITIES} capabilities")
    descriptors = [Descriptor(Kind.REVISION, revision, {}), *capabilities]
    if server:
        descriptors.append(Descriptor(*SERVER, without(server, "version")))
    if isinstance(body.get("instructions"), str) and body["instructions"]:
        descriptors.append(Descriptor(*INSTRUCTIONS, body["instructions"]))
    version = server.get("version")
    return Survey(revision, tuple(descriptors), version if isinstance(version, str) else None, ttl_ms=_ttl(body))


async def with_list(
    intro: Survey, listing: Listing, page: Callable[[Object], Awaitable[Response]], limits: Limits
) -> Survey:
    """Follow the cursors to the end. An entry with no name is left out, and costs its neighbours nothing."""
    entries: list[Descriptor] = []
    ttls: list[int] = []
    params: Object = {}
    size = 0
    for _ in range(limits.descriptors + 1):
        response = await page(params)
        if response.code == jsonrpc.METHOD_NOT_FOUND and not params:
            return replace(intro, kind=listing.kind, absent=True)
        if response.is_error:
            raise Unknown(f"it answered {listing.method.name} with error {response.code}")
        listed = response.body.get(listing.field)
        if not isinstance(listed, list):
            raise invalid(f"its answer to {listing.method.name} has no list")
        named = [entry for entry in listed if _is_name(member(entry).get(listing.key))]
        entries += [Descriptor(listing.kind, entry[listing.key], entry) for entry in named]
        ttls.append(_ttl(response.body))
        cursor = response.body.get("nextCursor")
        size += len(strictjson.dumps(listed)) if cursor is not None or params else 0
        if len(entries) > limits.descriptors or size > limits.result_size or params == {"cursor": cursor}:
            break
        if cursor is None:
            return replace(intro, descriptors=(*intro.descriptors, *entries), kind=listing.kind, ttl_ms=min(ttls))
        params = {"cursor": cursor}
    cause = f"its answer to {listing.method.name} never ends, or is past limits.descriptors or limits.result_size"
    raise Unknown(cause, RefusalType.TOO_LARGE)


def _capabilities(declared: Object) -> Iterator[Descriptor]:
    for name, settings in declared.items():
        if name in NESTED:
            yield from (Descriptor(Kind.CAPABILITY, f"{name}/{key}", one) for key, one in member(settings).items())
        elif isinstance(settings, dict) and name and "/" not in name:
            yield Descriptor(Kind.CAPABILITY, name, settings)


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value) <= MAX_NAME


def _ttl(body: Object) -> int:
    ttl = body.get("ttlMs")
    return max(ttl, 0) if type(ttl) is int else 0
