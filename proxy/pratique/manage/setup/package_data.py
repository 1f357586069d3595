"""Copies the data that a server keeps beside its package to another installation of the package.

npx, uvx and pratique itself install each version in a folder of its own. A server that writes next
to its code would therefore start empty whenever its command changes.
"""

from collections.abc import Sequence
from pathlib import Path

from pratique.core.errors import UsageError
from pratique.runtime import installed
from pratique.runtime.installations import (
    BACKUPS,
    Installation,
    cached_with_data,
    copy_data,
    npm_specs,
    npx_installation,
    save,
)
from pratique.runtime.installers import LAUNCHERS, can_install
from pratique.runtime.launchers import Package, find
from pratique.runtime.packages import Launch, Unresolved, resolve
from pratique.workspace.settings import Settings

SANDBOXED = "It runs in a sandbox, so any data that it keeps beside its package is not copied."


def upstreams_sharing(settings: Settings, command: Sequence[str]) -> set[str]:
    """Return the upstreams that launch the same version of a package, and so share its folder."""
    return {
        name
        for name, each in settings.upstreams.items()
        if _spec(each.command or ()) == _spec(command)
    }


def _spec(command: Sequence[str]) -> tuple[str, str] | None:
    package = find(command)
    return (package.registry, package.spec) if package else None


async def carry_data(
    old: Launch, new: Launch, *, is_in_use: bool = False, since: float | None = None
) -> list[str]:
    """Give the new launch the data of the old one, and return notes on what was done.

    `is_in_use` says that another host or upstream works with the new launch's data, which stays.
    If the new launch was installed after `since`, a review installed it, and it is not the source.
    Raises `UsageError` if there may be data that could not be copied.
    """
    before, after = old.package, new.package
    if not (before and after and {before.launcher, after.launcher} <= LAUNCHERS):
        return []
    if (before.registry, before.project) != (after.registry, after.project):
        return []
    backups = new.references.root / BACKUPS
    try:
        is_ours = old.approved and can_install(before)
        sources = await (installed.holding_data if is_ours else cached_with_data)(before, old)
        if not sources:
            return []
        if after.registry == "npm" and after.floats:
            present = await npx_installation(after, new)
            if present in sources:
                return []
            # Installing may update this folder in place, which deletes the data in it.
            save(present.data(), backups)
        target = await _installed(after, new)
        sources = [each for each in sources if target.could_be_from(each, after.project)]
        if since and target.installed > since:
            sources = [each for each in sources if each != target]
        if not sources or (source := sources[0]) == target:
            return []
        if is_in_use and target.data():
            return [
                "It now shares the data of a host or upstream that had this version first. "
                f"Its own data is still in {source.root}"
            ]
        return list(copy_data(source, target, backups))
    except (Unresolved, OSError) as cause:
        raise UsageError(f"The data beside its package could not be copied: {cause}") from None


async def _installed(package: Package, launch: Launch) -> Installation:
    """Install the package without starting it, and return the installation."""
    if launch.approved and can_install(package):
        return await installed.in_use(package, launch, lambda note: None)
    if launch.approved and not launch.approves((await resolve(package, launch))[1]):
        raise Unresolved(f"{package.spec} differs from its pinned hash")
    if package.registry == "npm":
        options = package.given(r"(?!(-p|--package|-c|--call|--)$).*")
        named = [f"--package={spec}" for spec in npm_specs(package)]
        await launch.run("npm", "exec", "--yes", *options, *named, "--call=true")
        found = await npx_installation(package, launch)
        if not found.root.is_dir():
            raise Unresolved(f"npx did not install {package.spec} in its cache")
        return found
    options = package.given(r"(?!(--from|--)$).*")
    python = ["python", "-I", "-S", "-c", "import sys; print(sys.executable)"]
    spec = package.name if package.version == "latest" else package.spec
    printed = await launch.run("uv", "tool", "run", *options, f"--from={spec}", *python)
    return Installation.at(Path(printed.strip()).parent.parent)
