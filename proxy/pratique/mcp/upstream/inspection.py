"""Fetches every list and page of an upstream, in each revision, for a maintainer to review."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from pratique.core.caller import LOCAL_CALLER
from pratique.core.descriptors import LISTED, Descriptor, Gap, Kind, Survey
from pratique.core.exchange import ClientContext, Credential, Outdated, Unknown
from pratique.core.jsonrpc import member
from pratique.core.masking import scrub
from pratique.core.refusals import Refusal
from pratique.mcp import apps, methods
from pratique.mcp.revisions import ALL, SESSION, STATELESS, TASKS_EXTENSION, is_stateless
from pratique.mcp.upstream.answers import pages_in
from pratique.mcp.upstream.connect import NO_REVISION, open_connection
from pratique.mcp.upstream.connection import Connection, ConnectionUsers, RevisionDeclined
from pratique.mcp.upstream.demultiplexer import Scope
from pratique.mcp.upstream.surveys import cause_of
from pratique.workspace.context import UpstreamContext

MAX_PAGES = 200
MIN_PROBE_TIMEOUT = 5.0
"""Seconds to wait for a stateless answer from a server that is known to support sessions."""

_HOST_CAPABILITIES = {
    "sampling": {"context": {}, "tools": {}},
    "elicitation": {"form": {}, "url": {}},
    "roots": {"listChanged": True},
    "extensions": {apps.EXTENSION: {"mimeTypes": ["text/html;profile=mcp-app"]}},
}
"""Some servers list a tool only to a host that can serve it."""
_ASKED_AS_TASKS: dict[str, Any] = {"sampling": {"createMessage": {}}, "elicitation": {"create": {}}}
_HOST_TASKS = {"list": {}, "cancel": {}, "requests": _ASKED_AS_TASKS}


@dataclass
class _Maintainer:
    client: ClientContext
    revisions: Collection[str]
    given: Credential

    async def credential(self) -> Credential:
        return self.given

    def credential_failed(self, status: int) -> None:
        """Do nothing, because this credential is not cached."""


async def inspect_upstream(
    context: UpstreamContext,
    credential: Credential,
    pinned: Collection[str],
    progress: Callable[[str], None],
) -> list[Survey]:
    """Return a full survey for each revision that will be pinned.

    Revisions with sessions go first, because a stateless request can end or hang an old server.
    """
    wanted: Collection[str] = context.upstream.revisions or [*pinned, SESSION[0], STATELESS]
    surveys: dict[str, Survey] = {}
    timeout = context.upstream.startup
    # An HTTP error must not downgrade a server whose stateless revision is pinned or configured.
    is_expected = context.upstream.url and STATELESS in (context.upstream.revisions or pinned)
    try:
        for revision in sorted((each for each in ALL if each in wanted), key=is_stateless):
            if revision in surveys:
                continue
            progress(f"connecting in {revision}")
            began = time.monotonic()
            if connection := await _open(
                context, credential, revision, timeout, may_fail=bool(surveys) and not is_expected
            ):
                timeout = min(timeout, max(MIN_PROBE_TIMEOUT, 3 * (time.monotonic() - began)))
                progress(f"listing in {connection.revision}")
                try:
                    surveys[connection.revision] = await _full_survey(connection)
                finally:
                    await connection.close()
    except Outdated:
        raise context.unavailable("its connection ended during the survey") from None
    except Unknown as unknown:
        raise replace(context.unavailable(unknown.cause), type=unknown.type) from None
    configured = context.upstream.revisions
    checked = [surveys[each] for each in ALL if each in surveys and each in (configured or ALL)]
    if not checked:
        cause = "it takes none of its configured revisions" if configured else NO_REVISION
        raise context.unavailable(cause)
    return checked


async def _open(
    context: UpstreamContext,
    credential: Credential,
    revision: str,
    timeout: float,
    *,
    may_fail: bool,
) -> Connection | None:
    capabilities: dict[str, Any] = {**_HOST_CAPABILITIES, "tasks": _HOST_TASKS}
    if is_stateless(revision):
        capabilities = {
            **_HOST_CAPABILITIES,
            "extensions": {**member(_HOST_CAPABILITIES, "extensions"), TASKS_EXTENSION: {}},
        }
    auth = _Maintainer(ClientContext(LOCAL_CALLER, revision, capabilities), ALL, credential)
    may_be_old = may_fail and is_stateless(revision)
    try:
        # An old server complains at length of a request that it doesn't know.
        quiet = replace(context, on_output=lambda line: None) if may_be_old else context
        users = ConnectionUsers(Scope.CALLER, list, lambda kind: None)
        return await open_connection(
            quiet, users, auth, revision, timeout if may_be_old else context.upstream.startup
        )
    except RevisionDeclined:
        return None
    except (Unknown, Refusal):
        if may_be_old:
            return None
        raise


async def _full_survey(connection: Connection) -> Survey:
    """Return every list and page that can be read. It fails only if every list does."""
    listed: list[Descriptor] = []
    gaps: list[Gap] = []
    failures: dict[Kind, Unknown | Refusal | Outdated] = {}
    kinds = [kind for kind in LISTED if kind is Kind.TOOL or _declares(connection, kind)]
    for kind in kinds:
        try:
            survey = await connection.survey(connection.auth, kind, 0)
            listed += [each for each in survey.descriptors if each.kind is kind]
            gaps += survey.gaps
        except (Unknown, Refusal, Outdated) as failure:
            failures[kind] = failure
    if len(failures) == len(kinds):
        raise failures[Kind.TOOL]
    for uri in list(dict.fromkeys(_page_uris(listed)))[:MAX_PAGES]:
        try:
            listed += await _page(connection, uri)
        except (Unknown, Refusal, Outdated) as failure:
            failures[Kind.PAGE] = failure
    gaps += [
        Gap(kind, connection.cause if isinstance(each, Outdated) else cause_of(each))
        for kind, each in failures.items()
    ]
    descriptors = (*connection.intro.descriptors, *listed)
    return replace(connection.intro, descriptors=descriptors, gaps=tuple(gaps))


def _declares(connection: Connection, kind: Kind) -> bool:
    return connection.capability(methods.LISTINGS[kind].method.capability or "") is not None


async def _page(connection: Connection, uri: str) -> tuple[Descriptor, ...]:
    method, timeout = methods.READ.method.name, connection.context.upstream.startup
    try:
        async with asyncio.timeout(timeout):
            response = await connection.request(connection.auth, method, {"uri": uri})
    except TimeoutError:
        raise Unknown(f"it did not answer {method} in {timeout:g} s") from None
    if "contents" not in response.body:
        raise Unknown(f"it answered {method} without the page")
    return pages_in(uri, scrub(response.body, connection.secrets))


def _page_uris(listed: list[Descriptor]) -> Iterator[str]:
    for each in listed:
        meta = member(each.body, "_meta")
        named = each.name if each.kind is Kind.RESOURCE else None
        for uri in (named, member(meta, "ui").get("resourceUri"), meta.get("ui/resourceUri")):
            if isinstance(uri, str) and methods.is_page(uri):
                yield uri
