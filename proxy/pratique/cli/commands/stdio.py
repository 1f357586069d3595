"""The `pratique stdio` command. A host waits for it to start, so it imports no HTTP server."""

from typing import Annotated

import typer

from pratique.cli.serving import TextLog, run_until_signalled
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.core.errors import UsageError
from pratique.manage.lookup import find_upstream
from pratique.server.stdio import serve_stdio
from pratique.workspace.load import load_settings


def stdio(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="One upstream. By default, all.")
    ] = None,
    workspace: WorkspaceOption = None,
) -> None:
    if workspace is None:
        raise UsageError(
            "pratique stdio needs --workspace or PRATIQUE_WORKSPACE. "
            "It never uses the current folder."
        )
    folder = find_workspace(workspace)
    if name is not None and find_upstream(load_settings(folder), name).protocol == "a2a":
        raise UsageError(
            f"{name} is an A2A agent, and A2A has no stdio binding. Run: pratique serve"
        )
    run_until_signalled(serve_stdio(folder, name), TextLog())
