"""The hosts whose files can be read and written: where each keeps its servers, and how it spells an entry."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pratique.core.strictjson import Object
from pratique.manage.mistake import Mistake
from pratique.manage.naming import did_you_mean


@dataclass(frozen=True)
class Host:
    name: str
    key: str
    user_file: str
    """From the home folder, or after `app:` from the folder of applications' settings."""
    project_file: str | None
    remote: Callable[[str], Object] | None
    """The entry for a URL, if its file can hold one."""
    client: Callable[[str], Object] | None = None
    """The fields that name a pre-registered OAuth client."""
    passing: Callable[[Sequence[str]], Object] = lambda names: {}
    """The fields that hand variables of the host's environment to a command."""
    typed: bool = False
    """Its entries say `"type": "stdio"`."""

    def files(self, project: Path) -> list[Path]:
        """The user's first."""
        is_mac = sys.platform == "darwin"
        apps = "Library/Application Support" if is_mac else os.environ.get("XDG_CONFIG_HOME") or ".config"
        own = Path.home() / self.user_file.replace("app:", f"{apps}/")
        return list(dict.fromkeys([own, *([project / self.project_file] if self.project_file else [])]))


def _env(spelling: str) -> Callable[[Sequence[str]], Object]:
    return lambda names: {"env": {name: spelling % name for name in names}}


def _typed_url(url: str) -> Object:
    return {"type": "http", "url": url}


def _oauth(client_id: str) -> Object:
    return {"oauth": {"clientId": client_id}}


HOSTS = {
    host.name: host
    for host in (
        Host("claude-desktop", "mcpServers", "app:Claude/claude_desktop_config.json", None, None),
        Host("claude-code", "mcpServers", ".claude.json", ".mcp.json", _typed_url, _oauth, _env("${%s}")),
        Host(
            *("cursor", "mcpServers", ".cursor/mcp.json", ".cursor/mcp.json", lambda url: {"url": url}),
            client=lambda client_id: {"auth": {"CLIENT_ID": client_id}},
            passing=_env("${env:%s}"),
        ),
        Host(
            *("gemini", "mcpServers", ".gemini/settings.json", ".gemini/settings.json", lambda url: {"httpUrl": url}),
            client=lambda client_id: {"oauth": {"enabled": True, "clientId": client_id}},
            passing=_env("${%s}"),
        ),
        Host(
            "vscode",
            "servers",
            "app:Code/User/mcp.json",
            ".vscode/mcp.json",
            _typed_url,
            _oauth,
            _env("${env:%s}"),
            True,
        ),
        Host(
            *("codex", "mcp_servers", ".codex/config.toml", ".codex/config.toml", lambda url: {"url": url}),
            client=lambda client_id: {"oauth": {"client_id": client_id}},
            passing=lambda names: {"env_vars": list(names)},
        ),
        Host(
            *("windsurf", "mcpServers", ".codeium/windsurf/mcp_config.json", None, lambda url: {"serverUrl": url}),
            passing=_env("${env:%s}"),
        ),
    )
}


def host_named(name: str) -> Host:
    if name not in HOSTS:
        hint = did_you_mean(name, HOSTS) or f" The hosts are {', '.join(HOSTS)}."
        raise Mistake(f'"{name}" is not a host that pratique knows.{hint}')
    return HOSTS[name]


def host_of(path: Path, document: Object) -> Host:
    """By the file's place, or else by its shape."""
    for host in HOSTS.values():
        ends = (Path(host.user_file.removeprefix("app:")).parts[-2:], Path(host.project_file or "/").parts)
        if any(path.parts[-len(end) :] == end for end in ends):
            return host
    return next((host for host in HOSTS.values() if host.key in document), HOSTS["claude-desktop"])


def project_of(path: Path, host: Host) -> Path | None:
    """The folder whose project-level file this is."""
    end = Path(host.project_file or "/").parts
    folder = path.parents[len(end) - 1] if path.parts[-len(end) :] == end else None
    return None if folder == Path.home() else folder
