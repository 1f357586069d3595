"""The `--workspace` option. `pratique --help` imports this module, so its imports stay light."""

import os
from pathlib import Path
from typing import Annotated

import typer

from pratique.core.errors import UsageError
from pratique.workspace.folder import Workspace


def named_workspace(context: typer.Context, path: Path | None) -> Path | None:
    """Return the option given after the command's name, or before it, or in the environment."""
    if path is not None:
        context.meta["pratique.workspace"] = path
    named = context.meta.get("pratique.workspace") or os.environ.get("PRATIQUE_WORKSPACE")
    return Path(named) if named else None


WorkspaceOption = Annotated[
    Path | None,
    typer.Option(
        "--workspace",
        metavar="DIR",
        callback=named_workspace,
        help="The workspace. By default PRATIQUE_WORKSPACE, or else the current folder.",
    ),
]


def absolute_folder(path: Path | None) -> Path:
    """Return the real path. This expands `~`, since a host launches commands without a shell."""
    return Path(os.path.realpath(os.path.expanduser(path or ".")))


def find_workspace(path: Path | None) -> Workspace:
    """Return the workspace at `path`, or the one in the current folder."""
    workspace = Workspace(absolute_folder(path))
    if not workspace.settings_file.exists():
        raise UsageError(
            f"{workspace.root} is not a workspace: it has no pratique.yaml.\n"
            "Name one with --workspace, or make one with: pratique init"
        )
    return workspace
