"""Tells whether a host would refuse to start one of the servers in its file."""

from pathlib import Path
from typing import Any

from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object
from pratique.manage.setup.hosts.hostfile import HostFile, Place
from pratique.manage.setup.hosts.known import HOSTS


def is_disabled(file: HostFile, place: Place) -> bool:
    """Return whether the entry, or any of the host's settings, switches the server off."""
    entry = file.entries[place]
    if entry.get("disabled") in (True, "true") or entry.get("enabled") in (False, "false"):
        return True
    if file.host.name == "claude-code":
        return _is_off_in_claude_code(file, place)
    return file.host.name == "gemini" and _is_off_in_gemini(file, place[-1])


def awaits_acceptance(file: HostFile, place: Place) -> bool:
    """Return whether Claude Code would ask the user before it starts this server of a project."""
    project = file.project(place)
    if file.host.name != "claude-code" or project is None or len(place) > 2:
        return False
    settings = _personal_settings(project)
    # A project could ship settings that accept its own servers.
    if any(each.get("hasTrustDialogAccepted") is True for each in settings):
        settings += _project_settings(project)
    return not any(
        each.get("enableAllProjectMcpServers") is True
        or place[-1] in _names(each, "enabledMcpjsonServers")
        for each in settings
    )


def _is_off_in_claude_code(file: HostFile, place: Place) -> bool:
    name, project = place[-1], file.project(place)
    if project is None:
        # A user's server is switched off project by project.
        projects = member(file.document, "projects").values()
        return bool(projects) and all(
            name in _names(each, "disabledMcpServers") for each in projects
        )
    if len(place) > 2:
        return name in _names(member(file.document, *place[:2]), "disabledMcpServers")
    settings = [*_personal_settings(project), *_project_settings(project)]
    keys = ("disabledMcpjsonServers", "disabledMcpServers")
    return any(name in _names(each, key) for each in settings for key in keys)


def _personal_settings(project: Path) -> list[Object]:
    """Return the settings of Claude Code that apply to a project and that only the user writes."""
    user_file = HOSTS["claude-code"].files(Path())[0]
    known = member(_read(user_file), "projects")
    user_folder = Path.home() / ".claude" if user_file.parent == Path.home() else user_file.parent
    return [
        member(known, str(project)),
        member(known, str(project.resolve())),
        _read(user_folder / "settings.json"),
    ]


def _project_settings(project: Path) -> list[Object]:
    return [_read(project / ".claude" / name) for name in ("settings.json", "settings.local.json")]


def _is_off_in_gemini(file: HostFile, name: str) -> bool:
    user_file, name = file.host.files(Path())[0], name.strip().lower()
    for settings in (file.document, _read(user_file)):
        lists = member(settings, "mcp")
        excluded = _names(lists, "excluded") + _names(settings, "excludeMCPServers")
        allowed = _names(lists, "allowed") + _names(settings, "allowMCPServers")
        if name in map(str.lower, excluded) or (allowed and name not in map(str.lower, allowed)):
            return True
    switches = _read(user_file.with_name("mcp-server-enablement.json"))
    return member(switches, name).get("enabled") is False


def _read(path: Path) -> Object:
    return HostFile.read(path, HOSTS["claude-code"]).document


def _names(settings: Any, key: str) -> list[str]:
    names = member(settings).get(key)
    return [str(name) for name in names] if isinstance(names, list) else []
