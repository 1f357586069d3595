"""Keeps one checked installation of each pinned package, from which its server is started.

The installations are in the user's data folder and not in a cache, since servers write data there.
"""

import asyncio
import re
import shutil
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import platformdirs

from pratique.core.descriptors import Form
from pratique.core.digests import value_digest
from pratique.runtime.installations import (
    BACKUPS,
    Installation,
    cached_with_data,
    copy_data,
    with_data,
)
from pratique.runtime.installers import Installer, Mismatch
from pratique.runtime.launchers import Package
from pratique.runtime.packages import Launch
from pratique.workspace.files import try_lock

_ROOT = "root"
_CHECKED = "checked"
"""This file marks a whole installation, which can't be made elsewhere and then renamed."""
_IN_USE = "in-use"
"""This file marks an installation that has been given the server's earlier data."""


async def checked(package: Package, launch: Launch, log: Callable[[str], None]) -> Installation:
    """Return an installation of an approved form of the package, and make one if there is none."""
    folders = [_folder(package, launch, form) for form in launch.approved]
    if not any(map(_is_ready, folders)):
        async with _locked(package):
            if not any(map(_is_ready, folders)):
                await _install(package, launch, log)
    return Installation.at(next(filter(_is_ready, folders)) / _ROOT)


async def in_use(package: Package, launch: Launch, log: Callable[[str], None]) -> Installation:
    """Return a checked installation that has the data which the server wrote before it was made.

    The data is taken only now, because until now the server may have run from the other folder.
    """
    target = await checked(package, launch, log)
    marker = target.root.with_name(_IN_USE)
    if not marker.exists():
        async with _locked(package):
            if not marker.exists():
                sources = await holding_data(package, launch)
                sources = [each for each in sources if target.could_be_from(each, package.project)]
                if sources and sources[0] != target:
                    for note in copy_data(sources[0], target, launch.references.root / BACKUPS):
                        log(note)
                marker.touch()
    return target


async def holding_data(package: Package, launch: Launch) -> list[Installation]:
    """Return the installations that may have the server's data, with the most likely first."""
    used = [marker.parent for marker in _home(package).glob(f"*/{_IN_USE}")]
    own = [_folder(package, launch, form) for form in launch.approved]
    if used:
        folders = [each for each in own if each in used and _is_ready(each)][:1] or used
        return with_data(Installation.at(folder / _ROOT) for folder in folders)
    return await cached_with_data(package, launch)


async def _install(package: Package, launch: Launch, log: Callable[[str], None]) -> None:
    for form in launch.approved:
        folder = _folder(package, launch, form)
        if (folder / _IN_USE).exists():
            folder.rename(f"{folder}-{time.time_ns()}")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        log(f"Installing {package.spec} in {folder}")
        try:
            await Installer(package, launch, form, folder / _ROOT, log).install()
        except Mismatch:
            shutil.rmtree(folder)
            if form is launch.approved[-1]:
                raise
        else:
            (folder / _CHECKED).touch()
            return


def _home(package: Package) -> Path:
    """Return the folder of all installations of this version."""
    name = re.sub(r"[^\w.@=-]", "+", package.spec)
    return platformdirs.user_data_path("pratique") / "packages" / package.registry / name


def _folder(package: Package, launch: Launch, form: Form) -> Path:
    """Return the folder for these hashes, and for the settings that may change what is in it."""
    options = package.given(r"(?!(-[yqs]+|--(|yes|quiet|silent|from))$).*")
    variables = {
        name: value for name, value in launch.env.items() if re.match(r"(?i)npm_config_|UV_", name)
    }
    return _home(package) / value_digest([form.descriptor.digest, options, variables])[-24:]


def _is_ready(folder: Path) -> bool:
    """Return whether an installation is whole, and its Python has not been removed since."""
    python = folder / _ROOT / "bin/python"
    return (folder / _CHECKED).exists() and (python.exists() or not python.is_symlink())


@asynccontextmanager
async def _locked(package: Package) -> AsyncIterator[None]:
    home = _home(package)
    home.mkdir(0o700, parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        while not try_lock(lock.fileno()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        yield
