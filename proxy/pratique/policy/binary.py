"""OPA's makers publish no wheel, so it is installed from conda-forge into the user's cache on first use."""

import asyncio
import fcntl
import logging
import os
import re
import shutil
import sys
from pathlib import Path
from typing import IO

import platformdirs

from pratique.net.children import Child

OPA_VERSION = "1.17.0"
INSTALL_TIMEOUT = 600

log = logging.getLogger(__name__)


class MissingProgram(Exception):
    """The message names the cause and the next step."""


async def find_opa() -> Path:
    if named := os.environ.get("PRATIQUE_OPA"):
        found = shutil.which(named)
        if found is None:
            raise MissingProgram(f"PRATIQUE_OPA names {named}, which is not a program that can be run.")
        return Path.cwd() / found
    try:
        return await install(f"opa=={OPA_VERSION}") / "bin" / "opa"
    except MissingProgram as error:
        raise MissingProgram(f"{error} Try again, or install OPA yourself and set PRATIQUE_OPA to its path.") from None


async def install(spec: str) -> Path:
    """The prefix that holds a conda-forge package, such as `nodejs=22`. Its programs are in `bin`."""
    programs = platformdirs.user_cache_path("pratique") / "programs"
    name = re.sub(r"[^\w.]+", "-", spec)
    prefix = programs / name
    # A prefix can't be built aside and renamed, because packages write its path into their files.
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    try:
        programs.mkdir(parents=True, exist_ok=True)
        with (programs / f"{name}.lock").open("w") as lock:
            async with asyncio.timeout(INSTALL_TIMEOUT):
                await _acquire(lock)
                if not complete.exists():
                    await _download(spec, prefix)
                    complete.touch()
    except OSError as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise MissingProgram(f"Could not install {spec} from conda-forge into {programs}: {cause}.") from None
    return prefix


async def _acquire(lock: IO[str]) -> None:
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            await asyncio.sleep(0.05)


async def _download(spec: str, prefix: Path) -> None:
    log.info("Installing %s from conda-forge. This happens once.", spec)
    shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted installation left.
    said: list[str] = []
    command = [sys.executable, "-P", str(Path(__file__).with_name("download.py")), spec, str(prefix)]
    child = await Child.start(command, os.environ, prefix.parent, said.append)
    try:
        status = await child.exited()
    finally:
        await child.stop(reads_stdin=False)
    if status:
        raise OSError(" ".join(said) or f"the installer ended with status {status}")
