"""Opening a link, in a pinned revision or not at all."""

import asyncio
from dataclasses import dataclass

from pratique.core.descriptors import Survey
from pratique.core.exchange import Outdated, Unknown, Visit
from pratique.mcp.back.link import Declined, Link, Tenancy
from pratique.mcp.back.old_sse import OldSseWire
from pratique.mcp.back.session import SessionLink
from pratique.mcp.back.stateless import StatelessLink
from pratique.mcp.back.stdio import StdioWire
from pratique.mcp.back.streamable import StreamableWire
from pratique.mcp.back.wire import Rejected, Wire
from pratique.mcp.revisions import SESSION, STATELESS, by_preference, is_stateless
from pratique.net.http import TooLarge, Unreachable
from pratique.workspace.site import Site

NO_REVISION = "it takes no MCP revision that pratique knows; check its URL or command"


@dataclass(eq=False)
class Unpinned(Exception):
    """The upstream takes no pinned revision any more."""

    intro: Survey


async def connect(site: Site, tenancy: Tenancy, visit: Visit) -> Link:
    """An upstream that takes no pinned revision is only asked which one it does take, for the finding."""
    pinned = by_preference(visit.viewer.revision, visit.revisions)
    unpinned: Survey | None = None
    outage: Unknown | None = None
    for revision in dict.fromkeys([*pinned, SESSION[0], STATELESS]):
        if unpinned and revision not in pinned:
            break
        try:
            link = await open_link(site, tenancy, visit, revision, site.upstream.startup)
        except Declined:
            continue
        except Unknown as unknown:
            # Some servers of the session era exit, or say nothing, when their first request is not `initialize`.
            if not (site.upstream.command and is_stateless(revision)):
                raise
            outage = unknown
            continue
        if link.revision in visit.revisions:
            return link
        unpinned = unpinned or link.intro
        await link.close()
    if outage and STATELESS in pinned:
        raise outage
    raise Unpinned(unpinned) if unpinned else Unknown(NO_REVISION)


async def open_link(site: Site, tenancy: Tenancy, visit: Visit, revision: str, timeout: float) -> Link:
    """In the session era, the upstream may answer with another revision. Raises `Declined`, `Unknown` or a refusal."""
    credential = await visit.credential()
    try:
        async with asyncio.timeout(timeout):
            if site.upstream.command:
                return await _introduced(site, StdioWire(site, credential), tenancy, visit, revision)
            try:
                wire = StreamableWire(site, sessions=not is_stateless(revision))
                return await _introduced(site, wire, tenancy, visit, revision)
            except Rejected as rejected:
                if rejected.status not in (400, 404, 405):
                    raise
            return await _introduced(site, OldSseWire(site, credential), tenancy, visit, revision)
    except Rejected as rejected:
        if rejected.status in (400, 404, 405, 406):
            raise Declined() from None
        raise site.rejection(rejected.status, rejected.retry_after, visit.credential_failed) from None
    except (Unreachable, TooLarge) as error:
        raise site.unavailable(str(error)) from None
    except TimeoutError:
        raise Unknown(f"it did not introduce itself within {timeout:g} s") from None


async def _introduced(site: Site, wire: Wire, tenancy: Tenancy, visit: Visit, revision: str) -> Link:
    link = (StatelessLink if is_stateless(revision) else SessionLink)(site, wire, tenancy, visit, revision)
    try:
        await wire.open(link.switchboard)
        await link.introduce()
    except BaseException as failure:
        await link.close()
        if isinstance(failure, Outdated):
            raise Unknown(link.cause) from None
        raise
    return link
