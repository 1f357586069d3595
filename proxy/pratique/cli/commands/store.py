"""The `pratique store` commands."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pratique.cli.output import count, say
from pratique.cli.running import run_within, with_state
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.core.errors import UsageError
from pratique.manage.access.acts import local_person
from pratique.runtime.services import open_services
from pratique.runtime.state import OpenState, Permit
from pratique.store import transfer
from pratique.store.proofs import Proofs
from pratique.store.writers import live_writers
from pratique.workspace.files import open_private

app = typer.Typer(no_args_is_help=True)

FileArgument = Annotated[Path, typer.Argument(metavar="FILE")]


@app.command()
def export(file: FileArgument, workspace: WorkspaceOption = None) -> None:
    """Write one snapshot of every table to a new file. Servers may go on running."""

    with open_private(file, "xb") as stream:
        try:
            counts = with_state(
                workspace, lambda state: state.store.read(partial(transfer.export, stream))
            )
            stream.flush()
            os.fsync(stream.fileno())
        except BaseException:
            file.unlink()
            raise
    say(
        f"Exported {count(counts.total(), 'row')}, {counts['records']} of them records. "
        "Keep keys.json too."
    )


@app.command()
def restore(file: FileArgument, workspace: WorkspaceOption = None) -> None:
    """Fill this workspace's empty store, SQLite or PostgreSQL, from an export."""

    async def work(state: OpenState) -> int:
        if await live_writers(state.store, Proofs(state.keyring)):
            raise UsageError(
                "A server or a command is using this store. Stop it first. "
                "For the background proxy, run: pratique stop"
            )
        counts = await state.store.write(
            partial(transfer.restore, stream, state.keyring), sync=True
        )
        await state.note_store()
        return counts.total()

    with file.open("rb") as stream:
        restored = with_state(workspace, work, Permit.RESTORE)
    say(f"Restored {count(restored, 'row')}. To check them, run: pratique log verify")


@app.command()
def create(workspace: WorkspaceOption = None) -> None:
    """Begin again with an empty store after one was lost, and with new keys if they were lost
    too.
    """
    _open_with(Permit.CREATE, workspace)
    say(
        "The store is new and empty. "
        "Earlier revocations are gone, so revoke again whatever must stay refused."
    )


@app.command()
def upgrade(workspace: WorkspaceOption = None) -> None:
    """Bring the store of an earlier pratique up to date, and trust every row that it holds now."""
    _open_with(Permit.UPGRADE, workspace)
    say("The store is up to date.")


@app.command()
def accept(workspace: WorkspaceOption = None) -> None:
    """Go on with a store that was replaced, or whose revocations were tampered with."""
    _open_with(Permit.ACCEPT, workspace)
    say(
        "The store is accepted as it is. "
        "Revocations may be missing, so compare with: pratique log --kind act"
    )


def _open_with(permit: Permit, workspace: Path | None) -> None:
    """Open the store with a permit that ordinary commands lack, and record who did so."""
    act = {"act": f"{permit.name.lower()}-store", "by": local_person()}
    opened = open_services(find_workspace(workspace), "command", permit)
    run_within(opened, lambda services: services.ledger.act(act))
