"""The `pratique stdio` command. Its usual spellings skip this module: see `cli/__init__.py`."""

from typing import Annotated

import typer

from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.core.errors import UsageError
from pratique.relay.stdio import relay
from pratique.workspace.personal import personal_workspace


def stdio(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="One upstream or tool set. By default, all."),
    ] = None,
    workspace: WorkspaceOption = None,
) -> None:
    if workspace is None and personal_workspace().settings_file.exists():
        workspace = personal_workspace().root
    if workspace is None:
        raise UsageError(
            "pratique stdio needs --workspace, PRATIQUE_WORKSPACE, or `pratique setup` first. "
            "It never uses the current folder."
        )
    raise typer.Exit(relay(str(find_workspace(workspace).root), name))
