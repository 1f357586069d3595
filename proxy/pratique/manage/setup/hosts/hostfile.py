"""Reads the server entries of a host's configuration file, and edits them in its text."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import tomlkit
from tomlkit.exceptions import TOMLKitError

from pratique.core import strictjson
from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.manage.setup.hosts import jsonc
from pratique.manage.setup.hosts.known import HOSTS, KnownHost, host_of, project_of
from pratique.workspace.files import normalised, read_verbatim
from pratique.workspace.folder import Workspace
from pratique.workspace.problems import BrokenWorkspace

Place: TypeAlias = tuple[str, ...]
"""The keys that lead to an entry in a host's file. The last key is the server's name."""
UNKNOWN_SHAPE = 'lists no servers in a form that pratique knows, such as under "mcpServers"'


@dataclass(frozen=True)
class HostFile:
    """Holds a host's configuration file, both as text and parsed."""

    path: Path
    host: KnownHost
    text: str
    """The text exactly as it is on disk, or an empty string if there is no file yet."""
    document: Object

    @classmethod
    def read(cls, path: Path, host: KnownHost | None = None) -> "HostFile":
        """Read a file. If `host` is given, a missing file counts as empty."""
        text = (
            "" if host and not path.exists() else read_verbatim(Workspace(path.parent), str(path))
        )
        return cls.of(path, text, host)

    @classmethod
    def of(cls, path: Path, text: str, host: KnownHost | None) -> "HostFile":
        """Parse a file's text.

        Without `host`, the host is guessed from the path and the content.
        """
        try:
            plain = normalised(text)
            document = (
                tomlkit.loads(plain).unwrap() if path.suffix == ".toml" else jsonc.loads(plain)
            )
        except (strictjson.MalformedJson, TOMLKitError) as error:
            raise BrokenWorkspace.at(path, f"can't be read: {one_line(str(error))}") from None
        if not isinstance(document, dict):
            raise BrokenWorkspace.at(path, "is not a host's configuration, which is an object")
        host = host or host_of(path, document)
        if host is None and document and not _is_bare_map(document):
            raise BrokenWorkspace.at(path, UNKNOWN_SHAPE)
        host = host or HOSTS["claude-code"]
        if not isinstance(document.get(host.key, {}), dict):
            raise BrokenWorkspace.at(
                path, f'has a "{host.key}" that is not an object of servers by name'
            )
        return cls(path, host, text, document)

    @property
    def section(self) -> Place:
        """Return the keys that lead to the file's main list of servers."""
        if self.host.name == "opencode":
            # Its second version moved the servers one level down.
            nested = member(self.document, "mcp").get("servers")
            if isinstance(nested, dict) and not isinstance(nested.get("type"), str):
                return "mcp", "servers"
        is_bare = self.host.name == "claude-code" and self.host.key not in self.document
        return () if is_bare and _is_bare_map(self.document) else (self.host.key,)

    @property
    def entries(self) -> dict[Place, Any]:
        """Return every server entry, also under Claude Code's `projects` and VS Code's `mcp`."""
        key = self.host.key
        sections = [
            self.section,
            *([("mcp", key)] if self.host.name == "vscode" else []),
            *(("projects", folder, key) for folder in member(self.document, "projects")),
        ]
        return {
            (*place, name): entry
            for place in sections
            for name, entry in member(self.document, *place).items()
        }

    def project(self, place: Place) -> Path | None:
        """Return the folder in which the host starts the server, if the file fixes one."""
        if len(place) == 1 and (self.path.parent / ".claude-plugin").is_dir():
            return None
        return Path(place[1]) if len(place) == 4 else project_of(self.path, self.host)

    def with_entries(self, changes: Mapping[Place, Any]) -> "HostFile":
        """Return the file with these entries set, or removed where the value is None.

        The byte-order mark and the line endings are kept.
        """
        text = normalised(self.text)
        for place, entry in changes.items():
            text = (_with_toml_value if self.path.suffix == ".toml" else jsonc.with_value)(
                text, place, entry
            )
        return self._edited(text, changes)

    def with_entry_of(self, other: "HostFile", place: Place) -> "HostFile":
        """Return the file with one entry as the other file has it, in its layout and comments."""
        copy = _with_toml_copy if self.path.suffix == ".toml" else jsonc.with_copy
        changes = {place: other.entries[place]}
        try:
            return self._edited(copy(normalised(self.text), place, normalised(other.text)), changes)
        except (BrokenWorkspace, TOMLKitError):
            return self.with_entries(changes)

    def _edited(self, text: str, changes: Mapping[Place, Any]) -> "HostFile":
        """Return the file with a new text, which must differ in these entries and no others."""
        mark = "\ufeff" if self.text.startswith("\ufeff") else ""
        text = mark + text.replace("\n", "\r\n" if "\r\n" in self.text else "\n")
        entries = {**self.entries, **changes}
        # The TOML library can write an inline table that it can't read back.
        with suppress(BrokenWorkspace):
            edited = HostFile.of(self.path, text, self.host)
            if edited.entries == {key: each for key, each in entries.items() if each is not None}:
                return edited
        raise BrokenWorkspace.at(
            self.path,
            "is unchanged: the entries do not fit into its layout. Paste them in an editor.",
        )


def _is_bare_map(document: Object) -> bool:
    """Return whether the servers stand at the top of the file, as in a Claude Code plugin."""
    return all(isinstance(entry, dict) for entry in document.values()) and any(
        isinstance(entry.get(key), str) for entry in document.values() for key in ("command", "url")
    )


def _with_toml_copy(text: str, place: Place, source: str) -> str:
    document = tomlkit.loads(text)
    original = _toml_servers(tomlkit.loads(source), place)[place[-1]]
    _toml_servers(document, place)[place[-1]] = original
    return tomlkit.dumps(document)


def _with_toml_value(text: str, place: Place, entry: Object | None) -> str:
    document = tomlkit.loads(text)
    servers, name = _toml_servers(document, place), place[-1]
    if entry is None or name not in servers:
        servers.pop(name, None)
        servers.update({name: entry} if entry else {})
    else:
        for key in servers[name].keys() - entry.keys():
            del servers[name][key]
        servers[name].update(
            {key: value for key, value in entry.items() if servers[name].get(key) != value}
        )
    return tomlkit.dumps(document)


def _toml_servers(table: Any, place: Place) -> Any:
    """Return the table that holds an entry, and make it first if it is missing."""
    for key in place[:-1]:
        table = table.setdefault(key, tomlkit.table(is_super_table=True))
    return table
