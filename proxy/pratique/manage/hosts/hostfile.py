"""One host's file: its entries, and its text with some of them replaced."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import tomlkit
from tomlkit.exceptions import TOMLKitError

from pratique.core import strictjson
from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.manage.hosts import jsonc
from pratique.manage.hosts.known import Host, host_of, project_of
from pratique.workspace.files import normalised, read_verbatim
from pratique.workspace.folder import Workspace
from pratique.workspace.problems import BrokenWorkspace, Problem

Place: TypeAlias = tuple[str, ...]
"""The keys that lead to an entry. The last is the server's name."""


@dataclass(frozen=True)
class HostFile:
    path: Path
    host: Host
    text: str
    """As it is on disk. It is empty where there is no file yet."""
    document: Object

    @classmethod
    def read(cls, path: Path, host: Host | None = None) -> "HostFile":
        """With a `host`, the file need not exist."""
        text = "" if host and not path.exists() else read_verbatim(Workspace(path.parent), str(path))
        return cls.of(path, text, host)

    @classmethod
    def of(cls, path: Path, text: str, host: Host | None) -> "HostFile":
        try:
            plain = normalised(text)
            document = tomlkit.loads(plain).unwrap() if path.suffix == ".toml" else jsonc.loads(plain)
        except (strictjson.MalformedJson, TOMLKitError) as error:
            raise _broken(path, f"can't be read: {one_line(str(error))}") from None
        if not isinstance(document, dict):
            raise _broken(path, "is not a host's configuration, which is an object")
        host = host or host_of(path, document)
        if not isinstance(document.get(host.key, {}), dict):
            raise _broken(path, f'has a "{host.key}" that is not an object of servers by name')
        return cls(path, host, text, document)

    @property
    def entries(self) -> dict[Place, Any]:
        """Claude Code keeps some under `projects`, and VS Code's settings have them under `mcp`."""
        key = self.host.key
        sections = [(key,), ("mcp", key), *(("projects", folder, key) for folder in member(self.document, "projects"))]
        return {(*place, name): entry for place in sections for name, entry in member(self.document, *place).items()}

    def project(self, place: Place) -> Path | None:
        return Path(place[1]) if place[0] == "projects" else project_of(self.path, self.host)

    def with_entries(self, changes: Mapping[Place, Any]) -> "HostFile":
        """None removes an entry. The byte-order mark and the line ends stay."""
        text = normalised(self.text)
        for place, entry in changes.items():
            text = (_with_toml_value if self.path.suffix == ".toml" else jsonc.with_value)(text, place, entry)
        mark = "\ufeff" if self.text.startswith("\ufeff") else ""
        edited = HostFile.of(self.path, mark + text.replace("\n", "\r\n" if "\r\n" in self.text else "\n"), self.host)
        if edited.entries != {
            place: entry for place, entry in {**self.entries, **changes}.items() if entry is not None
        }:
            raise _broken(self.path, "is unchanged: the entries do not fit into its layout. Paste them in an editor.")
        return edited


def _with_toml_value(text: str, place: Place, entry: Object | None) -> str:
    document = tomlkit.loads(text)
    servers = document.setdefault(place[0], tomlkit.table(is_super_table=True))
    if entry is None or place[1] not in servers:
        servers.pop(place[1], None)
        servers.update({place[1]: entry} if entry else {})
    else:
        for key in servers[place[1]].keys() - entry.keys():
            del servers[place[1]][key]
        servers[place[1]].update({key: value for key, value in entry.items() if servers[place[1]].get(key) != value})
    return tomlkit.dumps(document)


def _broken(path: Path, cause: str) -> BrokenWorkspace:
    return BrokenWorkspace(Problem(str(path), None, cause))
