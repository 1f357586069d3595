"""`pratique store` and `pratique keys`."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pratique.cli.options import WorkspaceOption, find_workspace
from pratique.cli.output import NEEDS_ATTENTION, count, say
from pratique.cli.running import with_services, with_store
from pratique.manage.mistake import Mistake

if TYPE_CHECKING:
    from pratique.store.store import Store

store = typer.Typer(help="Take all stored state out, and put it back.", no_args_is_help=True)
keys = typer.Typer(help="Rotate the keys that sign and seal.", no_args_is_help=True)

FileArgument = Annotated[Path, typer.Argument(metavar="FILE")]

_NOT_EVERYWHERE = "Some server has another copy of keys.json. Give every replica this one, and run the command again."


@store.command()
def export(file: FileArgument, workspace: WorkspaceOption = None) -> None:
    """Write one snapshot of every table to a new file. Servers may go on running."""
    from pratique.store import transfer
    from pratique.workspace.files import open_private

    with open_private(file, "xb") as stream:
        try:
            counts = with_store(workspace, lambda its: its.read(partial(transfer.export, stream)))
            stream.flush()
            os.fsync(stream.fileno())
        except BaseException:
            file.unlink()
            raise
    say(f"Exported {count(counts.total(), 'row')}, {counts['records']} of them records. Keep keys.json too.")


@store.command()
def restore(file: FileArgument, workspace: WorkspaceOption = None) -> None:
    """Fill this workspace's empty store, SQLite or PostgreSQL, from an export."""
    from pratique.evidence.writers import live_writers
    from pratique.store import transfer

    async def work(its: "Store") -> int:
        if await live_writers(its):
            raise Mistake("A server or a command is using this store. Stop it first.")
        return (await its.write(partial(transfer.restore, stream), sync=True)).total()

    with file.open("rb") as stream:
        say(f"Restored {count(with_store(workspace, work), 'row')}. To check them, run: pratique log verify")


@keys.command()
def rotate(workspace: WorkspaceOption = None) -> None:
    """Make new keys, and use them once every server has them. What the old ones made stays good."""
    from pratique.manage import rotation

    is_done = with_services(find_workspace(workspace), rotation.rotate)
    say(
        "The new keys are in use. Give keys.json to any replica with a copy of its own." if is_done else _NOT_EVERYWHERE
    )
    raise typer.Exit(0 if is_done else NEEDS_ATTENTION)


@keys.command()
def retire(workspace: WorkspaceOption = None) -> None:
    """Stop believing the older signing keys. Tokens that they signed stop working."""
    from pratique.manage import rotation

    is_done = with_services(find_workspace(workspace), rotation.retire)
    say("The older signing keys are gone." if is_done else "A rotation is unfinished. Run: pratique keys rotate")
    raise typer.Exit(0 if is_done else NEEDS_ATTENTION)
