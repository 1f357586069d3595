"""The front of the stateless era, whatever the transport."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from pratique.core import jsonrpc
from pratique.core.caller import Caller
from pratique.core.exchange import Viewer
from pratique.core.jsonrpc import Request, member
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.mcp import methods, revisions
from pratique.mcp.front.dispatch import Arrival, Audience, Outlet, cacheable, dispatch, progress_token
from pratique.mcp.front.endpoint import Endpoint
from pratique.mcp.front.errors import RpcError, refusal_error
from pratique.mcp.front.listen import Listen
from pratique.mcp.front.rounds import Rounds
from pratique.mcp.front.seals import Seals
from pratique.mcp.headers import check_parameters, check_routing
from pratique.mcp.methods import invalid_params

_ASKABLE = frozenset({"elicitation", "sampling", "roots"})
_ROUND_FIELDS = frozenset({"inputResponses", "requestState"})


def is_stateless_request(request: Request) -> bool:
    return revisions.VERSION in member(request.params, "_meta") or request.method == methods.INTRODUCE.name


class StatelessFront:
    def __init__(self, seals: Seals, closing: asyncio.Event) -> None:
        self._rounds = Rounds(seals)
        self._closing = closing

    async def answer(
        self, endpoint: Endpoint, caller: Caller, request: Request, outlet: Outlet, headers: Mapping[str, str] | None
    ) -> Object:
        """The result. Raises `RpcError`. `headers` is None where the transport has none."""
        meta = member(request.params, "_meta")
        declared = endpoint.declarable(member(meta, revisions.CAPABILITIES))
        viewer = Viewer(caller, revisions.STATELESS, declared, member(meta, revisions.CLIENT_INFO) or None)
        verify = None
        if headers is not None:
            verify = partial(check_parameters, headers, member(request.params, "arguments"))
        arrival = Arrival(endpoint, viewer, request, headers or {}, outlet.is_connected, verify)
        try:
            await _check(arrival, meta, headers)
            return await self._answer(arrival, meta, outlet)
        except Refusal as refusal:
            if refusal.operation_id is None:
                refusal = await endpoint.turn_away(request.method, viewer, refusal)
            raise RpcError(refusal_error(refusal)) from None

    async def close(self) -> None:
        await self._rounds.close()

    async def _answer(self, arrival: Arrival, meta: Object, outlet: Outlet) -> Object:
        request, endpoint = arrival.request, arrival.endpoint
        if request.method == methods.INTRODUCE.name:
            introduction = await endpoint.introduce(arrival.viewer)
            body = {"supportedVersions": [revisions.STATELESS], **introduction.fields}
            return cacheable(body, introduction.ttl_ms, introduction.server)
        if request.method == methods.LISTEN:
            return await Listen(arrival, outlet).run(self._closing)

        level = meta.get(revisions.LOG_LEVEL)
        if level is not None and level not in revisions.LOG_LEVELS:
            raise invalid_params("the log level is not one that MCP has")
        audience = Audience(outlet, progress_token(request.params), level)
        row = methods.REQUESTS.get(request.method)
        is_simple = _ASKABLE.isdisjoint(arrival.viewer.capabilities) and _ROUND_FIELDS.isdisjoint(request.params)
        if is_simple or row is None or not row.rounds:
            return await dispatch(arrival, audience)
        return await self._rounds.take(arrival, audience)


async def _check(arrival: Arrival, meta: Object, headers: Mapping[str, str] | None) -> None:
    """In the order of the official SDK: `_meta`, then headers, then the version."""
    request, endpoint = arrival.request, arrival.endpoint
    version = meta.get(revisions.VERSION)
    if not isinstance(version, str) or not isinstance(meta.get(revisions.CAPABILITIES), dict):
        refusal = invalid_params(f"_meta must have {revisions.VERSION} and {revisions.CAPABILITIES}")
        raise RpcError(refusal_error(await endpoint.turn_away(request.method, arrival.viewer, refusal)), status=400)
    if headers is not None:
        check_routing(headers, version, request.method, request.params)
    supported = endpoint.host_revisions
    if version != revisions.STATELESS or version not in supported:
        refusal = Refusal(RefusalType.UNSUPPORTED, "This protocol version is not served.")
        refusal = await endpoint.turn_away(request.method, arrival.viewer, refusal)
        # A host that could use the stateless revision is not offered the others, which need `initialize`.
        offered = supported[:1] if revisions.STATELESS in supported else supported
        refusal = replace(refusal, details={"supported": offered, "requested": version})
        raise RpcError(refusal_error(refusal, jsonrpc.UNSUPPORTED_VERSION))
