"""The table of commands."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from pratique import VERSION
from pratique.cli import (
    access,
    add,
    approvals,
    approve,
    history,
    hosts,
    log,
    policy,
    release,
    review,
    serve,
    state,
    status,
    usage,
)
from pratique.cli.options import WorkspaceOption
from pratique.cli.output import explaining_failures, say


class _Commands(TyperGroup):
    def invoke(self, context: Any) -> Any:
        with explaining_failures():
            return super().invoke(context)


# A plain traceback, because typer's own can print local variables, and those may hold secrets.
app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"pratique {VERSION}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    workspace: WorkspaceOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A policy-enforcing proxy between agent hosts and the servers that they use."""


app.command()(add.init)
app.command()(add.add)
app.command("import")(hosts.import_)
app.command()(hosts.connect)
app.command()(review.review)
app.command()(approve.approve)
app.command()(approve.upgrade)
app.command()(review.reject)
app.command()(review.revoke)
app.command()(serve.serve)
app.command()(serve.stdio)
app.command()(status.status)
app.command()(status.check)
app.add_typer(log.app, name="log")
app.command()(usage.usage)
app.add_typer(approvals.app, name="approvals")
app.command()(access.login)
app.command()(access.logout)
app.add_typer(access.tokens, name="token")
app.add_typer(history.app, name="history")
app.add_typer(policy.app, name="policy")
app.command()(access.console)
app.add_typer(release.app, name="release")
app.add_typer(state.store, name="store")
app.add_typer(state.keys, name="keys")
