"""Outside programs at pinned versions, installed once into `.tools/`.

Any number of processes may ask at once.
"""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from uv import find_uv_bin

from pratique.policy.binary import install

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
NODE = "nodejs=22"


def pypi(*requirements):
    """The `bin` folder of a virtual environment, as in `pypi("mcp-server-git==2026.8.18") /
    "mcp-server-git"`.
    """
    assert all("==" in requirement for requirement in requirements), "Pin every version"
    return _once("pypi", requirements, lambda folder: install_python(folder, *requirements)) / "bin"


def install_python(folder, *requirements):
    """Install into the virtual environment at `folder`, making it if need be."""
    if not (folder / "pyvenv.cfg").exists():
        _run(find_uv_bin(), "venv", "--python", sys.executable, folder)
    _run(
        find_uv_bin(),
        "pip",
        "install",
        "--compile-bytecode",
        "--python",
        folder / "bin" / "python",
        *requirements,
    )


def npm(*packages):
    """A `node_modules` folder. Its programs are in `.bin`, and need `node_path()` as their PATH."""
    assert all(re.search(r".@\d", package) for package in packages), "Pin every version"

    def add(folder):
        options = [
            "--prefix",
            folder,
            "--save-exact",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
        ]
        _run(
            conda(NODE) / "npm",
            "install",
            *options,
            *packages,
            env={**os.environ, "PATH": node_path()},
        )

    return _once("npm", packages, add) / "node_modules"


def source(requirement, sha256):
    """The folder that a source distribution unpacks to."""

    def add(folder):
        (folder / "wanted.txt").write_text(f"{requirement} --hash=sha256:{sha256}")
        name = requirement.partition("==")[0]
        options = [
            "--no-deps",
            "--no-binary",
            name,
            "--dest",
            folder,
            "--requirement",
            folder / "wanted.txt",
        ]
        _run(sys.executable, "-m", "pip", "download", *options)
        shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder, filter="data")

    return next(path for path in _once("source", [requirement], add).iterdir() if path.is_dir())


def debian(*packages):
    """The folder that Debian packages unpack to, for a program that conda-forge lacks.

    They are not pinned, because Debian keeps only the newest version. Nothing is installed.
    """

    def add(folder):
        with tempfile.TemporaryDirectory() as lists:
            apt = ["apt-get", "-o", f"Dir::State::Lists={lists}", "-o", f"Dir::Cache={lists}"]
            _run(*apt, "update")
            _run(*apt, "download", *packages, cwd=folder)
        for archive in folder.glob("*.deb"):
            _run("dpkg-deb", "--extract", archive, folder)

    return _once("debian", packages, add)


def node_path():
    return f"{conda(NODE)}{os.pathsep}{os.environ['PATH']}"


def conda(spec):
    """The `bin` folder of a conda-forge package. It is kept beside OPA, in the user's cache."""
    with ThreadPoolExecutor(1) as thread:  # The caller may be in an event loop already.
        return thread.submit(asyncio.run, install(spec)).result() / "bin"


def _once(registry, names, add):
    name = re.sub(r"[^\w.]+", "-", " ".join([registry, *names]))
    folder = TOOLS / name
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # The marker holds the folder's path, because an installation breaks when it is moved.
        marker = folder / ".complete"
        if not marker.exists() or marker.read_text() != str(folder):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            add(folder)
            marker.write_text(str(folder))
    return folder


def _run(*command, env=None, cwd=None):
    done = subprocess.run(
        command,
        env=env,
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}")
