"""Finds a workspace's store even while its settings are broken, so that revoking still works."""

import re

from pratique.store.store import store_url
from pratique.workspace.folder import Workspace
from pratique.workspace.load import SETTINGS, load_settings
from pratique.workspace.problems import BrokenWorkspace, Problem
from pratique.workspace.references import References


def locate_store(workspace: Workspace) -> str:
    state = workspace.state()
    remembered = state / "store.url"
    last = remembered.read_text() if remembered.exists() else ""
    try:
        written = load_settings(workspace).store.url or ""
    except BrokenWorkspace:
        written = last
    if written != last:
        remembered.write_text(written)
    if not written:
        return store_url(state)
    url = References(workspace.root).expand(written)
    if not re.fullmatch(
        r"postgres(ql)?://([^/@]*@)?[^/@:]*(:\d{1,5})?(/.*)?|postgres(ql)?://([^/@]*@)?\[.*", url
    ):
        cause = (
            "store.url must be like postgresql://USER:PASSWORD@HOST/DATABASE, "
            "with the password percent-encoded"
        )
        raise BrokenWorkspace(Problem(SETTINGS, None, cause))
    return url
