"""The `pratique release` commands."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Literal

import typer
from msgspec import to_builtins

from pratique.cli.options import JsonOption
from pratique.cli.output import print_report, say
from pratique.cli.running import with_files, with_services
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.core.strictjson import Object
from pratique.manage.releases.create import create_bundle, new_key, read_key
from pratique.manage.releases.publish import Publisher
from pratique.manage.releases.published import find_release, release_status
from pratique.releases.publications import Canary, Publication
from pratique.runtime.differences import differences
from pratique.runtime.services import Services
from pratique.workspace.files import open_private

app = typer.Typer(no_args_is_help=True)

KeyOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="PRATIQUE_RELEASE_KEY", help="The signing key."),
]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Don't wait until every server is ready for it.")
]
SeenOption = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Only if publication N is still in effect.")
]
ReleaseArgument = Annotated[
    str, typer.Argument(metavar="RELEASE", help="Its digest, or its bundle's path.")
]


@app.command()
def keygen(file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Write a new signing key, and print its public half for releases.trusted_keys. Keep it off
    the replicas.
    """

    private, public = new_key()
    with open_private(file, "xb") as stream:
        stream.write(private)
    say(public)


@app.command()
def create(
    key: KeyOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="In place of .pratique/releases.")
    ] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Write a bundle and its signed statement, and print its digest."""

    digest, path = asyncio.run(create_bundle(find_workspace(workspace), read_key(key), out))
    if as_json:
        print_report(
            release=digest, bundle=str(path), statement=str(path.with_suffix(".dsse.json"))
        )
    else:
        say(digest)
        say(f"Written to {path}, with its statement beside it.", err=True)


@app.command()
def diff(
    first: Annotated[
        str | None,
        typer.Argument(
            metavar="[OLD]", help="A release, or a workspace's folder. By default `published`."
        ),
    ] = None,
    second: Annotated[
        str | None,
        typer.Argument(metavar="[NEW]", help="By default `files`. One name alone is NEW."),
    ] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Say in plain words what changes."""

    async def work(services: Services) -> list[str]:
        old, new = (first, second) if first and second else ("published", first or "files")
        return list(
            differences(await find_release(services, old), await find_release(services, new))
        )

    are_files = all(each and (each == "files" or Path(each).is_dir()) for each in (first, second))
    lines = (with_files if are_files else with_services)(workspace, work)
    if as_json:
        print_report(changes=lines)
    for line in () if as_json else lines or ["Nothing changes."]:
        say(line)


@app.command()
def publish(
    release: ReleaseArgument,
    key: KeyOption = None,
    force: ForceOption = False,
    seen: SeenOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Switch every server to a release, at one moment."""
    _issue(workspace, key, force, seen, lambda publisher: publisher.publish(release))


@app.command()
def canary(
    release: ReleaseArgument,
    percent: Annotated[
        float, typer.Option(min=0, max=100, metavar="N", help="With 0, it only decides.")
    ] = 0,
    by: Annotated[
        Literal["caller", "tenant"], typer.Option(help="What the share is of.")
    ] = "caller",
    min_calls: Annotated[
        int, typer.Option(min=1, metavar="N", help="On each side, before the gates judge.")
    ] = 50,
    max_refusals: Annotated[
        float, typer.Option(min=0, max=100, metavar="POINTS", help="Above the stable's percentage.")
    ] = 5,
    max_errors: Annotated[
        float, typer.Option(min=0, max=100, metavar="POINTS", help="The same for errors.")
    ] = 2,
    max_latency: Annotated[
        float, typer.Option(min=1, max=1e6, metavar="TIMES", help="The stable's 95th percentile.")
    ] = 2,
    key: KeyOption = None,
    force: ForceOption = False,
    seen: SeenOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Try a release in the shadow, and then on a share of callers. It is rolled back if it
    fails a gate.
    """
    terms = Canary("", percent, by, min_calls, max_refusals, max_errors, max_latency)
    _issue(workspace, key, force, seen, lambda publisher: publisher.canary(release, terms))


@app.command()
def rollback(
    key: KeyOption = None,
    force: ForceOption = False,
    seen: SeenOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """End the canary if there is one, or else publish the release before this one under a higher
    number.
    """
    _issue(workspace, key, force, seen, lambda publisher: publisher.rollback())


@app.command()
def status(as_json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """Show what is published, what each server serves, and how a canary fares."""

    found = with_services(workspace, release_status)
    if as_json:
        print_report(**found)
    elif found["publication"] is None:
        say("Nothing is published.")
    else:
        _print_status(found)


def _issue(
    workspace: Path | None,
    key: Path | None,
    force: bool,
    seen: int | None,
    work: Callable[[Publisher], Awaitable[Publication]],
) -> None:
    """Let `work` sign a new publication, and print it."""
    signing = read_key(key)
    issued = with_services(
        workspace, lambda services: work(Publisher(services, signing, force, seen))
    )
    _print_publication(to_builtins(issued))


def _print_publication(publication: Object) -> None:
    say((f"Publication {publication['sequence']}: ", "bold"), publication["stable"])
    if canary := publication["canary"]:
        stage = (
            f"for {canary['percent']:g}% of {canary['by']}s"
            if canary["percent"]
            else "in the shadow"
        )
        say(f"{canary['release']} {stage}", margin=("canary   ", "dim"))


def _print_status(found: Object) -> None:
    _print_publication(found["publication"])
    if halted := found["publication"]["halted"]:
        say((f"It was rolled back, because {halted}.", "bold red"), margin=" " * 9)
    if (tally := found["tally"]) and found["publication"]["canary"]["percent"]:
        for arm in ("stable", "candidate"):
            its = "{calls} calls, {refusals}% refused, {errors}% errors".format(**tally[arm])
            latency = f", p95 {tally[arm]['p95']:g} ms" if tally[arm]["p95"] else ""
            say(f"{arm}: {its}{latency}", margin=" " * 9)
    elif tally:
        say(
            "{compared} decisions compared, {skipped} skipped".format(**tally["shadow"]),
            margin=" " * 9,
        )
        for what, number in tally["shadow"]["differences"].items():
            say(what, margin=f"{number:>15}  ")
    say(f"{found['statement']['expires'][:19]}Z", margin=("expires  ", "dim"))
    if not found["servers"]:
        say("No server is running, so nothing serves it.", margin=("server   ", "dim"))
    for server in found["servers"]:
        serves = f"publication {server['sequence']}" if server["sequence"] else "its files"
        say(
            f"process {server['pid']} serves {serves}. {server['problem'] or ''}",
            margin=("server   ", "dim"),
        )
