"""Finds the data that a server has written beside its package, and copies it.

No code is copied or run from the old folder, nothing in it is changed, and whatever is replaced in
the new folder is saved first.
"""

import filecmp
import hashlib
import math
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pratique.runtime.launchers import Package
from pratique.runtime.packages import Launch

BACKUPS = ".pratique/backups"

_OF_THE_INSTALLER = re.compile(
    r"(bin|lib64)/.*|pyvenv\.cfg|CACHEDIR\.TAG|\.gitignore|\.lock|concurrency\.lock"
    r"|(.*/)?(\.?package-lock\.json|(__pycache__|\.bin|[^/]*\.dist-info)/.*|_virtualenv\.\w+)"
)
_CODE = re.compile(
    r"(?i).*\.([cm]?[jt]sx?|node|wasm|py[cdwz]?|pth|egg(-link)?|so(\.[\d.]+)?|dylib|sh|jar)"
    r"|package\.json|\.npmrc"
)
_PROGRAM_STARTS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_PYTHON_FOLDER = re.compile(r"\Alib/(python|pypy)[\d.]+t?/")


@dataclass(frozen=True)
class Installation:
    """Describes one folder in which a launcher has installed a package."""

    root: Path

    @classmethod
    def at(cls, folder: Path) -> "Installation":
        return cls(folder.resolve())

    @property
    def installed(self) -> float:
        """Return when the installer wrote its last record, which it does after the files in it."""
        records = [
            *self.root.glob("node_modules/.package-lock.json"),
            *self.root.glob("lib/*/site-packages/*.dist-info/RECORD"),
        ]
        return max((each.stat().st_mtime for each in records), default=math.inf)

    def written(self) -> dict[str, Path]:
        """Return the files that were written after the installation, by their relative paths."""
        installed = self.installed
        found = {}
        for folder, _, names in os.walk(self.root):
            for path in (Path(folder, name) for name in names):
                name = path.relative_to(self.root).as_posix()
                if name == "package.json" or _OF_THE_INSTALLER.fullmatch(name):
                    continue
                # When npx updates a package in place, it keeps what lies outside node_modules.
                is_outside = not name.startswith(("node_modules/", "lib/"))
                is_plain = path.is_file() and not path.is_symlink()
                is_new = is_plain and path.stat().st_mtime > installed
                if is_new or (is_plain and is_outside and (self.root / "node_modules").is_dir()):
                    found[_PYTHON_FOLDER.sub("lib/python/", name)] = path
        return found

    def data(self) -> dict[str, Path]:
        return {name: path for name, path in self.written().items() if not _is_code(path)}

    def dependents(self, project: str) -> set[str]:
        """Return the names of the Python packages here that always require this one."""
        name = project.replace("-", "[-_.]+")
        requires = re.compile(rf"(?im)^Requires-Dist: {name}(?![\w.-]|.*\bextra *==)")
        return {
            path.parent.name.partition("-")[0].lower()
            for path in self.root.glob("lib/*/site-packages/*.dist-info/METADATA")
            if requires.search(path.read_text(errors="replace"))
        }

    def could_be_from(self, source: "Installation", project: str) -> bool:
        """Return false for the folder of another tool, which only depends on this package."""
        return source.dependents(project) <= self.dependents(project)

    def path(self, name: str) -> Path:
        """Return where a file belongs here. The version of Python may differ from the source's."""
        python = next(self.root.glob("lib/*/site-packages"), None)
        if python and name.startswith("lib/python/"):
            return python.parent / name.removeprefix("lib/python/")
        return self.root / name


def copy_data(source: Installation, target: Installation, backups: Path) -> Iterator[str]:
    """Give the target the source's data, and yield notes on what was done."""
    written, present = source.written(), target.data()
    data = {
        name: path
        for name, path in source.data().items()
        # Node.js would load a file with no extension in place of the module of that name.
        if path.suffix or not any(target.path(name + end).exists() for end in (".js", ".json"))
    }
    # The files of a database belong together, so none of the target's may stay among the copies.
    stale = {name: path for name, path in present.items() if not source.path(name).exists()}
    replaced = stale | {
        name: target.path(name)
        for name, path in data.items()
        if target.path(name).exists() and not filecmp.cmp(path, target.path(name), shallow=False)
    }
    if replaced:
        yield f"The files that its data replaces are saved in {save(replaced, backups)}"
    for name, path in data.items():
        destination = target.path(name)
        if not destination.resolve().is_relative_to(target.root.resolve()):
            raise OSError(f"{destination} is a link that leads out of the installation")
        destination.parent.mkdir(parents=True, exist_ok=True)
        # A new file is renamed into place, because uv's files are hard links into its cache.
        draft = destination.with_name(f".{destination.name}.copy")
        draft.unlink(missing_ok=True)
        draft.touch(path.stat().st_mode & 0o666)
        shutil.copyfile(path, draft)
        draft.replace(destination)
    for path in stale.values():
        path.unlink()
    yield f"Its data ({_listed(data)}) is copied from {source.root} to {target.root}"
    if code := {name: path for name, path in written.items() if name not in data}:
        yield f"Code is never copied, so this stays behind: {_listed(code)}"


def save(files: dict[str, Path], backups: Path) -> Path:
    folder = backups / f"{time.time_ns()}-data"
    for name, path in files.items():
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, folder / name)
    return folder


def _listed(files: dict[str, Path]) -> str:
    names = sorted(path.name for path in files.values())
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")


def _is_code(path: Path) -> bool:
    with path.open("rb") as stream:
        return bool(_CODE.fullmatch(path.name)) or stream.read(4).startswith(_PROGRAM_STARTS)


async def npx_installation(package: Package, launch: Launch) -> Installation:
    """Return npx's folder, which it names by a hash of the packages as the command spells them."""
    options = package.given("--(cache|userconfig)")
    cache = Path((await launch.run("npm", "config", "get", "cache", *options)).strip())
    spelling = "\n".join(sorted(map(launch.expand, npm_specs(package)), key=str.lower))
    name = hashlib.sha512(spelling.encode()).hexdigest()[:16]
    return Installation.at(cache / "_npx" / name)


async def cached_with_data(package: Package, launch: Launch) -> list[Installation]:
    """Return the launcher's installations that hold data, with the most recently written first."""
    if package.registry == "npm":
        found = await npx_installation(package, launch)
        return [found] if found.data() else []
    options = package.given("--(cache-dir|config-file|no-config)")
    cache = Path((await launch.run("uv", "cache", "dir", *options)).strip())
    return _uv_installations(package, cache)


def _uv_installations(package: Package, cache: Path) -> list[Installation]:
    """Search uv's cache, in which each set of versions, dependencies included, has a folder."""
    version = r"\d.*" if package.floats else re.escape(package.version or "")
    record = re.compile(rf"(?i){package.project.replace('-', '[-_.]+')}-{version}\.dist-info")
    return with_data(
        Installation.at(root)
        for root in cache.glob("environments-v*/*/*")
        if any(record.fullmatch(each.name) for each in root.glob("lib/*/site-packages/*"))
    )


def with_data(installations: Iterable[Installation]) -> list[Installation]:
    """Return those that hold data, with the most recently written first."""
    changed = {
        each: max(path.stat().st_mtime_ns for path in data.values())
        for each in installations
        if (data := each.data())
    }
    return sorted(changed, key=changed.__getitem__, reverse=True)


def npm_specs(package: Package) -> list[str]:
    return package.values("-p|--package") or [package.spec]
