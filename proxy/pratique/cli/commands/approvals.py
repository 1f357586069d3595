"""The `pratique approvals` commands, which answer the calls that policy holds."""

import os
from pathlib import Path
from typing import Annotated

import typer

from pratique.approvals.authority import Person
from pratique.approvals.prompt import origins_in_words
from pratique.cli.options import JsonOption, YesOption, seconds_of
from pratique.cli.output import ask_person, exit_if, print_report, say
from pratique.cli.running import with_services
from pratique.cli.values import print_value
from pratique.cli.workspace import WorkspaceOption
from pratique.core.strictjson import Object
from pratique.manage.access import approvals
from pratique.manage.access.acts import local_person

app = typer.Typer(no_args_is_help=True)

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="The approval.")]


@app.command("list")
def list_approvals(as_json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """Show exactly what each waiting call would run, the denied calls, and the tools that are
    allowed for a time.
    """

    listed = with_services(workspace, approvals.overview)
    if as_json:
        print_report(**listed)
        return
    for approval in listed["approvals"]:
        _print_approval(approval)
    for state, colour, entries in (
        ("denied", "red", listed["denials"]),
        ("allowed", "green", listed["allowances"]),
    ):
        for each in entries:
            what = f"{each['upstream']} {each['target']['name']} for {each['caller']['subject']}"
            say(
                (each["id"], "bold"),
                (f"  {state}  ", colour),
                f"{what}, until {each['expires_at'][:19]}Z",
            )
    if not listed["approvals"]:
        say("No call waits for approval.")


@app.command()
def grant(
    approval_id: IdArgument,
    allow_for: Annotated[
        str | None,
        typer.Option(
            "--for", metavar="TIME", help="Also confirm this caller's next calls of the tool."
        ),
    ] = None,
    yes: YesOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Let one call run, once. An escalation needs your token in PRATIQUE_TOKEN."""

    seconds = None if allow_for is None else seconds_of("--for", allow_for)
    approval = with_services(workspace, approvals.find_approval, approval_id)
    person = _person(workspace)
    rules = approvals.grantable(approval, person, seconds)
    _print_approval(approvals.approval_json(approval))
    if seconds:
        tool, whose = approval.request["target"]["name"], approval.request["caller"]["subject"]
        say(f"This also confirms every call of {tool} by {whose} for {allow_for}.")
    exit_if(not (yes or ask_person("Grant?", "granted")))
    with_services(workspace, approvals.grant, approval.id, person, seconds, seen=approval.version)
    left = [rule for rule in approval.missing if rule not in rules]
    say(
        ("Granted.", "bold green"),
        f" It still needs: {left[0]}." if left else " The call may now run, once.",
    )
    if seconds:
        say(
            f"Its tool is allowed for {allow_for}. "
            f"To end that: pratique approvals deny {approval.id}"
        )


@app.command()
def deny(approval_id: IdArgument, workspace: WorkspaceOption = None) -> None:
    """Refuse a call until its approval expires, and end the allowance that was given with it."""
    was_open = with_services(workspace, approvals.deny, approval_id, _person(workspace))
    say(
        "Denied."
        if was_open
        else "The allowance has ended. The approval itself had been used, or had expired."
    )


@app.command()
def lift(approval_id: IdArgument, workspace: WorkspaceOption = None) -> None:
    """Withdraw a denial. The call then waits for approval again."""
    with_services(workspace, approvals.lift, approval_id, _person(workspace))
    say(f"The denial is lifted. To let the call run: pratique approvals grant {approval_id}")


def _person(workspace: Path | None) -> Person:
    """Return the holder of PRATIQUE_TOKEN if it is set, or else the local user."""
    token = os.environ.get("PRATIQUE_TOKEN", "").strip()
    return (
        with_services(workspace, approvals.person_with, token) if token else Person(local_person())
    )


def _print_approval(approval: Object) -> None:

    target, caller = approval["target"], approval["caller"]
    state = (f"  {approval['state']}  ", "yellow" if approval["needs"] else "green")
    say(
        (approval["id"], "bold"),
        state,
        (f"{approval['upstream']} {target['name']}", "bold"),
        f"  {target['effect']}",
    )
    rows = [
        ("caller", ", ".join(f"{name} {value}" for name, value in caller.items() if value)),
        *((rule, reason) for rule in ("confirm", "escalate") for reason in approval[rule]),
        *(("origin", line) for line in origins_in_words(approval["provenance"])),
        ("approvers", ", ".join(approval["approvers"]) if approval["escalate"] else ""),
        *(("agreed", f"{by['subject']}, to {rule}") for rule, by in approval["consents"].items()),
        ("price", str(approval["price"] or "")),
        ("expires", f"{approval['expires_at'][:19]}Z"),
    ]
    for label, text in rows:
        if text:
            say(text, margin=(f"  {label:<10} ", "dim"))
    for part in ("arguments", "metadata") if approval["metadata"] else ("arguments",):
        say((f"  {part}", "dim"))
        print_value(approval[part], "    ")
    say()
