"""The `pratique policy` commands."""

import asyncio
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pratique.cli.options import (
    GroupOption,
    JsonOption,
    RoleOption,
    ScopeOption,
    SinceOption,
    TenantOption,
    UpstreamFilter,
)
from pratique.cli.output import count, exit_if, print_json, print_report, say, warn
from pratique.cli.progress import progress_bar
from pratique.cli.running import with_files, with_services
from pratique.cli.values import print_value
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.core.exchange import Decision
from pratique.core.strictjson import Object
from pratique.evidence.queries import Filter
from pratique.manage import report
from pratique.manage.policy.explain import explain_recorded
from pratique.manage.policy.rego_tests import RegoResults, run_tests
from pratique.manage.policy.replay import replay
from pratique.manage.policy.suggest import FILE, suggest
from pratique.manage.policy.trial import Trial, try_on_files, typed_arguments
from pratique.manage.policy.unknown_names import unknown_names
from pratique.workspace.load import load_policies, load_release
from pratique.workspace.quantities import moment_of

app = typer.Typer(no_args_is_help=True)

_STYLES = {"allow": "bold green", "deny": "bold red", "refuse": "bold red"}


@app.command()
def test(
    least: Annotated[
        int, typer.Option("--min-coverage", metavar="PERCENT", help="Fail below this.")
    ] = 0,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Run the Rego tests with coverage, and look for names that the registry does not have."""
    folder = find_workspace(workspace)
    release = load_release(folder)
    tested = asyncio.run(run_tests(release, load_policies(folder, with_tests=True)))
    names = [str(problem) for problem in asyncio.run(unknown_names(release))]
    ok = not (tested.having("failed") or names or tested.percent < least)
    if as_json:
        print_report(ok=ok, **asdict(tested), percent=tested.percent, unknown_names=names)
    else:
        _print_tested(tested, names, ok)
    exit_if(not ok)


@app.command()
def explain(
    what: Annotated[
        str, typer.Argument(metavar="ID|NAME", help="A recorded operation, or an upstream.")
    ],
    tool: Annotated[str, typer.Argument(metavar="[TOOL]", show_default=False)] = "",
    arguments: Annotated[str, typer.Argument(metavar="[ARGUMENTS]", help="A JSON object.")] = "{}",
    caller: Annotated[str, typer.Option(metavar="SUBJECT")] = "local",
    issuer: Annotated[
        str | None, typer.Option(metavar="URL", help="The default is the first in auth.issuers.")
    ] = None,
    tenant: TenantOption = None,
    group: GroupOption = None,
    role: RoleOption = None,
    scope: ScopeOption = None,
    history: Annotated[list[str] | None, typer.Option(metavar="LABEL")] = None,
    at: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Such as 2026-12-25T09:30Z.")
    ] = None,
    toolset: Annotated[
        str | None, typer.Option(metavar="SET", help="As if called through this tool set.")
    ] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Show how the files as they are now decide a call, with the input and the rules that fire."""
    release = load_release(find_workspace(workspace))
    if tool or what in release.settings.upstreams:
        call = Trial(
            what,
            tool,
            typed_arguments(arguments),
            issuer=issuer,
            subject=caller,
            tenant=tenant,
            groups=tuple(group or ()),
            roles=tuple(role or ()),
            scopes=tuple(scope or ()),
            history=tuple(history or ()),
            time=moment_of(at) if at else None,
            toolset=toolset,
        )
        explained = with_files(workspace, lambda services: try_on_files(services, release, call))
    else:
        explained = with_services(workspace, explain_recorded, release, what)
    (print_json if as_json else _print_explained)(report(**explained))


@app.command("replay")
def replay_decisions(
    upstream: UpstreamFilter = None,
    caller: Annotated[str | None, typer.Option(metavar="SUBJECT", help="Only this caller.")] = None,
    since: SinceOption = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Decide recorded operations again. The exit status is 1 if any would change, or none ran."""
    release = load_release(find_workspace(workspace))
    wanted = Filter(upstream=upstream, subject=caller, since=moment_of(since) if since else None)
    with progress_bar("Replaying") as progress:
        found = with_services(workspace, replay, release, wanted, progress)
    (print_json if as_json else _print_replayed)(found)
    if not found["replayed"]:
        warn("Nothing was replayed, so this says nothing about the policy.")
    exit_if(found["changed"] or not found["replayed"])


@app.command("suggest")
def suggest_policy(
    deny: Annotated[
        bool, typer.Option("--deny", help="Refuse what was never seen, in place of holding it.")
    ] = False,
    tests: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write matching Rego tests to this new file."),
    ] = None,
    since: SinceOption = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Print a policy that narrows to what recorded calls used, and say what it would change."""
    release = load_release(find_workspace(workspace))
    wanted = Filter(since=moment_of(since) if since else None)
    with progress_bar("Replaying") as progress:
        found = with_services(workspace, suggest, release, wanted, progress, deny=deny)
    if tests:
        with tests.open("x") as file:
            file.write(found["tests"])
    if as_json:
        print_json(found)
        return
    print(found["policy"], end="")  # It is printable ASCII, whatever was recorded.
    with redirect_stdout(sys.stderr):
        _print_replayed(found["replay"])
        say(f"To use the draft, save it as {FILE}")


def _print_explained(explained: Object) -> None:
    verdict, decision, recorded = explained["verdict"], explained["decision"], explained["recorded"]
    say(
        (verdict, _STYLES.get(verdict, "bold yellow")),
        f"  (recorded: {recorded['verdict']})" if recorded else "",
        "  No `allow` rule fired." if decision and not decision["allow"] else "",
    )
    refusal = explained.get("refusal")
    if refusal and not (decision and Decision(**decision).verdict == "deny"):
        say(refusal["message"], margin=(f"  {refusal['type']}  ", "dim"))
    _print_reasons(decision or {})
    is_earlier = recorded and not recorded["is_current"]
    if is_earlier:
        say((f"recorded as {recorded['verdict']}", "bold"))
        _print_reasons(recorded["decision"])
    if explained["note"]:
        say((explained["note"], "yellow"))
    if decision is None:
        return
    say(("rules that fire today" if is_earlier else "rules that fired", "bold"))
    for rule in explained["rules"]:
        say(
            (f"{rule['file']}:{rule['line']}  ", "cyan"),
            (rule["text"], "" if rule["decides"] else "dim"),
            margin="  ",
        )
    say(("input", "bold"))
    print_value(explained["input"], "  ")


def _print_reasons(decision: Object) -> None:
    for rule, reasons in decision.items():
        for reason in reasons if isinstance(reasons, list) else ():
            say(reason, margin=(f"  {rule:<10} ", "dim"))


def _print_replayed(found: Object) -> None:
    for group in found["groups"]:
        change = f"{group['before']} → {group['after']}"
        say(
            (change, "bold"),
            f"  {group['upstream']} {group['target']}",
            margin=f"{group['count']:>7}  ",
        )
        for line in (*group["reasons"], f"such as {', '.join(group['examples'])}"):
            say((line, "dim"), margin=" " * 9)
    undecided, not_kept = found["not_replayed"].values()
    say(f"{found['changed']} of {count(found['replayed'], 'decision')} would change.")
    say(
        f"{undecided + not_kept} could not be replayed: "
        f"{not_kept} with no kept input, {undecided} never decided."
    )


def _print_tested(tested: RegoResults, names: list[str], ok: bool) -> None:
    for each in tested.having("failed"):
        place = f"{each['file']}:{each['line']}"
        say(f"{place}: {each['name']}  {each['error'] or ''}", margin=("failed   ", "bold red"))
    for problem in names:
        say(problem, margin=("unknown  ", "bold yellow"))
    for each in tested.coverage:
        if lines := [str(a) if a == b else f"{a}-{b}" for a, b in each["missed"]]:
            say(f"{each['file']}: lines {', '.join(lines)}", margin=("untested ", "dim"))
    passed = f"{len(tested.having('passed'))} of {count(len(tested.tests), 'test')} passed"
    covering = f", covering {tested.percent}% of the lines" if tested.coverage else ""
    say((f"{passed}{covering}.", "green" if ok else "bold"))
