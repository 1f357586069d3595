"""The options that commands share."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from pratique.manage.mistake import Mistake
from pratique.workspace.folder import Workspace
from pratique.workspace.problems import BrokenWorkspace


def _nearest_workspace(context: typer.Context, path: Path | None) -> Path | None:
    """The option after the command's name, or else the one before it, or else the environment."""
    if path is not None:
        context.meta["pratique.workspace"] = path
    named = context.meta.get("pratique.workspace") or os.environ.get("PRATIQUE_WORKSPACE")
    return Path(named) if named else None


def upstream_names(context: typer.Context) -> list[str]:
    """For shell completion."""
    from pratique.workspace.load import load_settings

    try:
        return list(
            load_settings(Workspace(folder(_nearest_workspace(context, context.params.get("workspace"))))).upstreams
        )
    except BrokenWorkspace:
        return []


WorkspaceOption = Annotated[
    Path | None,
    typer.Option(
        "--workspace",
        metavar="DIR",
        callback=_nearest_workspace,
        help="The workspace. By default PRATIQUE_WORKSPACE, or else the current folder.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask.")]
NoSurveyOption = Annotated[bool, typer.Option("--no-survey", help="Contact no upstream, and use the stored findings.")]
NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The upstream.", autocompletion=upstream_names)]
DescriptorsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[DESCRIPTOR]...", help="Each a name, KIND:NAME or a digest.")
]


def folder(path: Path | None) -> Path:
    """Absolute. A host that launches a command has no shell to expand `~`."""
    return Path(os.path.realpath(os.path.expanduser(path or ".")))


def find_workspace(path: Path | None) -> Workspace:
    """The workspace at `path`, or in the current folder."""
    workspace = Workspace(folder(path))
    if not workspace.settings_file.exists():
        raise Mistake(
            f"{workspace.root} is not a workspace: it has no pratique.yaml.\n"
            "Name one with --workspace, or make one with: pratique init"
        )
    return workspace


def seconds_of(option: str, text: str) -> float:
    from pratique.workspace.quantities import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise Mistake(f"{option} {error}.") from None


def moment_of(text: str) -> datetime:
    """A time with no zone is in UTC, as the printed ones are."""
    from pratique.workspace.quantities import parse_duration

    try:
        if text.endswith(tuple("smhd")):
            return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise Mistake("A time is written as a duration ago, such as 15m or 7d, or as 2026-12-25T09:30Z.") from None
