"""Lists the supported hosts, with where each keeps its servers and how it writes an entry."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pratique.core.errors import UsageError
from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object
from pratique.credentials.secrecy import secrets_in
from pratique.manage.lookup import did_you_mean
from pratique.runtime.packages import REGISTRY_VARIABLE


@dataclass(frozen=True)
class KnownHost:
    """Describes the configuration files of one host."""

    name: str
    key: str
    """The top-level key under which the servers are listed."""
    user_file: str
    """A path from the home folder. After `app:` it starts from the system's folder for application
    settings, and after `xdg:` from `~/.config`.
    """
    project_file: str | None
    remote: Callable[[str], Object] | None
    """Builds the entry for a URL. It is None if the host's file can't hold a URL."""
    client: Callable[[str], Object] | None = None
    """Builds the fields that name a pre-registered OAuth client."""
    passing: Callable[[Sequence[str]], Object] = lambda names: {}
    """Builds the fields that pass variables from the host's environment to a command."""
    local: Callable[[Sequence[str]], Object] = lambda words: _command(words)
    """Builds the entry for a command."""
    env_key: str = "env"
    """The key of a command's environment variables."""
    home: tuple[str, str] | None = None
    """A variable that moves the user's file, and the file's path from the folder that it names."""
    withholds: bool = False
    """Whether the host keeps all but a few basic variables from the commands that it starts."""

    def files(self, project: Path) -> list[Path]:
        """Return the user's file, followed by the project's if the host has one."""
        xdg = os.environ.get("XDG_CONFIG_HOME") or ".config"
        apps = "Library/Application Support" if sys.platform == "darwin" else xdg
        own = Path.home() / self.user_file.replace("app:", f"{apps}/").replace("xdg:", f"{xdg}/")
        if self.home and (moved := os.environ.get(self.home[0])):
            own = Path(moved).expanduser().absolute() / self.home[1]
        paths = [own, *([project / self.project_file] if self.project_file else [])]
        if self.name == "opencode":
            commented = [path.with_suffix(".jsonc") for path in paths]
            paths = [
                other if other.exists() else path
                for path, other in zip(paths, commented, strict=True)
            ]
        return list(dict.fromkeys(paths))


def _command(words: Sequence[str]) -> Object:
    return {"command": words[0], "args": list(words[1:])}


def _env(spelling: str) -> Callable[[Sequence[str]], Object]:
    return lambda names: {"env": {name: spelling % name for name in names}}


def _registry_values(names: Sequence[str]) -> Object:
    """Write out the variables that choose a package registry, for a host that passes on none.

    `add` and `import` refer to them unasked. A value that may hold a secret is left out.
    """
    env = {
        name: value
        for name in filter(REGISTRY_VARIABLE.fullmatch, names)
        if (value := os.environ.get(name)) and not any(secrets_in(value, ""))
    }
    return {"env": env} if env else {}


def _typed_url(url: str) -> Object:
    return {"type": "http", "url": url}


def _oauth(client_id: str) -> Object:
    return {"oauth": {"clientId": client_id}}


HOSTS = {
    host.name: host
    for host in (
        KnownHost(
            "claude-desktop",
            "mcpServers",
            "app:Claude/claude_desktop_config.json",
            None,
            None,
            passing=_registry_values,
            withholds=True,
        ),
        KnownHost(
            "claude-code",
            "mcpServers",
            ".claude.json",
            ".mcp.json",
            _typed_url,
            _oauth,
            _env("${%s}"),
            home=("CLAUDE_CONFIG_DIR", ".claude.json"),
        ),
        KnownHost(
            "cursor",
            "mcpServers",
            ".cursor/mcp.json",
            ".cursor/mcp.json",
            lambda url: {"url": url},
            client=lambda client_id: {"auth": {"CLIENT_ID": client_id}},
            passing=_env("${env:%s}"),
        ),
        KnownHost(
            "gemini",
            "mcpServers",
            ".gemini/settings.json",
            ".gemini/settings.json",
            lambda url: {"httpUrl": url},
            client=lambda client_id: {"oauth": {"enabled": True, "clientId": client_id}},
            passing=_env("${%s}"),
            home=("GEMINI_CLI_HOME", ".gemini/settings.json"),
        ),
        KnownHost(
            "vscode",
            "servers",
            "app:Code/User/mcp.json",
            ".vscode/mcp.json",
            _typed_url,
            _oauth,
            _env("${env:%s}"),
            lambda words: {"type": "stdio", **_command(words)},
        ),
        KnownHost(
            "codex",
            "mcp_servers",
            ".codex/config.toml",
            ".codex/config.toml",
            lambda url: {"url": url},
            client=lambda client_id: {"oauth": {"client_id": client_id}},
            passing=lambda names: {"env_vars": list(names)},
            home=("CODEX_HOME", "config.toml"),
            withholds=True,
        ),
        KnownHost(
            "windsurf",
            "mcpServers",
            ".codeium/windsurf/mcp_config.json",
            None,
            lambda url: {"serverUrl": url},
            passing=_env("${env:%s}"),
        ),
        KnownHost(
            "zed",
            "context_servers",
            "xdg:zed/settings.json",
            ".zed/settings.json",
            lambda url: {"url": url},
        ),
        KnownHost(
            "opencode",
            "mcp",
            "xdg:opencode/opencode.json",
            "opencode.json",
            lambda url: {"type": "remote", "url": url},
            client=_oauth,
            local=lambda words: {"type": "local", "command": list(words)},
            env_key="environment",
        ),
    )
}


def host_named(name: str) -> KnownHost:
    if name not in HOSTS:
        hint = did_you_mean(name, HOSTS) or f" The hosts are {', '.join(HOSTS)}."
        raise UsageError(f'"{name}" is not a host that pratique knows.{hint}')
    return HOSTS[name]


def host_of(path: Path, document: Object) -> KnownHost | None:
    """Guess which host a file belongs to from its path, or else from its content."""
    plain = path.with_suffix(".json") if path.suffix == ".jsonc" else path
    for host in HOSTS.values():
        user_end = Path(host.user_file.split(":")[-1]).parts[-2:]
        ends = (user_end, Path(host.project_file or "/").parts)
        if path == host.files(Path())[0] or any(plain.parts[-len(end) :] == end for end in ends):
            return host
    nested = member(document, "mcp", "servers").values()
    if any(member(entry).get("type") not in ("local", "remote") for entry in nested):
        return HOSTS["vscode"]
    if member(document, "mcp").keys() & {"allowed", "excluded"}:
        return HOSTS["gemini"]
    return next((host for host in HOSTS.values() if host.key in document), None)


def project_of(path: Path, host: KnownHost) -> Path | None:
    """Return the project folder that this file configures, or None if it is a user's file."""
    end = Path(host.project_file or "/").parts
    is_of_project = path.with_suffix(Path(*end).suffix).parts[-len(end) :] == end
    if not is_of_project or path == host.files(Path())[0]:
        return None
    folder = path.parents[len(end) - 1]
    return None if folder == Path.home() else folder
