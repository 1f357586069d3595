"""The `pratique secret` commands."""

import sys
from typing import Annotated

import typer

from pratique.cli.output import say
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.core.errors import UsageError
from pratique.manage.setup import secret_storage
from pratique.manage.setup.secret_storage import FOLDER
from pratique.workspace import keychain
from pratique.workspace.keychain import KeychainError
from pratique.workspace.load import load_settings
from pratique.workspace.references import references_in

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)

SecretArgument = Annotated[str, typer.Argument(metavar="NAME", help="The secret's name.")]


@app.command("set", help="Save a secret that you type or pipe in, and print its reference.")
def set_(
    name: SecretArgument,
    file: Annotated[
        bool, typer.Option("--file", help="Use a private file, even if there is a keychain.")
    ] = False,
    workspace: WorkspaceOption = None,
) -> None:
    folder = find_workspace(workspace)
    secret_storage.check_name(name)
    # A new value must go where the settings look for it.
    is_referred_to = f"${{keyring:{name}}}" in references_in(load_settings(folder))
    is_in_file = (folder.root / FOLDER / name).exists()
    in_file = file or (
        not is_referred_to and (is_in_file or not keychain.is_available(folder.root))
    )
    reference = secret_storage.save(folder, name, _read_value(name), in_file=in_file)
    where = "a file that only you can read" if in_file else "the system's keychain"
    say(f"It is saved in {where}. Refer to it as:", err=True)
    say(reference)


@app.command(help="Delete a secret that `set` saved.")
def delete(name: SecretArgument, workspace: WorkspaceOption = None) -> None:
    folder = find_workspace(workspace)
    secret_storage.check_name(name)
    is_in_file = (folder.root / FOLDER / name).is_file()
    reference = f"${{file:{FOLDER}/{name}}}" if is_in_file else f"${{keyring:{name}}}"
    try:
        if not is_in_file and keychain.KEYCHAIN.read(name, folder.root) is None:
            raise UsageError(f"There is no secret called {name}.")
        secret_storage.delete(folder, reference)
    except KeychainError as cause:
        raise UsageError(
            f"{name} is in no file, and the keychain can't be used: {cause}."
        ) from None
    say(f"Deleted {reference}.")


def _read_value(name: str) -> str:
    """The value is never an argument, which the shell's history and other users could see."""
    if sys.stdin.isatty():
        return str(typer.prompt(f"The value of {name}", hide_input=True, err=True)).strip()
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise UsageError("Nothing was saved, because the secret is not UTF-8 text.") from None
