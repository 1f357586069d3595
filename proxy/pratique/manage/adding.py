"""Adding an upstream. It is served only once somebody has approved it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pratique.core.strictjson import Object
from pratique.manage.acts import local_person, mentions, record_act
from pratique.manage.literals import SECRET_NAME
from pratique.manage.mistake import Mistake
from pratique.manage.servers import Server, servers_behind
from pratique.runtime import packages
from pratique.runtime.services import Services
from pratique.workspace.edit import add_upstream, anchor
from pratique.workspace.exposure import exposure_warnings
from pratique.workspace.load import load_settings
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import REFERENCE, MissingSecret
from pratique.workspace.settings import NAME


@dataclass(frozen=True)
class NewUpstream:
    command: Sequence[str] = ()
    url: str | None = None
    cwd: str | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    is_agent: bool = False
    oauth: Mapping[str, str] | None = field(default=None, repr=False)
    """The settings of an `oauth` credential, if it has one."""


@dataclass(frozen=True)
class Added:
    origin: Object
    warnings: Sequence[str]
    behind: Sequence[Server]


async def add(
    services: Services, name: str, new: NewUpstream, *, here: Path, by: str | None = None, waits: bool = True
) -> Added:
    """Relative paths are taken from `here`. It `waits` until the running servers have the change."""
    if not re.fullmatch(NAME, name):
        rule = "up to 64 letters, digits and _ . -, the first a letter or digit"
        raise Mistake(f'"{name}" can\'t name an upstream. Use {rule}.')
    if bool(new.command) == (new.url is not None):
        raise Mistake(
            f"Give either a command or a URL:\npratique add {name} -- COMMAND…\npratique add {name} --url URL"
        )
    if new.headers and new.oauth is not None:
        raise Mistake("An upstream has either headers or a sign-in.")
    fields = _fields(new, here)
    load_settings(services.workspace)  # A fault in the file as it stands is not this request's mistake.
    floating = await _pin_version(services, name, fields)
    try:
        add_upstream(services.workspace, name, fields)
    except BrokenWorkspace as broken:
        raise Mistake(str(broken)) from None

    settings = load_settings(services.workspace)
    upstream = settings.upstreams[name]
    await record_act(services, "add", by or local_person(), name, mentions([upstream.origin]))
    warnings = exposure_warnings(services.workspace, settings.model_copy(update={"upstreams": {name: upstream}}))
    warnings += floating + [
        f"The value of {key} is now written in pratique.yaml. If it is a secret, put ${{env:NAME}} or ${{file:PATH}} "
        "in its place, in single quotes on a command line."
        for key, value in {**new.env, **new.headers}.items()
        if SECRET_NAME.search(key) and not REFERENCE.search(value)
    ]
    return Added(upstream.origin.body, warnings, await servers_behind(services) if waits else ())


async def _pin_version(services: Services, name: str, fields: Object) -> list[str]:
    """Put an exact version in place of one that floats, or give a warning."""
    package = packages.find(fields.get("command", ()))
    if package is None or not package.floats:
        return []
    try:
        exact, _ = await packages.resolve(package, services.references.expand(package.command[0]))
    except (packages.Unresolved, MissingSecret) as cause:
        return [f"{package.spelt} is not pinned to a version, because {cause}. Try later: pratique upgrade {name}"]
    fields["command"] = list(exact.command)
    return []


def _fields(new: NewUpstream, here: Path) -> Object:
    fields: Object = {
        "protocol": "a2a" if new.is_agent else None,
        "command": anchor(new.command, here),
        "url": new.url,
        "cwd": new.cwd and _folder(new.cwd, here),
        "env": dict(new.env),
        "credential": {"type": "static", "headers": dict(new.headers)} if new.headers else None,
    }
    if new.oauth is not None:
        fields["credential"] = {"type": "oauth", **new.oauth}
    return {key: value for key, value in fields.items() if value}


def _folder(cwd: str, here: Path) -> str:
    if REFERENCE.search(cwd):
        return cwd
    folder = (here / Path(cwd).expanduser()).resolve()
    if not folder.is_dir():
        raise Mistake(f"{folder} is not a folder, so the upstream could not start there.")
    return str(folder)
