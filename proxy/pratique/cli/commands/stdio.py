"""The `pratique stdio` command. Its usual spellings skip this module: see `cli/__init__.py`."""

from typing import Annotated

import typer

from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.core.errors import UsageError
from pratique.relay.stdio import relay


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
    raise typer.Exit(relay(str(find_workspace(workspace).root), name))
