"""The `pratique history` commands."""

from functools import partial
from typing import Annotated

import typer

from pratique.cli.options import AllCallersOption, JsonOption
from pratique.cli.output import print_report, say
from pratique.cli.running import with_services
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.core.caller import LOCAL_CALLER
from pratique.core.errors import UsageError
from pratique.manage.access.acts import local_person
from pratique.store import sightings
from pratique.workspace.load import load_settings

app = typer.Typer(no_args_is_help=True)


@app.command()
def show(as_json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """List each caller's labels, with the newest operation that gave them."""

    window = load_settings(find_workspace(workspace)).history.window
    labels = with_services(workspace, lambda services: services.history.labels(window))
    if as_json:
        print_report(labels=labels)
        return
    for each in labels:
        source = f"from {each['name']} on {each['upstream']}, at {each['time'][:19]}Z"
        say((each["subject"], "bold"), "  ", (each["label"], "yellow"), "  ", source)
    if not labels:
        say("No caller has been given anything with a label.")


@app.command()
def clear(
    caller: Annotated[
        str | None, typer.Option(metavar="SUBJECT", help="In place of the local caller.")
    ] = None,
    everybody: AllCallersOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Forget what a caller has been given. Do it when their agent has begun a new conversation."""
    if (caller and everybody) or (
        load_settings(find_workspace(workspace)).auth and not (caller or everybody)
    ):
        raise UsageError("Give either --caller SUBJECT or --all.")
    subject = None if everybody else caller or LOCAL_CALLER.subject
    act = {"act": "clear-history", "by": local_person(), "subject": subject}
    with_services(
        workspace, lambda services: services.ledger.act(act, partial(sightings.clear, subject))
    )
    say(f"Cleared the history of {subject or 'every caller'}.")
