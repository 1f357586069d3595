"""The options and arguments that several commands share, and their parsers."""

from typing import Annotated

import typer

from pratique.cli.workspace import chosen_workspace, named_workspace
from pratique.core.errors import UsageError
from pratique.workspace.load import load_settings
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.quantities import parse_duration


def upstream_names(context: typer.Context) -> list[str]:
    """Return the workspace's upstream names, for shell completion."""
    path = named_workspace(context, context.params.get("workspace"))
    try:
        return list(load_settings(chosen_workspace(path)).upstreams)
    except BrokenWorkspace:
        return []


JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask.")]
NoSurveyOption = Annotated[
    bool, typer.Option("--no-survey", help="Contact no upstream, and use the stored findings.")
]
FullOption = Annotated[
    bool, typer.Option("--full", help="Print the whole text of everything, after the summary.")
]
AllCallersOption = Annotated[bool, typer.Option("--all", help="Every caller.")]
TenantOption = Annotated[str | None, typer.Option(metavar="T")]
GroupOption = Annotated[
    list[str] | None, typer.Option(metavar="G", help="May be repeated, like the next three.")
]
RoleOption = Annotated[list[str] | None, typer.Option(metavar="R")]
ScopeOption = Annotated[list[str] | None, typer.Option(metavar="S")]
UpstreamFilter = Annotated[str | None, typer.Option(metavar="NAME", help="Only this upstream.")]
SinceOption = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Such as 15m, 7d or 2026-12-25T09:30Z.")
]
NameArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="The upstream.", autocompletion=upstream_names)
]
DescriptorsArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[DESCRIPTOR]...", help="Each a name, KIND:NAME or a digest."),
]


def seconds_of(option: str, text: str) -> float:
    """Parse the duration that was given for `option`."""
    try:
        return parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{option} {error}.") from None
