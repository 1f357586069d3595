"""Serving the host that launched this process."""

from functools import partial
from pathlib import Path

from pratique.core.caller import LOCAL_CALLER
from pratique.mcp.front.combined import Combined
from pratique.mcp.front.endpoint import Single
from pratique.mcp.front.stdio import StdioFront
from pratique.net.standard import StandardStreams
from pratique.runtime.building import Place
from pratique.runtime.runtime import running
from pratique.runtime.services import open_services
from pratique.workspace.folder import Workspace


async def serve_stdio(workspace: Workspace, name: str | None) -> None:
    streams = StandardStreams()
    place = Place(host_folder=Path.cwd())
    async with open_services(workspace, "stdio") as services, running(services, place) as runtime:
        current = partial(runtime.gates, LOCAL_CALLER)
        endpoint = Single(current, name) if name else Combined(current)
        try:
            await StdioFront(endpoint, runtime.seals, streams).serve()
        finally:
            if isinstance(endpoint, Combined):
                await endpoint.close()
