"""`pratique release`."""

from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pratique.cli.options import JsonOption, WorkspaceOption, find_workspace
from pratique.cli.output import print_json, say
from pratique.cli.running import with_services
from pratique.core.strictjson import Object

if TYPE_CHECKING:
    from pratique.manage.releases.publishing import Publisher
    from pratique.releases.publications import Publication
    from pratique.runtime.services import Services

app = typer.Typer(help="Freeze the workspace, sign it, and roll it out to a fleet.", no_args_is_help=True)

KeyOption = Annotated[Path | None, typer.Option(metavar="FILE", envvar="PRATIQUE_RELEASE_KEY", help="The signing key.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Don't wait until every server is ready for it.")]
ReleaseArgument = Annotated[str, typer.Argument(metavar="RELEASE", help="Its digest, or its bundle's path.")]

_By = StrEnum("_By", ["caller", "tenant"])


@app.command()
def keygen(file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Write a new signing key, and print its public half for releases.trusted_keys. Keep it off the replicas."""
    from pratique.manage.releases.making import new_key
    from pratique.workspace.files import open_private

    private, public = new_key()
    with open_private(file, "xb") as stream:
        stream.write(private)
    say(public)


@app.command()
def create(
    key: KeyOption = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="In place of .pratique/releases.")] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Write a bundle and its signed statement, and print its digest."""
    import asyncio

    from pratique.manage.releases import making
    from pratique.manage.reports import report

    digest, path = asyncio.run(making.create(find_workspace(workspace), making.read_key(key), out))
    if as_json:
        print_json(report(release=digest, bundle=str(path), statement=str(path.with_suffix(".dsse.json"))))
    else:
        say(digest)
        say(f"Written to {path}, with its statement beside it.", err=True)


@app.command()
def diff(
    first: Annotated[str | None, typer.Argument(metavar="[OLD]", help="By default `published`.")] = None,
    second: Annotated[
        str | None, typer.Argument(metavar="[NEW]", help="By default `files`. One name alone is NEW.")
    ] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Say in plain words what changes."""
    from pratique.manage.releases.differences import differences
    from pratique.manage.releases.standing import find_release
    from pratique.manage.reports import report

    async def work(services: "Services") -> list[str]:
        old, new = (first, second) if first and second else ("published", first or "files")
        return list(differences(await find_release(services, old), await find_release(services, new)))

    lines = with_services(find_workspace(workspace), work)
    if as_json:
        print_json(report(changes=lines))
    for line in () if as_json else lines or ["Nothing changes."]:
        say(line)


@app.command()
def publish(
    release: ReleaseArgument, key: KeyOption = None, force: ForceOption = False, workspace: WorkspaceOption = None
) -> None:
    """Switch every server to a release, at one moment."""
    from pratique.manage.releases.standing import find_signed

    async def work(publisher: "Publisher") -> "Publication":
        return await publisher.publish(await find_signed(publisher.services, release))

    _issue(workspace, key, force, work)


@app.command()
def canary(
    release: ReleaseArgument,
    percent: Annotated[float, typer.Option(min=0, max=100, metavar="N", help="With 0, it only decides.")] = 0,
    by: Annotated[_By, typer.Option(help="What the share is of.")] = _By.caller,
    min_calls: Annotated[int, typer.Option(min=1, metavar="N", help="On each side, before the gates judge.")] = 50,
    max_refusals: Annotated[
        float, typer.Option(min=0, max=100, metavar="POINTS", help="Above the stable's percentage.")
    ] = 5,
    max_errors: Annotated[float, typer.Option(min=0, max=100, metavar="POINTS", help="The same for errors.")] = 2,
    max_latency: Annotated[
        float, typer.Option(min=1, max=1e6, metavar="TIMES", help="The stable's 95th percentile.")
    ] = 2,
    key: KeyOption = None,
    force: ForceOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Try a release in the shadow, and then on a share of callers. It is rolled back if it fails a gate."""
    from pratique.manage.releases.standing import find_signed
    from pratique.releases.publications import Canary

    async def work(publisher: "Publisher") -> "Publication":
        terms = Canary(
            "", percent, "tenant" if by == "tenant" else "caller", min_calls, max_refusals, max_errors, max_latency
        )
        return await publisher.canary(await find_signed(publisher.services, release), terms)

    _issue(workspace, key, force, work)


@app.command()
def rollback(key: KeyOption = None, force: ForceOption = False, workspace: WorkspaceOption = None) -> None:
    """End the canary if there is one, or else publish the release before this one under a higher number."""
    _issue(workspace, key, force, lambda publisher: publisher.rollback())


@app.command()
def status(as_json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """Show what is published, what each server serves, and how a canary fares."""
    from pratique.manage.releases.standing import standing
    from pratique.manage.reports import report

    found = with_services(find_workspace(workspace), standing)
    if as_json:
        print_json(report(**found))
    elif found["publication"] is None:
        say("Nothing is published.")
    else:
        _print_standing(found)


def _issue(
    workspace: Path | None, key: Path | None, force: bool, work: Callable[["Publisher"], Awaitable["Publication"]]
) -> None:
    from msgspec import to_builtins

    from pratique.manage.releases.making import read_key
    from pratique.manage.releases.publishing import Publisher

    signing = read_key(key)
    _print_publication(
        to_builtins(with_services(find_workspace(workspace), lambda on: work(Publisher(on, signing, force))))
    )


def _print_publication(publication: Object) -> None:
    say((f"Publication {publication['sequence']}: ", "bold"), publication["stable"])
    if canary := publication["canary"]:
        stage = f"for {canary['percent']:g}% of {canary['by']}s" if canary["percent"] else "in the shadow"
        say(f"{canary['release']} {stage}", margin=("canary   ", "dim"))


def _print_standing(found: Object) -> None:
    _print_publication(found["publication"])
    if halted := found["publication"]["halted"]:
        say((f"It was rolled back, because {halted}.", "bold red"), margin=" " * 9)
    if (tally := found["tally"]) and found["publication"]["canary"]["percent"]:
        for arm in ("stable", "candidate"):
            its = "{calls} calls, {refusals}% refused, {errors}% errors, p95 {p95} ms".format(**tally[arm])
            say(f"{arm}: {its}", margin=" " * 9)
    elif tally:
        say("{compared} decisions compared, {skipped} skipped".format(**tally["shadow"]), margin=" " * 9)
        for what, number in tally["shadow"]["differences"].items():
            say(what, margin=f"{number:>15}  ")
    say(f"{found['statement']['expires'][:19]}Z", margin=("expires  ", "dim"))
    for server in found["servers"]:
        serves = f"publication {server['sequence']}" if server["sequence"] else "its files"
        say(f"process {server['pid']} serves {serves}. {server['problem'] or ''}", margin=("server   ", "dim"))
