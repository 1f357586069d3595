"""The `pratique init` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from pratique.cli.output import say
from pratique.cli.workspace import WorkspaceOption, absolute_folder
from pratique.workspace.edit import create_workspace


def init(
    directory: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="By default, the workspace.")
    ] = None,
    workspace: WorkspaceOption = None,
) -> None:
    root = absolute_folder(directory or workspace)
    existed = (root / "pratique.yaml").exists()
    create_workspace(root)
    if existed:
        say(f"{root} is a workspace already.")
        return
    say(("Made a workspace in ", "green"), (str(root), "bold"))
    say(("pratique.yaml  ", "cyan"), "the upstreams, and who may call them", margin="  ")
    say(("policies/      ", "cyan"), "what is allowed, in Rego", margin="  ")
    say(("registry/      ", "cyan"), "the descriptors that you approve", margin="  ")
    say()
    move = "" if root == absolute_folder(None) else f"cd {shlex.quote(str(root))} && "
    say(
        "Next: ",
        (f"{move}pratique import", "cyan"),
        "  or  ",
        ("pratique add NAME -- COMMAND…", "cyan"),
    )
