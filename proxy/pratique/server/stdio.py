"""Serves the host that launched this process."""

from pathlib import Path

from pratique.core.caller import LOCAL_CALLER
from pratique.core.tasks import TaskSet, closing
from pratique.mcp.catalog import Catalog
from pratique.mcp.downstream.combined import Combined
from pratique.mcp.downstream.endpoint import Single
from pratique.mcp.downstream.stdio import StdioServer
from pratique.net.standard import StandardStreams
from pratique.runtime.building import ListenConfig
from pratique.runtime.runtime import running
from pratique.runtime.services import open_services
from pratique.workspace.folder import Workspace


async def serve_stdio(workspace: Workspace, name: str | None) -> None:
    streams = StandardStreams()
    place = ListenConfig(host_folder=Path.cwd())
    async with open_services(workspace, "stdio") as services, running(services, place) as runtime:
        single = name and Single(runtime.gateway, LOCAL_CALLER, name)
        async with closing(TaskSet()) as background:
            endpoint = single or Combined(Catalog(runtime.gateway, background), LOCAL_CALLER)
            await StdioServer(endpoint, runtime.seals, streams).serve()
