"""The `pratique compare` command, and the `pratique corpus` commands that prepare for it."""

from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from pratique.cli.comparison import print_calls, print_descriptors
from pratique.cli.options import JsonOption, NameArgument, SinceOption, YesOption, upstream_names
from pratique.cli.output import ask_person, count, exit_if, print_report, say
from pratique.cli.progress import showing_progress
from pratique.cli.running import with_services
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.core import strictjson
from pratique.core.descriptors import Effect
from pratique.manage.access.acts import local_person
from pratique.manage.behaviour.drafting import draft_corpus
from pratique.manage.behaviour.replay import Side, compare_upstreams, effect_at, require_mcp
from pratique.runtime.services import Services
from pratique.workspace.corpus import (
    Variation,
    corpus_file,
    lock_file,
    read_corpus,
    read_locked_corpus,
    write_lock,
)
from pratique.workspace.load import load_release
from pratique.workspace.quantities import moment_of

app = typer.Typer(no_args_is_help=True)


def compare(
    old: Annotated[
        str,
        typer.Argument(
            metavar="OLD", help="The upstream whose corpus is used.", autocompletion=upstream_names
        ),
    ],
    new: Annotated[
        str,
        typer.Argument(
            metavar="NEW", help="Another upstream, or OLD again.", autocompletion=upstream_names
        ),
    ],
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    found = find_workspace(workspace)
    release = load_release(found)
    before, after = Side(release, old), Side(release, new)
    require_mcp(before)
    require_mcp(after)
    corpus = read_locked_corpus(found, old)
    with showing_progress() as progress:
        told = partial(progress, old)
        test = with_services(workspace, compare_upstreams, corpus, before, after, told)
    is_alike = test.behaves_alike and not test.descriptors
    if as_json:
        print_report(ok=is_alike, old=old, new=new, **asdict(test))
    else:
        print_descriptors(test.descriptors)
        print_calls(test)
    exit_if(not is_alike)


@app.command()
def draft(name: NameArgument, since: SinceOption = None, workspace: WorkspaceOption = None) -> None:
    """Write corpus/NAME.yaml from the upstream's recorded reads, with their secrets masked."""
    counts = with_services(workspace, draft_corpus, name, moment_of(since) if since else None)
    masked = f", {counts['masked']} with something masked" if counts["masked"] else ""
    say(f"Wrote {count(counts['calls'], 'call')} to {corpus_file(name)}{masked}.")
    say(f"Read it, and then run: pratique corpus lock {name}")


@app.command()
def lock(name: NameArgument, yes: YesOption = False, workspace: WorkspaceOption = None) -> None:
    """Show the calls of corpus/NAME.yaml, and agree that they may be replayed."""
    found = find_workspace(workspace)
    side = Side(load_release(found), name)
    require_mcp(side)
    corpus = read_corpus(found, name)
    _print_ignored(corpus, "")
    for number, call in enumerate(corpus.calls, 1):
        arguments = strictjson.on_one_line(call.arguments)
        say(f"{number:>3}  ", (call.tool, "bold"), f" {arguments}")
        if warning := _warning(effect_at(side, call.tool), is_safe=call.safe):
            say((warning, "yellow"), margin="     ")
        _print_ignored(call, "     ")
    exit_if(not (yes or ask_person("Lock it?", "locked")))

    async def record_and_write(services: Services) -> None:
        act = {"act": "lock-corpus", "by": local_person(), "upstream": name}
        await services.ledger.act({**act, "corpus": corpus.digest})
        write_lock(found, name, corpus)

    with_services(workspace, record_and_write)
    say(("Locked: ", "bold green"), f"{count(len(corpus.calls), 'call')}, in {lock_file(name)}.")


def _warning(effect: Effect | None, *, is_safe: bool) -> str | None:
    if is_safe:
        return "It is marked as safe, so it will be sent to both upstreams whatever its effect."
    if effect is None:
        return "The upstream has no approved tool of this name."
    if effect is not Effect.READ:
        return "It is not a read and is not marked as safe, so it will not be sent."
    return None


def _print_ignored(varying: Variation, margin: str) -> None:
    for each in varying.ignore:
        say(("ignores the field ", "dim"), each, margin=margin)
    for each in varying.ignore_text:
        say(("ignores the text ", "dim"), each, margin=margin)
