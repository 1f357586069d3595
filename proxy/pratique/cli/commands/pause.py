"""The `pratique pause` and `pratique resume` commands."""

from pratique.cli.output import say
from pratique.cli.running import with_services
from pratique.cli.workspace import WorkspaceOption
from pratique.manage.review.withdrawal import set_paused


def pause(workspace: WorkspaceOption = None) -> None:
    with_services(workspace, set_paused, True)
    say("Every server refuses every call now. To go on, run: pratique resume")


def resume(workspace: WorkspaceOption = None) -> None:
    with_services(workspace, set_paused, False)
    say("Calls go through again.")
