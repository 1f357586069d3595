"""Finds changes to files through which a write can later run a program or let somebody in."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import platformdirs

from pratique.containment.locations import comparable
from pratique.containment.paths import PathUse
from pratique.workspace.folder import Workspace
from pratique.workspace.journal import read_journal
from pratique.workspace.problems import BrokenWorkspace

_NAMES = {
    "a shell profile": """
        .profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .bashrc.d .zshenv
        .zprofile .zshrc .zlogin .zlogout .kshrc .cshrc .tcshrc .login .config/fish .config/zsh
        .config/nushell .config/powershell /etc/profile /etc/profile.d /etc/bash.bashrc /etc/bashrc
        /etc/zshenv /etc/zprofile /etc/zshrc /etc/zsh
    """,
    "a start-up file": """
        .xinitrc .xprofile .xsession .xsessionrc .pam_environment .config/autostart .config/systemd
        .config/environment.d .local/share/systemd Library/LaunchAgents Library/LaunchDaemons
        /etc/environment /etc/ld.so.preload /etc/rc.local /etc/systemd /etc/crontab /etc/cron.d
        /etc/cron.hourly /etc/cron.daily /etc/cron.weekly /etc/cron.monthly /var/spool/cron
    """,
    "SSH keys or settings": ".ssh authorized_keys /etc/ssh",
    "git's hooks or settings": """
        .git/hooks .git/config .git .gitconfig .config/git /etc/gitconfig .githooks .husky
        .pre-commit-config.yaml lefthook.yml
    """,
    "a host's configuration": """
        claude_desktop_config.json .claude.json .mcp.json .claude/settings.json
        .claude/settings.local.json .cursor/mcp.json .gemini/settings.json Code/User/mcp.json
        .vscode/mcp.json .codex/config.toml windsurf/mcp_config.json .config/zed/settings.json
        .zed/settings.json opencode.json opencode.jsonc
    """,
}
"""A name with no leading slash counts in any folder."""


class SensitiveFiles:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._anywhere: dict[str, str] = {}
        self._placed: dict[str, str] = {}
        for what, names in _NAMES.items():
            for name in names.split():
                hazard = f"this changes {what} ({name})"
                if not name.startswith("/"):
                    self._anywhere[comparable(f"/{name}")] = hazard
                # A profile is often a link to a file with another name.
                real = os.path.realpath(os.path.join(os.path.expanduser("~"), name))
                self._placed[comparable(real)] = hazard
        packages = platformdirs.user_data_path("pratique") / "packages"
        for folder in (
            Path(__file__).parents[1],
            platformdirs.user_cache_path("pratique"),
            packages,
        ):
            self._placed[comparable(folder.resolve())] = "this changes pratique's own programs"

    def hazards(self, changed: Mapping[str, PathUse]) -> list[str]:
        """Return a sentence for each sensitive file that is changed. The paths are `comparable`."""
        placed = {**self._placed, **self._host_files()}
        found = (next(self._of(path, use, placed), None) for path, use in changed.items())
        return list(dict.fromkeys(filter(None, found)))

    def _of(self, path: str, use: PathUse, placed: Mapping[str, str]) -> Iterator[str]:
        yield from (hazard for name, hazard in self._anywhere.items() if name in path)
        yield from (hazard for name, hazard in placed.items() if path.startswith(name))
        if use >= PathUse.FILL and "/." in path:
            # A folder such as `.config` is moved with all that it holds.
            hidden = path[path.rindex("/.") :]
            yield from (why for name, why in self._anywhere.items() if name.startswith(hidden))

    def _host_files(self) -> dict[str, str]:
        """Return the files that `import` has read or `connect` has written, by any name."""
        try:
            journal = read_journal(self._workspace)
        except BrokenWorkspace:
            return {"/": "this may change a host's configuration, since hosts.json can't be read"}
        files = [each.file for each in journal.imports] + [each.file for each in journal.rewrites]
        return {
            comparable(path): f"this changes a host's configuration ({os.path.basename(file)})"
            for file in set(files)
            for path in (file, os.path.realpath(file))
        }
