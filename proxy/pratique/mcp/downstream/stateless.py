"""Serves requests of the stateless era, over any transport."""

import asyncio
from collections.abc import Mapping
from functools import partial

from pratique.core import jsonrpc
from pratique.core.exchange import ClientContext
from pratique.core.jsonrpc import Request, member
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.mcp import methods, revisions
from pratique.mcp.downstream.dispatch import (
    HostRequest,
    Notifier,
    Outlet,
    cacheable,
    dispatch,
    progress_token,
)
from pratique.mcp.downstream.endpoint import Endpoint
from pratique.mcp.downstream.errors import RpcError, refusal_error, unserved_version
from pratique.mcp.downstream.listen import Listen
from pratique.mcp.downstream.rounds import ParkedCalls
from pratique.mcp.downstream.seals import Seals
from pratique.mcp.headers import check_parameters, check_routing
from pratique.mcp.methods import invalid_params

_ASKABLE = frozenset({"elicitation", "sampling", "roots"})
_ROUND_FIELDS = frozenset({"inputResponses", "requestState"})


def is_stateless_request(request: Request) -> bool:
    return (
        revisions.VERSION in member(request.params, "_meta")
        or request.method == methods.INTRODUCE.name
    )


def has_envelope(request: Request) -> bool:
    """Return whether `_meta` has the version and the capabilities, as every request's must."""
    meta = member(request.params, "_meta")
    return isinstance(meta.get(revisions.VERSION), str) and isinstance(
        meta.get(revisions.CAPABILITIES), dict
    )


class StatelessServer:
    def __init__(self, seals: Seals, closing: asyncio.Event) -> None:
        self._rounds = ParkedCalls(seals)
        self._closing = closing

    async def respond(
        self,
        endpoint: Endpoint,
        request: Request,
        outlet: Outlet,
        headers: Mapping[str, str] | None,
    ) -> Object:
        """Return a request's response. Over stdio, `headers` is None."""
        meta = member(request.params, "_meta")
        declared = member(meta, revisions.CAPABILITIES)
        info = member(meta, revisions.CLIENT_INFO) or None
        client = endpoint.client(endpoint.caller, revisions.STATELESS, declared, info)
        verify = None
        if headers is not None:
            verify = partial(check_parameters, headers, member(request.params, "arguments"))
        incoming = HostRequest(
            endpoint, client, request, headers or {}, outlet.is_connected, verify
        )
        try:
            await _check(incoming, meta, headers)
            if request.method == methods.INTRODUCE.name:
                introduction = await endpoint.introduce(client)
                body = {"supportedVersions": [revisions.STATELESS], **introduction.fields}
                result = cacheable(body, introduction.ttl_ms, introduction.server)
            elif request.method == methods.LISTEN:
                result = await Listen(incoming, outlet).run(self._closing)
            else:
                level = meta.get(revisions.LOG_LEVEL)
                if level is not None and level not in revisions.LOG_LEVELS:
                    raise invalid_params("the log level is not one that MCP has")
                notifier = Notifier(outlet, progress_token(request.params), level)
                run = self._rounds.take if _may_have_rounds(client, request) else dispatch
                result = await run(incoming, notifier)
        except (Refusal, RpcError) as failure:
            return await incoming.error_response(failure)
        return jsonrpc.result(request.id, result)

    async def close(self) -> None:
        await self._rounds.close()


def _may_have_rounds(client: ClientContext, request: Request) -> bool:
    """Return whether the host can be asked questions during this request, or is answering some."""
    row = methods.REQUESTS.get(request.method)
    if row is None or not row.rounds:
        return False
    return bool(_ASKABLE & client.capabilities.keys() or _ROUND_FIELDS & request.params.keys())


async def _check(incoming: HostRequest, meta: Object, headers: Mapping[str, str] | None) -> None:
    """Check `_meta`, then the headers, and then the version, as the official SDK does."""
    request = incoming.request
    if not has_envelope(request):
        raise invalid_params(f"_meta must have {revisions.VERSION} and {revisions.CAPABILITIES}")
    version, supported = meta[revisions.VERSION], incoming.endpoint.host_revisions
    if headers is not None:
        check_routing(headers, version, request.method, request.params)
    if version != revisions.STATELESS or version not in supported:
        # A host that can be stateless is not offered the revisions that need `initialize`.
        offered = supported[:1] if revisions.STATELESS in supported else supported
        refusal = await incoming.turn_away(unserved_version(version, offered))
        raise RpcError(refusal_error(refusal, jsonrpc.UNSUPPORTED_VERSION))
