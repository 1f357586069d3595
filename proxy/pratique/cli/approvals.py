"""`pratique approvals`."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from pratique.cli.options import JsonOption, WorkspaceOption, YesOption, find_workspace, seconds_of
from pratique.cli.output import NEEDS_ATTENTION, ask_person, print_json, say
from pratique.cli.running import with_services

if TYPE_CHECKING:
    from pratique.effects.approvals import Allowance, Approval
    from pratique.manage.consents import Person
    from pratique.runtime.services import Services

app = typer.Typer(help="See, grant and deny the calls that policy holds.", no_args_is_help=True)

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="The approval.")]


@app.command("list")
def list_approvals(as_json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """Show exactly what each waiting call would run, and the tools that are allowed for a time."""
    from pratique.effects.approvals import State
    from pratique.manage.consents import approval_json
    from pratique.manage.reports import report
    from pratique.store.statements import timestamp_of

    async def work(services: "Services") -> tuple[list["Approval"], list["Allowance"]]:
        return await services.approvals.listed(State.PENDING, State.GRANTED), await services.approvals.allowances()

    approvals, allowances = with_services(find_workspace(workspace), work)
    standing = [{"id": one.approval_id, "expires_at": timestamp_of(one.expires_at), **one.about} for one in allowances]
    if as_json:
        print_json(report(approvals=[approval_json(approval) for approval in approvals], allowances=standing))
        return
    for approval in approvals:
        _print_approval(approval)
    for each in standing:
        what = f"{each['upstream']} {each['target']['name']} for {each['caller']['subject']}"
        say((each["id"], "bold"), ("  allowed  ", "green"), f"{what}, until {each['expires_at'][:19]}Z")
    if not approvals:
        say("No call waits for approval.")


@app.command()
def grant(
    approval_id: IdArgument,
    allow_for: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="Also confirm this caller's next calls of the tool.")
    ] = None,
    yes: YesOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Let one call run, once. An escalation needs your token in PRATIQUE_TOKEN."""
    from pratique.manage import consents

    folder = find_workspace(workspace)
    seconds = None if allow_for is None else seconds_of("--for", allow_for)

    async def look(services: "Services") -> tuple["Approval", "Person"]:
        return await consents.find_approval(services, approval_id), await _person(services)

    approval, person = with_services(folder, look)
    rules = consents.grantable(approval, person, seconds)
    _print_approval(approval)
    if not (yes or ask_person("Grant?", "granted")):
        raise typer.Exit(NEEDS_ATTENTION)
    with_services(folder, lambda services: consents.grant(services, approval, person, seconds))
    left = [rule for rule in approval.missing if rule not in rules]
    say(("Granted.", "bold green"), f" It still needs: {left[0]}." if left else " The call may now run, once.")


@app.command()
def deny(approval_id: IdArgument, workspace: WorkspaceOption = None) -> None:
    """Refuse a call until its approval expires, and end the allowance that was given with it."""
    from pratique.manage import consents

    async def work(services: "Services") -> None:
        await consents.deny(services, approval_id, await _person(services))

    with_services(find_workspace(workspace), work)
    say("Denied.")


async def _person(services: "Services") -> "Person":
    from pratique.manage.acts import local_person
    from pratique.manage.consents import Person, person_with

    token = os.environ.get("PRATIQUE_TOKEN", "").strip()
    return await person_with(services, token) if token else Person(local_person())


def _print_approval(approval: "Approval") -> None:
    from pratique.cli.values import print_value
    from pratique.gate.history import origins_in_words
    from pratique.store.statements import timestamp_of

    request = approval.request
    target, caller = request["target"], request["caller"]
    state = (f"  {approval.state}  ", "yellow" if approval.missing else "green")
    say((approval.id, "bold"), state, (f"{request['upstream']} {target['name']}", "bold"), f"  {target['effect']}")
    rows = [("caller", ", ".join(f"{name} {value}" for name, value in caller.items() if value))]
    rows += [(rule, reason) for rule in ("confirm", "escalate") for reason in request[rule]]
    rows += [("origin", line) for line in origins_in_words(request["provenance"])]
    rows += [("approvers", ", ".join(request["approvers"]) if request["escalate"] else "")]
    rows += [("agreed", f"{person['subject']}, to {rule}") for rule, person in approval.consents.items()]
    rows += [("price", str(request["price"] or "")), ("expires", f"{timestamp_of(approval.expires_at)[:19]}Z")]
    for label, text in rows:
        if text:
            say(text, margin=(f"  {label:<10} ", "dim"))
    say(("  arguments", "dim"))
    print_value(request["arguments"], "    ")
    say()
