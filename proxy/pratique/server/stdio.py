"""Serves the host behind one relay."""

import json
import logging
from pathlib import Path

from pratique.core import jsonrpc
from pratique.core.caller import LOCAL_CALLER
from pratique.core.errors import UsageError
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet, closing
from pratique.manage.lookup import find_upstream
from pratique.mcp.catalog import Catalog, servers
from pratique.mcp.downstream.combined import Combined
from pratique.mcp.downstream.endpoint import Endpoint, Single
from pratique.mcp.downstream.stdio import StdioServer
from pratique.net.environment import HOST_VARIABLES
from pratique.runtime.building import StdioHost
from pratique.runtime.hosts import HostGates
from pratique.runtime.runtime import Runtime
from pratique.server.clients import SERVED, LocalPeer
from pratique.workspace.load import load_settings

log = logging.getLogger(__name__)


async def serve_stdio(runtime: Runtime, client: LocalPeer, hello: Object) -> None:
    """Serve until the relay's input ends. This must have a task of its own."""
    name = hello["upstream"]
    release = runtime.live.release
    if hello.get("is_new") and name not in (None, *servers(release), *release.settings.toolsets):
        await _require_server(runtime, name)
    SERVED.set(client)
    HOST_VARIABLES.set(hello["variables"])
    if runtime.problem:
        log.error("the last good release serves, because:\n%s", runtime.problem)
    host = StdioHost(name, Path(hello["folder"]), hello["has_called"])
    async with closing(HostGates(runtime, host)) as gates, closing(TaskSet()) as background:
        endpoint: Endpoint
        if name is None or name in gates.gateway.release(LOCAL_CALLER).settings.toolsets:
            endpoint = Combined(Catalog(gates.gateway, background), LOCAL_CALLER, name)
        else:
            endpoint = Single(gates.gateway, LOCAL_CALLER, name)
        server = StdioServer(endpoint, runtime.seals, client)
        client.tell(request_size=endpoint.release.settings.limits.request_size)
        if hello["initialize"] is not None:
            earlier = json.dumps([hello["initialize"], *hello["requests"]]).encode()
            server.resume(*jsonrpc.parse_request(earlier))
        await server.serve()


async def _require_server(runtime: Runtime, name: str) -> None:
    """Raise the reason why a name is not served, unless it was added a moment ago."""
    settings = load_settings(runtime.services.workspace)
    if name not in settings.toolsets and find_upstream(settings, name).protocol == "a2a":
        raise UsageError(
            f"{name} is an A2A agent, and A2A has no stdio binding. Run: pratique serve"
        )
    await runtime.reload()
