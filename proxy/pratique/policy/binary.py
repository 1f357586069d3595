"""Finds OPA. It has no official wheel, so on first use it is installed from conda-forge."""

import asyncio
import logging
import os
import re
import shutil
import sys
from pathlib import Path

import platformdirs

from pratique.net.children import Child
from pratique.workspace.files import try_lock

OPA_VERSION = "1.17.0"
INSTALL_TIMEOUT = 600

log = logging.getLogger(__name__)


class MissingProgram(Exception):
    """A program can't be found or installed. The message gives the cause and the next step."""


async def find_opa() -> Path:
    if named := os.environ.get("PRATIQUE_OPA"):
        found = shutil.which(named)
        if found is None:
            raise MissingProgram(
                f"PRATIQUE_OPA names {named}, which is not a program that can be run."
            )
        return Path.cwd() / found
    try:
        return await install(f"opa=={OPA_VERSION}") / "bin" / "opa"
    except MissingProgram as error:
        raise MissingProgram(
            f"{error} Try again, or install OPA yourself and set PRATIQUE_OPA to its path."
        ) from None


async def install(spec: str) -> Path:
    """Install a conda-forge package, such as `nodejs=22`, in the user's cache if it is missing.

    Returns its prefix, whose `bin` folder holds the programs.
    """
    programs = platformdirs.user_cache_path("pratique") / "programs"
    name = re.sub(r"[^\w.]+", "-", spec)
    prefix = programs / name
    # A prefix can't be built elsewhere and renamed, because packages write its path into their
    # files. So a file marks it as complete.
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    try:
        programs.mkdir(parents=True, exist_ok=True)
        with (programs / f"{name}.lock").open("w") as lock:
            async with asyncio.timeout(INSTALL_TIMEOUT):
                while not try_lock(lock.fileno()):  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
                if not complete.exists():
                    await _download(spec, prefix)
                    complete.touch()
    except OSError as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise MissingProgram(
            f"Could not install {spec} from conda-forge into {programs}: {cause}."
        ) from None
    return prefix


async def _download(spec: str, prefix: Path) -> None:
    log.info("Installing %s from conda-forge. This happens once.", spec)
    shutil.rmtree(prefix, ignore_errors=True)  # Remove whatever an interrupted installation left.
    said: list[str] = []
    command = [
        sys.executable,
        "-P",
        str(Path(__file__).with_name("download.py")),
        spec,
        str(prefix),
    ]
    child = await Child.start(command, os.environ, prefix.parent, said.append)
    try:
        status = await child.exited()
    finally:
        await child.stop(reads_stdin=False)
    if status:
        raise OSError(" ".join(said) or f"the installer ended with status {status}")
