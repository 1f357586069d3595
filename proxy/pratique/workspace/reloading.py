"""Refuses changes that are easy to make by mistake and would let everybody in."""

from contextlib import suppress

from pratique.workspace.files import replace_file
from pratique.workspace.folder import Workspace
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.release import Release
from pratique.workspace.roles import permits_all_without_roles

HAD_ROLES = ".pratique/had-roles"


def require_safe_reload(serving: Release, following: Release) -> None:
    """Raise `BrokenWorkspace` if `following` may not replace `serving`."""
    if serving.settings.auth and not following.settings.auth:
        cause = (
            "has no auth, and a running server never switches it off. Put it back, "
            "or stop the server first."
        )
        raise BrokenWorkspace.at("pratique.yaml", cause)
    if serving.policies.data.get("roles") and permits_all_without_roles(following.policies):
        _require_roles(following)


def require_roles_kept(workspace: Workspace, release: Release) -> None:
    """Refuse a release whose roles were all removed, even if no server was running then.

    A marker file records that the workspace once had roles.
    """
    if not permits_all_without_roles(release.policies):
        return
    if (workspace.root / HAD_ROLES).exists():
        _require_roles(release)
    elif release.policies.data.get("roles"):
        with suppress(BrokenWorkspace):  # A workspace that is mounted read-only must still serve.
            replace_file(workspace, HAD_ROLES, "")


def _require_roles(release: Release) -> None:
    if not release.policies.data.get("roles"):
        cause = (
            "has no roles left, so these rules would permit everybody. Put a role back, "
            "or delete the"
            ' line "permitted if not has_roles", so that no roles means nobody.'
        )
        raise BrokenWorkspace.at("policies", cause)
