"""Tells where a host's entry leads. This reads no settings, so it works while they are broken."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

from pratique.core.jsonrpc import member
from pratique.manage.setup.hosts.hostfile import Place
from pratique.workspace.folder import Workspace
from pratique.workspace.journal import Journal


def relay_words(entry: Any) -> list[Any]:
    """Return an entry's words from `stdio` on, if it runs `pratique stdio`, and otherwise none."""
    parts = (member(entry).get(key) for key in ("command", "args"))
    words = [word for each in parts if each for word in (each if type(each) is list else [each])]
    for place, (program, word) in enumerate(pairwise(words), 1):
        if word == "stdio" and Path(str(program)).name.startswith("pratique"):
            return words[place:]
    return []


def upstream_behind(
    workspace: Workspace, journal: Journal, path: Path, place: Place, entry: Any
) -> str | None:
    """Return the upstream of this workspace that an entry leads to, or None if there is none."""
    match relay_words(entry):
        case ["stdio", str(name), "--workspace", str(folder)]:
            # A folder that is gone may be this workspace's, from before it was moved.
            is_own = Path(folder).resolve() == workspace.root.resolve()
            return name if is_own or not Workspace(Path(folder)).settings_file.exists() else None
    # The proxy's URL may have changed, so a URL counts if it fits an entry that was written.
    if not any(place in each.places for each in journal.rewrites if each.file == str(path)):
        return None
    imported = [each for each in journal.imports if (each.file, each.place) == (str(path), place)]
    name = imported[0].upstream if imported else place[-1]
    urls = (str(member(entry).get(key)) for key in ("url", "httpUrl", "serverUrl"))
    return name if any(re.search(rf"/mcp/{re.escape(name)}\Z", url) for url in urls) else None
