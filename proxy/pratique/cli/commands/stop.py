"""The `pratique stop` command."""

from pratique.cli.output import say
from pratique.cli.workspace import WorkspaceOption, find_workspace
from pratique.relay import link


def stop(workspace: WorkspaceOption = None) -> None:
    if link.stop(str(find_workspace(workspace).root)):
        say("The background proxy has stopped. A host's next request starts it again.")
    else:
        say("No background proxy is running.")
