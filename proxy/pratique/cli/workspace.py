"""The `--workspace` option. `pratique --help` imports this module, so its imports stay light."""

import os
from pathlib import Path
from typing import Annotated

import typer

from pratique.core.errors import UsageError
from pratique.workspace.folder import Workspace
from pratique.workspace.personal import enclosing_workspace, personal_workspace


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
        help="The workspace. By default PRATIQUE_WORKSPACE, the one you are in, or your own.",
    ),
]


def absolute_folder(path: Path | None) -> Path:
    """Return the real path. This expands `~`, since a host launches commands without a shell."""
    return Path(os.path.realpath(os.path.expanduser(path or ".")))


def chosen_workspace(path: Path | None) -> Workspace:
    """Return the workspace at `path`, the one around the current folder, or the personal one."""
    if path is not None:
        return Workspace(absolute_folder(path))
    return enclosing_workspace() or personal_workspace()


def find_workspace(path: Path | None) -> Workspace:
    """Return the chosen workspace, or explain that it does not exist."""
    workspace = chosen_workspace(path)
    if workspace.settings_file.exists():
        return workspace
    if path is None:
        raise UsageError(
            "You have no workspace yet. To protect your hosts' servers, run: pratique setup\n"
            "Or name a workspace with --workspace, or make one here with: pratique init"
        )
    raise UsageError(
        f"{workspace.root} is not a workspace: it has no pratique.yaml.\n"
        "Name one with --workspace, or make one with: pratique init"
    )
