"""`pratique history`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from pratique.cli.options import JsonOption, WorkspaceOption, find_workspace
from pratique.cli.output import print_json, say
from pratique.cli.running import with_services
from pratique.core.caller import LOCAL_CALLER
from pratique.manage.mistake import Mistake

if TYPE_CHECKING:
    from pratique.runtime.services import Services

app = typer.Typer(help="What callers have been given, as policy sees it.", no_args_is_help=True)


@app.command()
def show(as_json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """List each caller's labels, with the newest operation that gave them."""
    from pratique.manage.reports import report
    from pratique.workspace.load import load_settings

    folder = find_workspace(workspace)
    window = load_settings(folder).history.window
    labels = with_services(folder, lambda services: services.history.labels(window))
    if as_json:
        print_json(report(labels=labels))
        return
    for each in labels:
        source = f"from {each['name']} on {each['upstream']}, at {each['time'][:19]}Z"
        say((each["subject"], "bold"), "  ", (each["label"], "yellow"), "  ", source)
    if not labels:
        say("No caller has been given anything with a label.")


@app.command()
def clear(
    caller: Annotated[str | None, typer.Option(metavar="SUBJECT", help="In place of the local caller.")] = None,
    everybody: Annotated[bool, typer.Option("--all", help="Every caller.")] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Forget what a caller has been given. Do it when their agent has begun a new conversation."""
    from pratique.effects import history
    from pratique.manage.acts import local_person
    from pratique.workspace.load import load_settings

    async def work(services: "Services") -> None:
        act = {"act": "clear-history", "by": local_person(), "subject": subject}
        await services.ledger.act(act, partial(history.clear, subject))

    folder = find_workspace(workspace)
    if (caller and everybody) or (load_settings(folder).auth and not (caller or everybody)):
        raise Mistake("Give either --caller SUBJECT or --all.")
    subject = None if everybody else caller or LOCAL_CALLER.subject
    with_services(folder, work)
    say(f"Cleared the history of {subject or 'every caller'}.")
