"""Adds an upstream to pratique.yaml. It is served only once somebody has approved it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pratique.core.errors import UsageError
from pratique.core.strictjson import Object, spelt
from pratique.manage.access.acts import local_person, record_act
from pratique.manage.diagnose.servers import RunningServer, servers_behind
from pratique.manage.review.naming import mentions
from pratique.manage.setup.literal_secrets import written_secrets
from pratique.mcp.upstream.confinement import exposure_warnings
from pratique.runtime import launchers, packages
from pratique.runtime.services import Services
from pratique.workspace import edit
from pratique.workspace.load import load_settings
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import REFERENCE
from pratique.workspace.settings import NAME


@dataclass(frozen=True)
class NewUpstream:
    """Describes an upstream to add, which has either a command or a URL."""

    command: Sequence[str] = ()
    url: str | None = None
    cwd: str | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    is_agent: bool = False
    oauth: Object | None = field(default=None, repr=False)
    """The settings of an `oauth` credential, if it has one."""


@dataclass(frozen=True)
class Added:
    """Holds a new upstream's origin, the warnings, and the servers that have not loaded it."""

    origin: Object
    warnings: Sequence[str]
    behind: Sequence[RunningServer]


async def add_upstream(
    services: Services, name: str, new: NewUpstream, *, here: Path | None, waits: bool = True
) -> Added:
    """Add the upstream, resolving relative paths from `here` if it is given.

    If `waits` is true, wait until the running servers have loaded the change.
    """
    if not re.fullmatch(NAME, name):
        rule = "up to 64 letters, digits and _ . -, the first a letter or digit"
        raise UsageError(f'"{name}" can\'t name an upstream. Use {rule}.')
    if bool(new.command) == (new.url is not None):
        raise UsageError(
            f"Give either a command or a URL:\npratique add {name} -- COMMAND…\n"
            f"pratique add {name} --url URL"
        )
    fields = _fields(_with_package_source(new, here), here)
    # A file that is already broken is reported as such, and not as a mistake in this request.
    load_settings(services.workspace)
    floating = await _pin_version(services, name, fields)
    try:
        edit.add_upstream(services.workspace, name, fields)
    except BrokenWorkspace as broken:
        raise UsageError(str(broken)) from None

    settings = load_settings(services.workspace)
    upstream = settings.upstreams[name]
    await record_act(services, "add", local_person(), name, mentions([upstream.origin]))
    warnings = exposure_warnings(
        services.workspace, settings.model_copy(update={"upstreams": {name: upstream}})
    )
    warnings += floating + [
        f"The value of {spelt(place)} is now written in pratique.yaml. "
        f"If it is a secret, put ${{env:NAME}} or ${{file:PATH}} "
        "in its place, in single quotes on a command line."
        for place in written_secrets(fields)
    ]
    return Added(upstream.origin.body, warnings, await servers_behind(services) if waits else ())


async def _pin_version(services: Services, name: str, fields: Object) -> list[str]:
    """Replace a floating package version with an exact one, or return a warning."""
    launch = packages.Launch(
        fields.get("command", ()), fields.get("env", {}), fields.get("cwd"), services.references
    )
    package = launch.package
    if package is None or not package.floats:
        return []
    try:
        exact, _ = await packages.resolve(package, launch)
    except packages.Unresolved as cause:
        advice = "" if package.obstacle else f" Try later: pratique upgrade {name}"
        return [f"{package.spec} is not pinned to a version, because {cause}.{advice}"]
    fields["command"] = list(exact.command)
    return []


def _with_package_source(new: NewUpstream, here: Path | None) -> NewUpstream:
    """Return the upstream with the folder and variables that say where its package comes from.

    Without them, the launcher would fetch whatever has the same name in the public registry.
    """
    package = launchers.find(new.command)
    if package is None or package.registry == "container":
        return new
    is_npm = package.registry == "npm"
    if is_npm and here and not new.cwd:
        has_settings = here != Path.home() and (here / ".npmrc").exists()
        if has_settings or packages.is_in_project(package, here):
            new = replace(new, cwd=str(here))
    prefix = "NPM_" if is_npm else "PIP_" if package.launcher == "pipx run" else "UV_"
    sources = {
        name: f"${{env:{name}}}"
        for name in filter(packages.REGISTRY_VARIABLE.fullmatch, os.environ)
        if name.upper().startswith(prefix) and name.upper() not in map(str.upper, new.env)
    }
    return replace(new, env={**sources, **new.env})


def _fields(new: NewUpstream, here: Path | None) -> Object:
    fields: Object = {
        "protocol": "a2a" if new.is_agent else None,
        "command": edit.anchor(new.command, here) if here else list(new.command),
        "url": new.url,
        "cwd": new.cwd and _folder(new.cwd, here or Path()),
        "env": dict(new.env),
        "credential": {"type": "static", "headers": dict(new.headers)} if new.headers else None,
    }
    if new.oauth is not None:
        fields["credential"] = {"type": "oauth", **new.oauth}
        fields["credential"] |= {"headers": dict(new.headers)} if new.headers else {}
    return {key: value for key, value in fields.items() if value}


def _folder(cwd: str, here: Path) -> str:
    if REFERENCE.search(cwd):
        return cwd
    folder = (here / Path(cwd).expanduser()).resolve()
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder, so the upstream could not start there.")
    return str(folder)
