"""`pratique policy`."""

from dataclasses import asdict
from typing import Annotated

import typer

from pratique.cli.options import JsonOption, WorkspaceOption, find_workspace, moment_of
from pratique.cli.output import NEEDS_ATTENTION, count, print_json, say
from pratique.cli.progress import progress_bar
from pratique.cli.running import with_services
from pratique.core.strictjson import Object

app = typer.Typer(help="Test, explain and replay policy. Nothing is sent to any upstream.", no_args_is_help=True)

_STYLES = {"allow": "bold green", "deny": "bold red"}


@app.command()
def test(
    least: Annotated[int, typer.Option("--min-coverage", metavar="PERCENT", help="Fail below this.")] = 0,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Run the Rego tests with coverage, and look for names that the registry does not have."""
    import asyncio

    from pratique.manage.reports import report
    from pratique.manage.workbench.names import unknown_names
    from pratique.manage.workbench.testing import run_tests
    from pratique.workspace.load import load_policies, load_release

    folder = find_workspace(workspace)
    release = load_release(folder)
    tested = asyncio.run(run_tests(release, load_policies(folder, with_tests=True)))
    names = [str(problem) for problem in asyncio.run(unknown_names(release))]
    failed = [each for each in tested.tests if each["state"] == "failed"]
    ok = not (failed or names or tested.percent < least)
    if as_json:
        print_json(report(ok=ok, **asdict(tested), percent=tested.percent, unknown_names=names))
        raise typer.Exit(0 if ok else NEEDS_ATTENTION)
    for each in failed:
        say(f"{each['file']}:{each['line']}: {each['name']}  {each['error'] or ''}", margin=("failed   ", "bold red"))
    for problem in names:
        say(problem, margin=("unknown  ", "bold yellow"))
    for each in (each for each in tested.coverage if each["missed"]):
        lines = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in each["missed"])
        say(f"{each['file']}: lines {lines}", margin=("untested ", "dim"))
    passed = sum(each["state"] == "passed" for each in tested.tests)
    covering = f", covering {tested.percent}% of the lines" if tested.coverage else ""
    say((f"{passed} of {count(len(tested.tests), 'test')} passed{covering}.", "green" if ok else "bold"))
    raise typer.Exit(0 if ok else NEEDS_ATTENTION)


@app.command()
def explain(
    what: Annotated[str, typer.Argument(metavar="ID|NAME", help="A recorded operation, or an upstream.")],
    tool: Annotated[str, typer.Argument(metavar="[TOOL]", show_default=False)] = "",
    arguments: Annotated[str, typer.Argument(metavar="[ARGUMENTS]", help="A JSON object.")] = "{}",
    caller: Annotated[str, typer.Option(metavar="SUBJECT")] = "local",
    tenant: Annotated[str | None, typer.Option(metavar="T")] = None,
    group: Annotated[list[str] | None, typer.Option(metavar="G", help="May be repeated, like the next three.")] = None,
    role: Annotated[list[str] | None, typer.Option(metavar="R")] = None,
    scope: Annotated[list[str] | None, typer.Option(metavar="S")] = None,
    history: Annotated[list[str] | None, typer.Option(metavar="LABEL")] = None,
    at: Annotated[str | None, typer.Option(metavar="WHEN", help="Such as 2026-12-25T09:30Z.")] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Show the exact input, the decision of the policy as it is now, and the rules that fired."""
    import asyncio

    from pratique.manage.reports import report
    from pratique.manage.workbench.explaining import Trial, explain_recorded, explain_trial, typed_arguments
    from pratique.workspace.load import load_release

    folder = find_workspace(workspace)
    release = load_release(folder)
    if tool or what in release.settings.upstreams:
        groups, roles, scopes, labels = (tuple(each or ()) for each in (group, role, scope, history))
        trial = Trial(
            what,
            tool,
            typed_arguments(arguments),
            caller,
            tenant,
            groups,
            roles,
            scopes,
            labels,
            moment_of(at) if at else None,
        )
        explained = asyncio.run(explain_trial(release, trial))
    else:
        explained = with_services(folder, lambda services: explain_recorded(services, release, what))
    (print_json if as_json else _print_explained)(report(**explained))


@app.command()
def replay(
    upstream: Annotated[str | None, typer.Option(metavar="NAME", help="Only this upstream.")] = None,
    caller: Annotated[str | None, typer.Option(metavar="SUBJECT", help="Only this caller.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="Such as 15m, 7d or 2026-12-25T09:30Z.")] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Decide recorded operations again. The exit status is 1 if any decision would change."""
    from pratique.evidence.queries import Filter
    from pratique.manage.reports import report
    from pratique.manage.workbench import replaying
    from pratique.workspace.load import load_release

    folder = find_workspace(workspace)
    release, wanted = (
        load_release(folder),
        Filter(upstream=upstream, subject=caller, since=moment_of(since) if since else None),
    )
    with progress_bar("Replaying") as progress:
        found = with_services(folder, lambda services: replaying.replay(services, release, wanted, progress))
    (print_json if as_json else _print_replayed)(report(**found.to_json()))
    if found.changed:
        raise typer.Exit(NEEDS_ATTENTION)


def _print_explained(explained: Object) -> None:
    from pratique.cli.values import print_value

    verdict, decision, recorded = explained["verdict"], explained["decision"], explained["recorded"]
    then = f"  (recorded: {recorded['verdict']})" if recorded else ""
    say((verdict, _STYLES.get(verdict, "bold yellow")), then, "" if decision["allow"] else "  No `allow` rule fired.")
    for rule, reasons in decision.items():
        for reason in reasons if isinstance(reasons, list) else ():
            say(reason, margin=(f"  {rule:<10} ", "dim"))
    if explained["note"]:
        say((explained["note"], "yellow"))
    say(("rules that fired", "bold"))
    for rule in explained["rules"]:
        say((f"{rule['file']}:{rule['line']}  ", "cyan"), (rule["text"], "" if rule["decides"] else "dim"), margin="  ")
    say(("input", "bold"))
    print_value(explained["input"], "  ")


def _print_replayed(found: Object) -> None:
    for group in found["groups"]:
        change = f"{group['before']} → {group['after']}"
        say((change, "bold"), f"  {group['upstream']} {group['target']}", margin=f"{group['count']:>7}  ")
        for line in (*group["reasons"], f"such as {', '.join(group['examples'])}"):
            say((line, "dim"), margin=" " * 9)
    undecided, not_kept = found["not_replayed"].values()
    say(f"{found['changed']} of {count(found['replayed'], 'decision')} would change.")
    say(f"{undecided + not_kept} could not be replayed: {not_kept} with no kept input, {undecided} never decided.")
