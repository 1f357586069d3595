"""The `pratique approvals` commands, which answer the calls that policy holds."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from pratique.approvals.authority import Person
from pratique.approvals.prompt import origins_in_words
from pratique.cli.options import JsonOption, YesOption, seconds_of
from pratique.cli.output import ask_person, exit_if, print_report, say, warn
from pratique.cli.running import with_services
from pratique.cli.values import print_value
from pratique.cli.workspace import WorkspaceOption
from pratique.core.approvals import ALWAYS, Period
from pratique.core.errors import UsageError
from pratique.core.strictjson import Object
from pratique.manage.access import approvals
from pratique.manage.access.acts import local_person

app = typer.Typer()

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="The approval.")]


_ANSWERS = "[y]es, this once  [a]lways, for these reasons  [n]o  [s]kip"


@app.callback(invoke_without_command=True)
def answer_each(context: typer.Context, workspace: WorkspaceOption = None) -> None:
    if context.invoked_subcommand:
        return
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        list_approvals(workspace=workspace)
        return
    listed = with_services(workspace, approvals.overview)["approvals"]
    waiting, person = [each for each in listed if each["needs"]], _person(workspace)
    for approval in waiting:
        _print_approval(approval)
        try:
            _answer(workspace, approval, person)
        except UsageError as error:  # Somebody else may have answered it meanwhile.
            warn(str(error))
        say()
    if not waiting:
        say("No call waits for approval.")


def _answer(workspace: Path | None, approval: Object, person: Person) -> None:
    answer, seen = "", approval["version"]
    while answer not in ("y", "yes", "a", "always", "n", "no", "s", "skip"):
        answer = typer.prompt(f"Let it run?  {_ANSWERS}", default="s").strip().lower()
    if answer[0] == "n":
        with_services(workspace, approvals.deny, approval["id"], person, seen=seen)
        say("Denied.")
    elif answer[0] != "s":
        period: Period | None = ALWAYS if answer[0] == "a" else None
        _grant(workspace, approval["id"], person, period, seen)


@app.command("list")
def list_approvals(as_json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """Show exactly what each waiting call would run, the denied calls, and the allowances."""
    listed = with_services(workspace, approvals.overview)
    if as_json:
        print_report(**listed)
        return
    for approval in listed["approvals"]:
        _print_approval(approval)
    for denial in listed["denials"]:
        _print_entry(denial, "denied", "red")
    for allowance in listed["allowances"]:
        _print_allowance(allowance)
    if listed["allowances"]:
        say("To end an allowance: ", ("pratique approvals end ID", "cyan"))
    if not listed["approvals"]:
        say("No call waits for approval.")


@app.command()
def grant(
    approval_id: IdArgument,
    allow_for: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="TIME",
            help="Also allow this caller's later calls of the tool, for the reasons shown.",
        ),
    ] = None,
    always: Annotated[
        bool, typer.Option("--always", help="Like --for, until the allowance is ended.")
    ] = False,
    yes: YesOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Let one call run, once. An escalation needs your token in PRATIQUE_TOKEN."""
    if always and allow_for is not None:
        raise UsageError("Give either --for or --always.")
    period: Period | None = ALWAYS if always else None
    if allow_for is not None:
        period = seconds_of("--for", allow_for)
    approval = with_services(workspace, approvals.find_approval, approval_id)
    person = _person(workspace)
    approvals.grantable(approval, person, period)
    _print_approval(approvals.approval_json(approval))
    if period:
        tool, whose = approval.request["target"]["name"], approval.request["caller"]["subject"]
        how_long = "from now on" if always else f"for {allow_for}"
        say(
            f"This also confirms every call of {tool} by {whose} {how_long}, whatever its "
            "arguments, if it is held only for reasons that are shown above."
        )
    exit_if(not (yes or ask_person("Grant?", "granted")))
    _grant(workspace, approval.id, person, period, approval.version)


def _grant(
    workspace: Path | None, approval_id: str, person: Person, period: Period | None, seen: str
) -> None:
    approval = with_services(workspace, approvals.find_approval, approval_id)
    rules = approvals.grantable(approval, person, period)
    allowances = with_services(workspace, approvals.grant, approval_id, person, period, seen=seen)
    left = [rule for rule in approval.missing if rule not in rules]
    say(
        ("Granted.", "bold green"),
        f" It still needs: {left[0]}." if left else " The call may now run, once.",
    )
    for allowance in allowances:
        _print_allowance(allowance)
        say("To end that: ", (f"pratique approvals end {allowance['id']}", "cyan"))


@app.command()
def end(
    allowance_id: Annotated[str, typer.Argument(metavar="ID", help="The allowance.")],
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """End an allowance, so that the calls which it covered ask again. This denies nothing."""
    ended = with_services(workspace, approvals.end_allowance, allowance_id, _person(workspace))
    if as_json:
        print_report(ended=ended)
        return
    say(f"The allowance of {_subject(ended)} has ended. Its calls ask again.")
    _print_reasons(ended)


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


def _subject(entry: Object) -> str:
    return f"{entry['upstream']} {entry['target']['name']} for {entry['caller']['subject']}"


def _print_entry(entry: Object, state: str, colour: str) -> None:
    until = f"until {entry['expires_at'][:19]}Z" if entry["expires_at"] else ALWAYS
    say((entry["id"], "bold"), (f"  {state}  ", colour), f"{_subject(entry)}, {until}")


def _print_reasons(allowance: Object) -> None:
    for reason in allowance["reasons"] or ["the reasons that were shown when it was given"]:
        say(reason, margin=(f"  {'reason':<10} ", "dim"))


def _print_allowance(allowance: Object) -> None:
    _print_entry(allowance, "allowed", "green")
    _print_reasons(allowance)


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
