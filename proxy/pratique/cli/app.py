"""The table of commands. A command's module is imported only when that command is run."""

import pkgutil
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_group

from pratique import VERSION
from pratique.cli.output import explaining_failures, say
from pratique.cli.workspace import WorkspaceOption

COMMANDS = {
    "setup": (
        "setup:setup",
        "Put your hosts' servers behind pratique. Run it again to take in new ones.",
    ),
    "init": (
        "init:init",
        "Make a workspace with the starter policy. Files that exist are left alone.",
    ),
    "add": (
        "add:add",
        "Add an upstream. Give a secret as '${env:NAME}' or '${file:PATH}', in single quotes.",
    ),
    "remove": (
        "remove:remove",
        "Remove an upstream, with its pins, secrets and hosts' entries. Its evidence stays.",
    ),
    "import": (
        "hosts:import_",
        "Add the servers of a host's configuration as upstreams. The host's file is not changed.",
    ),
    "connect": (
        "hosts:connect",
        "Print the entries that point a host at the proxy, or put them in its file.",
    ),
    "disconnect": ("setup:disconnect", "Put the hosts' files back as they were without pratique."),
    "review": (
        "review:review",
        "Show what upstreams offer that is not approved. The exit status is 1 if anything waits.",
    ),
    "approve": (
        "approve:approve",
        "Admit the forms that you were shown. By default, all that wait.",
    ),
    "upgrade": (
        "approve:upgrade",
        "Survey a newer version of an upstream's package, show what changes, and switch once "
        "you approve.",
    ),
    "compare": (
        "compare:compare",
        "Replay a corpus at two upstreams, and report how they differ. The exit status is 1 if "
        "they do.",
    ),
    "corpus": ("compare:app", "Draft and lock the calls that `compare` and `upgrade` replay."),
    "reject": (
        "review:reject",
        "Close findings, and leave those forms refused. By default, all that wait.",
    ),
    "revoke": ("review:revoke", "Withdraw approvals at once. By default, the whole upstream."),
    "pause": ("pause:pause", "Refuse every call at once, on every server, until you resume."),
    "resume": ("pause:resume", "Let calls through again after a pause."),
    "serve": ("serve:serve", "Serve the workspace over HTTP, taking up edits as they are made."),
    "stdio": ("stdio:stdio", "Serve a host that launches a command."),
    "stop": ("stop:stop", "Stop the background proxy, which `stdio` and `console` start."),
    "status": (
        "status:show_status",
        "Show the servers, the upstreams and what waits for a person. This contacts no upstream.",
    ),
    "check": (
        "status:run_checks",
        "Try the files, policy, secrets, issuers and each upstream, and say what to do about "
        "each failure.",
    ),
    "usage": (
        "usage:show_usage",
        "Total the calls that were sent and their cost, counting every attempt.",
    ),
    "login": ("login:login", "Sign in to an upstream, or enter your API key for it."),
    "logout": ("login:logout", "Remove the tokens that are kept for an upstream."),
    "console": (
        "console:console",
        "Print a link that signs you in to the running server's console, once.",
    ),
    "secret": ("secret:app", "Keep a secret in the system's keychain, or else in a private file."),
    "log": ("log:app", "Read and verify the evidence."),
    "approvals": (
        "approvals:app",
        "Answer each call that policy holds, or see, grant and deny one.",
    ),
    "token": ("tokens:app", "Issue and revoke the proxy's own tokens for callers."),
    "history": ("history:app", "What callers have been given, as policy sees it."),
    "policy": ("policy:app", "Test, explain, replay and draft policy. No upstream is called."),
    "release": ("release:app", "Freeze the workspace, sign it, and roll it out to a fleet."),
    "store": ("store:app", "Back up, restore, upgrade or replace the store."),
    "keys": ("keys:app", "Rotate the keys that sign and seal."),
}
"""For each command, its function or its group of subcommands in `cli/commands/`, and its help."""


class _LazyCommands(TyperGroup):
    """Lists the commands from the table alone, and loads only the one that was chosen."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name, (_, text) in COMMANDS.items():
            self.add_command(TyperCommand(name, help=text))

    def resolve_command(self, context: Any, words: list[str]) -> Any:
        name, _, rest = super().resolve_command(context, words)
        return name, name and _load(name), rest

    def invoke(self, context: Any) -> Any:
        with explaining_failures():
            return super().invoke(context)


def _load(name: str) -> Any:
    """Import a command, and return it with its parsed options."""
    path, text = COMMANDS[name]
    target = pkgutil.resolve_name(f"pratique.cli.commands.{path}")
    parent = typer.Typer(rich_markup_mode=None)
    if isinstance(target, typer.Typer):
        parent.add_typer(target, name=name, help=text)
    else:
        parent.command(name, help=text)(target)
    return get_group(parent).commands[name]


# Tracebacks are plain, because typer's own can print local variables, which may hold secrets.
app = typer.Typer(
    cls=_LazyCommands,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"pratique {VERSION}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    workspace: WorkspaceOption = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """A policy-enforcing proxy between agent hosts and the servers that they use."""
