"""Runs npm and uv in an upstream's sandbox or confinement, as its own process is run.

They run the package's scripts, and obey files that the server may have written.
"""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from pratique.mcp.upstream.confinement import Confinement, obstacle
from pratique.mcp.upstream.sandbox import sandboxed
from pratique.net.sandbox_proxy import SandboxProxy
from pratique.workspace.context import UpstreamContext


@asynccontextmanager
async def isolated(
    context: UpstreamContext, command: list[str], cwd: Path, environment: dict[str, str]
) -> AsyncIterator[tuple[list[str], list[int]]]:
    """Yield the wrapped command, with the files that it must inherit."""
    async with AsyncExitStack() as stack:
        if sandbox := context.upstream.sandbox:
            door = None
            if isinstance(sandbox.network, tuple):
                proxy = SandboxProxy(sandbox.network, context.output)
                stack.push_async_callback(proxy.close)
                door = proxy.path
            file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            yield sandboxed(context, sandbox, command, cwd, door, file), [file.fileno()]
        elif await asyncio.to_thread(obstacle, context.upstream, context.root):
            yield command, []
        else:
            confinement = stack.enter_context(closing(Confinement(context.root)))
            wrapped = confinement.wrap(command, cwd, environment.get("PATH", os.defpath))
            yield wrapped, [confinement.report.fileno()]
