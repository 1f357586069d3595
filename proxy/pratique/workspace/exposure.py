"""Warns of upstreams that can reach the workspace, where an agent could edit its own policy."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pratique.core.text import one_line
from pratique.workspace.folder import Workspace
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import Settings, UpstreamSettings


def gate_parts(root: Path) -> set[Path]:
    return {
        (root / part).resolve() for part in ("pratique.yaml", "policies", "registry", ".pratique")
    }


def exposure_warnings(
    workspace: Workspace, settings: Settings, default_cwd: Path | None = None
) -> list[str]:
    """Return a warning for each upstream whose command or folder exposes the workspace.

    `default_cwd` is where a child without a `cwd` starts, unless that is an empty private folder.
    """
    root = workspace.root.resolve()
    parts = gate_parts(root)
    warnings = []
    for name, upstream in settings.upstreams.items():
        for path in (
            _paths(upstream, root, default_cwd) if upstream.command and not upstream.sandbox else ()
        ):
            if any(part.is_relative_to(path) for part in parts):
                relation = "contains" if root.is_relative_to(path) else "holds part of"
                warnings.append(
                    f"{name} is given {one_line(str(path))}, which {relation} the workspace, "
                    "so an agent could edit "
                    "its own policies and approvals. Move the workspace, or give it another folder."
                )
                break
    return warnings


def _paths(upstream: UpstreamSettings, root: Path, cwd: Path | None) -> Iterator[Path]:
    references = References(root)
    with suppress(MissingSecret, ValueError):
        if upstream.cwd is not None:
            cwd = Path(references.path(upstream.cwd))
        if cwd is not None:
            yield Path(os.path.realpath(cwd))
    for setting in (*(upstream.command or ())[1:], *upstream.env.values()):
        with suppress(MissingSecret, ValueError):
            text = references.expand(setting)
            # Paths also occur inside words such as `--root=/srv`, `/srv:/data:ro` and
            # `type=bind,src=/srv`.
            for piece in filter(None, (text, *re.split(r"[=:,]", text))):
                path = Path(cwd or "", os.path.expanduser(piece))
                if path.is_absolute():
                    yield Path(os.path.realpath(path))
