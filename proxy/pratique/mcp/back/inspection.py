"""A whole survey for a maintainer: every list and page, in each revision that will be pinned."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from pratique.core.caller import LOCAL_CALLER
from pratique.core.descriptors import LISTED, Descriptor, Kind, Survey
from pratique.core.exchange import Credential, Outdated, Unknown, Viewer
from pratique.core.jsonrpc import member
from pratique.core.masking import scrub
from pratique.mcp import methods
from pratique.mcp.back.answers import pages_in
from pratique.mcp.back.connect import NO_REVISION, open_link
from pratique.mcp.back.link import Declined, Link, Tenancy
from pratique.mcp.back.switchboard import Scope
from pratique.mcp.revisions import ALL, SESSION, STATELESS, TASKS_EXTENSION, is_stateless
from pratique.workspace.site import Site

MAX_PAGES = 200
SILENCE = 5.0
"""Seconds of silence after which a child that is known to speak the session era is taken to speak no other."""

_CAPABLE = {
    "sampling": {"context": {}, "tools": {}},
    "elicitation": {"form": {}, "url": {}},
    "roots": {"listChanged": True},
    "extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}},
}
"""Some servers list a tool only to a host that can serve it."""
_ASKED_AS_TASKS: dict[str, Any] = {"sampling": {"createMessage": {}}, "elicitation": {"create": {}}}
_HOST_TASKS = {"list": {}, "cancel": {}, "requests": _ASKED_AS_TASKS}


@dataclass
class _Maintainer:
    viewer: Viewer
    revisions: Collection[str]
    given: Credential

    async def credential(self) -> Credential:
        return self.given

    def credential_failed(self) -> None:
        """It is not kept, so there is nothing to forget."""


async def inspect_upstream(
    site: Site, credential: Credential, pinned: Collection[str], progress: Callable[[str], None]
) -> list[Survey]:
    """The session era goes first, because a request of the other era can end or hang an old server."""
    wanted: Collection[str] = site.upstream.revisions or [*pinned, SESSION[0], STATELESS]
    surveys: dict[str, Survey] = {}
    timeout = site.upstream.startup
    try:
        for revision in sorted((each for each in ALL if each in wanted), key=is_stateless):
            if revision in surveys:
                continue
            progress(f"connecting in {revision}")
            began = time.monotonic()
            if link := await _open(site, credential, revision, timeout, may_fail=bool(surveys)):
                timeout = min(timeout, max(SILENCE, 3 * (time.monotonic() - began)))
                progress(f"listing in {link.revision}")
                try:
                    surveys[link.revision] = await _everything(link)
                finally:
                    await link.close()
    except Outdated:
        raise site.unavailable("its connection ended during the survey") from None
    except Unknown as unknown:
        raise replace(site.unavailable(unknown.cause), type=unknown.type) from None
    taken = [surveys[each] for each in ALL if each in surveys and each in (site.upstream.revisions or ALL)]
    if not taken:
        raise site.unavailable("it takes none of its configured revisions" if site.upstream.revisions else NO_REVISION)
    return taken


async def _open(site: Site, credential: Credential, revision: str, timeout: float, *, may_fail: bool) -> Link | None:
    capabilities: dict[str, Any] = {**_CAPABLE, "tasks": _HOST_TASKS}
    if is_stateless(revision):
        capabilities = {**_CAPABLE, "extensions": {**member(_CAPABLE, "extensions"), TASKS_EXTENSION: {}}}
    visit = _Maintainer(Viewer(LOCAL_CALLER, revision, capabilities), ALL, credential)
    doubtful = may_fail and is_stateless(revision) and bool(site.upstream.command)
    try:
        # An old server complains at length of a request that it doesn't know.
        quiet = replace(site, on_output=lambda line: None) if doubtful else site
        tenancy = Tenancy(Scope.CALLER, list, lambda kind: None)
        return await open_link(quiet, tenancy, visit, revision, timeout if doubtful else site.upstream.startup)
    except Declined:
        return None
    except Unknown:
        if doubtful:
            return None
        raise


async def _everything(link: Link) -> Survey:
    listed: list[Descriptor] = []
    for kind in LISTED:
        if kind is Kind.TOOL or link.capability(methods.LISTINGS[kind].method.capability or "") is not None:
            listed += [each for each in (await link.survey(link.visit, kind, 0)).descriptors if each.kind is kind]
    pages: list[Descriptor] = []
    for uri in list(dict.fromkeys(_page_uris(listed)))[:MAX_PAGES]:
        response = await link.request(link.visit, methods.READ.method.name, {"uri": uri})
        if "contents" in response.body:
            pages += pages_in(uri, scrub(response.body, link.secrets))
    return replace(link.intro, descriptors=(*link.intro.descriptors, *listed, *pages))


def _page_uris(listed: list[Descriptor]) -> Iterator[str]:
    for each in listed:
        meta = member(each.body, "_meta")
        named = each.name if each.kind is Kind.RESOURCE else None
        for uri in (named, member(meta, "ui").get("resourceUri"), meta.get("ui/resourceUri")):
            if isinstance(uri, str) and methods.is_page(uri):
                yield uri
