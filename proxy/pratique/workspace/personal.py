"""Finds the workspace that a command uses when none is named."""

import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from pratique.workspace.folder import Workspace


def personal_workspace() -> Workspace:
    """Return the workspace that `pratique setup` makes, whether or not it exists yet."""
    return Workspace(Path(os.path.realpath(platformdirs.user_config_path("pratique"))))


def enclosing_workspace() -> Workspace | None:
    """Return the workspace that the current folder is in.

    One further up counts only if it is this user's, since anybody can put a file in `/tmp`.
    """
    here = Path.cwd()
    for workspace in map(Workspace, (here, *here.parents)):
        with suppress(OSError):
            owner = workspace.settings_file.stat().st_uid
            if workspace.root == here or owner == os.getuid():
                return workspace
    return None
