"""The `pratique approvals` commands, which answer the calls that policy holds."""

import sys
from typing import Annotated

import typer

from pratique.approvals.prompt import origins_in_words
from pratique.cli.approvers import Approver, ConsoleOption, approver_at
from pratique.cli.options import JsonOption, YesOption, seconds_of
from pratique.cli.output import ask_person, exit_if, print_report, say, warn
from pratique.cli.values import print_value
from pratique.cli.workspace import WorkspaceOption
from pratique.core.approvals import ALWAYS, Period
from pratique.core.errors import UsageError
from pratique.core.people import PeopleNames
from pratique.core.strictjson import Object
from pratique.core.text import with_currency

app = typer.Typer()

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="The approval.")]


_ANSWERS = "[y]es, this once  [a]lways, for these reasons  [n]o  [s]kip"


@app.callback(invoke_without_command=True)
def answer_each(
    context: typer.Context, workspace: WorkspaceOption = None, console: ConsoleOption = None
) -> None:
    if context.invoked_subcommand:
        return
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        list_approvals(workspace=workspace, console=console)
        return
    approver = approver_at(console, workspace)
    listed = approver.overview()
    waiting, names = (
        [each for each in listed["approvals"] if each["needs"]],
        PeopleNames(listed["people"]),
    )
    for approval in waiting:
        _print_approval(approval, names)
        try:
            _answer(approver, approval, names)
        except UsageError as error:  # Somebody else may have answered it meanwhile.
            warn(str(error))
        say()
    if not waiting:
        say("No call waits for approval.")


def _answer(approver: Approver, approval: Object, names: PeopleNames) -> None:
    answer = ""
    while answer not in ("y", "yes", "a", "always", "n", "no", "s", "skip"):
        answer = typer.prompt(f"Let it run?  {_ANSWERS}", default="s").strip().lower()
    if answer[0] == "n":
        approver.deny(approval["id"], approval["version"])
        say("Denied.")
    elif answer[0] != "s":
        period: Period | None = ALWAYS if answer[0] == "a" else None
        _grant(approver, approval, period, names)


@app.command("list")
def list_approvals(
    as_json: JsonOption = False, workspace: WorkspaceOption = None, console: ConsoleOption = None
) -> None:
    """Show exactly what each waiting call would run, the denied calls, and the allowances."""
    listed = approver_at(console, workspace).overview()
    if as_json:
        print_report(**listed)
        return
    names = PeopleNames(listed["people"])
    for approval in listed["approvals"]:
        _print_approval(approval, names)
    for denial in listed["denials"]:
        _print_entry(denial, "denied", "red", names)
    for allowance in listed["allowances"]:
        _print_allowance(allowance, names)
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
    console: ConsoleOption = None,
) -> None:
    """Let one call run, once. An escalation needs your token in PRATIQUE_TOKEN."""
    if always and allow_for is not None:
        raise UsageError("Give either --for or --always.")
    period: Period | None = ALWAYS if always else None
    if allow_for is not None:
        period = seconds_of("--for", allow_for)
    approver = approver_at(console, workspace)
    found = approver.to_grant(approval_id, period)
    approval, names = found["approval"], PeopleNames(found["people"])
    _print_approval(approval, names)
    if period:
        tool, whose = approval["target"]["name"], names.label(approval["caller"])
        how_long = "from now on" if always else f"for {allow_for}"
        say(
            f"This also confirms every call of {tool} by {whose} {how_long}, whatever its "
            "arguments, if it is held only for reasons that are shown above."
        )
    exit_if(not (yes or ask_person("Grant?", "granted")))
    _grant(approver, approval, period, names)


def _grant(approver: Approver, approval: Object, period: Period | None, names: PeopleNames) -> None:
    granted = approver.grant(approval["id"], period, approval["version"])
    left = granted["needs"]
    say(
        ("Granted.", "bold green"),
        f" It still needs: {left[0]}." if left else " The call may now run, once.",
    )
    for allowance in granted["allowances"]:
        _print_allowance(allowance, names)
        say("To end that: ", (f"pratique approvals end {allowance['id']}", "cyan"))


@app.command()
def end(
    allowance_id: Annotated[str, typer.Argument(metavar="ID", help="The allowance.")],
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
    console: ConsoleOption = None,
) -> None:
    """End an allowance, so that the calls which it covered ask again. This denies nothing."""
    ended = approver_at(console, workspace).end(allowance_id)
    if as_json:
        print_report(ended=ended)
        return
    say(f"The allowance of {_subject(ended, PeopleNames())} has ended. Its calls ask again.")
    _print_reasons(ended)


@app.command()
def deny(
    approval_id: IdArgument, workspace: WorkspaceOption = None, console: ConsoleOption = None
) -> None:
    """Refuse a call until its approval expires, and end the allowance that was given with it."""
    was_open = approver_at(console, workspace).deny(approval_id, None)
    say(
        "Denied."
        if was_open
        else "The allowance has ended. The approval itself had been used, or had expired."
    )


@app.command()
def lift(
    approval_id: IdArgument, workspace: WorkspaceOption = None, console: ConsoleOption = None
) -> None:
    """Withdraw a denial. The call then waits for approval again."""
    approver_at(console, workspace).lift(approval_id)
    say(f"The denial is lifted. To let the call run: pratique approvals grant {approval_id}")


def _subject(entry: Object, names: PeopleNames) -> str:
    return f"{entry['upstream']} {entry['target']['name']} for {names.label(entry['caller'])}"


def _print_entry(entry: Object, state: str, colour: str, names: PeopleNames) -> None:
    until = f"until {entry['expires_at'][:19]}Z" if entry["expires_at"] else ALWAYS
    say((entry["id"], "bold"), (f"  {state}  ", colour), f"{_subject(entry, names)}, {until}")


def _print_reasons(allowance: Object) -> None:
    for reason in allowance["reasons"] or ["the reasons that were shown when it was given"]:
        say(reason, margin=(f"  {'reason':<10} ", "dim"))


def _print_allowance(allowance: Object, names: PeopleNames) -> None:
    _print_entry(allowance, "allowed", "green", names)
    _print_reasons(allowance)


def _print_approval(approval: Object, names: PeopleNames) -> None:
    target, caller = approval["target"], approval["caller"]
    state = (f"  {approval['state']}  ", "yellow" if approval["needs"] else "green")
    say(
        (approval["id"], "bold"),
        state,
        (f"{approval['upstream']} {target['name']}", "bold"),
        f"  {target['effect']}",
    )
    rows = [
        ("for", names.label(caller) if names.of(caller) else ""),
        ("caller", ", ".join(f"{name} {value}" for name, value in caller.items() if value)),
        *((rule, reason) for rule in ("confirm", "escalate") for reason in approval[rule]),
        *(("origin", line) for line in origins_in_words(approval["provenance"])),
        ("approvers", ", ".join(approval["approvers"]) if approval["escalate"] else ""),
        *(("agreed", f"{names.label(by)}, to {rule}") for rule, by in approval["consents"].items()),
        ("price", with_currency(approval["price"] or "", approval.get("currency"))),
        ("expires", f"{approval['expires_at'][:19]}Z"),
    ]
    for label, text in rows:
        if text:
            say(text, margin=(f"  {label:<10} ", "dim"))
    for part in ("arguments", "metadata") if approval["metadata"] else ("arguments",):
        say((f"  {part}", "dim"))
        print_value(approval[part], "    ")
    say()
