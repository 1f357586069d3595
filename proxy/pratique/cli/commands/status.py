"""The `pratique status` and `pratique check` commands."""

from typing import Annotated

import typer

from pratique.cli.options import JsonOption, NoSurveyOption
from pratique.cli.output import Part, exit_if, print_json, say, say_lines, warn
from pratique.cli.progress import showing_progress
from pratique.cli.running import with_files, with_services
from pratique.cli.status import print_status, waiting_in_words
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.core.descriptors import Key
from pratique.core.strictjson import Object
from pratique.manage.diagnose.check import check
from pratique.manage.diagnose.status import status, status_json
from pratique.manage.releases.published import find_release
from pratique.runtime.services import Services

_OK: Part = ("ok       ", "green")
_WAITING: Part = ("waiting  ", "bold yellow")
_FAILED: Part = ("failed   ", "bold red")
_UNDER = " " * 11


def show_status(
    full: Annotated[
        bool, typer.Option("--full", help="Add each upstream's times and protocol table.")
    ] = False,
    reasons: Annotated[
        bool, typer.Option("--reasons", help="Like --full, and say why a feature is not native.")
    ] = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    found = with_services(workspace, status)
    if as_json:
        print_json(status_json(found))
    else:
        print_status(found, find_workspace(workspace).root, full=full or reasons, reasons=reasons)
    exit_if(found.needs_attention)


def run_checks(
    no_survey: NoSurveyOption = False,
    release: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="Or `published`. By default, the files.")
    ] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    async def work(services: Services) -> Object:
        with showing_progress() as progress:
            chosen = await find_release(services, release) if release else None
            return await check(services, survey=not no_survey, release=chosen, progress=progress)

    checked = (with_files if no_survey and not release else with_services)(workspace, work)
    (print_json if as_json else _print_checked)(checked)
    exit_if(not checked["ok"])


def _print_checked(checked: Object) -> None:
    for each in checked["checks"]:
        say(each["subject"], margin=_FAILED if each["problems"] else _OK)
        say_lines(*each["problems"], *each["advice"], margin=_UNDER)
    for each in checked["upstreams"]:
        revisions = " and ".join(each["revisions"])
        say(
            f"upstream {each['name']}",
            (f"  speaks {revisions}" if revisions else "", "dim"),
            margin=_FAILED if each["outage"] else _WAITING if each["waiting"] else _OK,
        )
        if each["outage"]:
            say_lines(each["outage"]["message"], margin=_UNDER)
        say_lines(*(gap["message"] for gap in each["missing"]), margin=_UNDER)
        if waiting := [Key(form["kind"], form["name"]) for form in each["waiting"]]:
            say(f"Not approved: {waiting_in_words(each['name'], waiting)}", margin=_UNDER)
    for warning in checked["warnings"]:
        warn(warning)
