"""The `pratique keys` commands."""

from typing import Annotated

import typer

from pratique.cli.output import exit_if, say
from pratique.cli.running import with_services
from pratique.cli.workspace import WorkspaceOption
from pratique.manage.access import rotation

app = typer.Typer(no_args_is_help=True)


@app.command()
def rotate(workspace: WorkspaceOption = None) -> None:
    """Make new keys, and use them once every server has them. Stored data is sealed again."""

    is_done = with_services(workspace, rotation.rotate)
    say(
        "The new keys are in use. Give keys.json to any replica with a copy of its own."
        if is_done
        else "Some server has another copy of keys.json. "
        "Give every replica this one, and run the command again."
    )
    exit_if(not is_done)


@app.command()
def retire(
    sealing: Annotated[
        bool,
        typer.Option(
            "--sealing",
            help="The older sealing keys too. Earlier backups need the earlier keys.json.",
        ),
    ] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Stop believing the older signing keys. Tokens that they signed stop working."""

    is_done = with_services(workspace, rotation.retire, sealing=sealing)
    gone = "signing and sealing" if sealing else "signing"
    say(
        f"The older {gone} keys are gone."
        if is_done
        else "A rotation is unfinished. Run: pratique keys rotate"
    )
    exit_if(not is_done)
