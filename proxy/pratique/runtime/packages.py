"""The package that a command launches, and what its registry publishes of it.

The launcher's own tool is asked, so that a private registry or mirror counts as it will at the launch.
"""

import asyncio
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from pratique.core import strictjson
from pratique.core.descriptors import Descriptor, Kind
from pratique.core.jsonrpc import member
from pratique.core.text import one_line

PATIENCE = 300

_LAUNCHERS = {
    "npm": (["npx"], ["bunx"], ["npm", "exec"], ["pnpm", "dlx"], ["yarn", "dlx"]),
    "pypi": (["uvx"], ["uv", "tool", "run"], ["pipx", "run"]),
    "container": (["docker", "run"], ["podman", "run"], ["docker", "container", "run"]),
}
_NAMING = {"npm": ("-p", "--package"), "pypi": ("--from", "--spec"), "container": ()}
_SWITCH = re.compile(
    r"-[yqitdnPUv]*[yqitdnPU]|--(no-.*|yes|quiet|silent|bun|rm|init|interactive|tty|detach|privileged|read-only"
    r"|isolated|offline|refresh|verbose|upgrade|native-tls|prefer-o\w+|ignore-\w+)|--|.*=.*"
)
"""Any other option takes the next word as its value."""
_SOURCE = ("--registry", "--index", "--default-index", "--index-url", "--extra-index-url", "--python")
_SPEC = {
    "npm": re.compile(r"((?:@[\w.-]+/)?\w[\w.-]*)(?:@([^/:]+))?"),
    "pypi": re.compile(r"(\w[\w.-]*(?:\[[\w,. -]+\])?)(?:(?:@|==)([\w.!+*-]+)| *([<>~!][^/]*))?"),
    "container": re.compile(r"(\w[\w.:/-]*)(?:@(.+))?"),
}
_EXACT = {"npm": r"\d+\.\d+\.\d+([-+][\w.+-]+)?", "pypi": r"\d[\w.!+-]*", "container": r"sha256:[0-9a-f]{64}"}


class Unresolved(Exception):
    pass


@dataclass(frozen=True)
class Package:
    registry: str
    name: str
    version: str | None
    """As it was written. A container's is its digest."""
    command: tuple[str, ...]
    place: int
    is_published: bool = True
    """False for a repository's URL, which only a commit can pin."""

    @property
    def floats(self) -> bool:
        if not self.is_published:
            return not re.search(r"[@#][0-9a-f]{40}\b", self.name)
        return not re.fullmatch(_EXACT[self.registry], self.version or "")

    @property
    def spelt(self) -> str:
        joint = "" if self.version is None or self.version[0] in "<>~!" else "==" if self.registry == "pypi" else "@"
        return self.name + ("@" if self.registry == "npm" and self.version else joint) + (self.version or "")

    def at(self, version: str | None) -> "Package":
        option, word = re.match(r"(--[\w-]+=)?", self.command[self.place]), replace(self, version=version).spelt
        command = (*self.command[: self.place], (option[0] if option else "") + word, *self.command[self.place + 1 :])
        return replace(self, version=version, command=command)


def find(command: Sequence[str]) -> Package | None:
    """None for a command that launches nothing from elsewhere."""
    words = [Path(command[0]).name, *command[1:]] if command else []
    for registry, launchers in _LAUNCHERS.items():
        for launcher in launchers:
            if words[: len(launcher)] == launcher and (place := _place(words, len(launcher), registry)):
                spec = re.sub(r"\A--[\w-]+=", "", words[place])
                if match := _SPEC[registry].fullmatch(spec):
                    version = next(filter(None, match.groups()[1:]), None)
                    return Package(registry, match[1], version, tuple(command), place)
                is_local = spec.startswith((".", "/", "~", "${", "file:"))
                return None if is_local else Package(registry, spec, None, tuple(command), place, is_published=False)
    return None


async def resolve(package: Package, launcher: str) -> tuple[Package, Descriptor]:
    """At an exact version, and with its published hashes. `launcher` is the command's first word, expanded."""
    if not package.is_published:
        raise Unresolved("only a commit's full hash can pin a repository")
    lookup = {"npm": _npm, "pypi": _pypi, "container": _container}[package.registry]
    try:
        version, hashes = await lookup(package, launcher)
    except (ValueError, LookupError, TypeError):
        raise Unresolved("its registry has no such version") from None
    exact = package.at(version)
    if exact.floats or not hashes:
        raise Unresolved("its registry gave no exact version with a hash")
    body = {"registry": package.registry, "name": package.name, "version": version, "hashes": sorted(hashes)}
    return exact, Descriptor(Kind.PACKAGE, exact.spelt, body)


def _place(words: list[str], start: int, registry: str) -> int | None:
    place = start
    while place < len(words) and words[place].startswith("-"):
        option, joined, _ = words[place].partition("=")
        if option in _NAMING[registry]:
            place += not joined
            break
        place += 1 if _SWITCH.fullmatch(words[place]) else 2
    return place if place < len(words) else None


async def _npm(package: Package, launcher: str) -> tuple[str, list[str]]:
    wanted = f"{package.name}@{package.version or 'latest'}"
    printed = await _run(_beside(launcher, "npm"), "view", "--json", *_sources(package), wanted, "version", "dist")
    found = strictjson.loads(printed.encode())
    matching = found if isinstance(found, list) else [found]
    newest = max(matching, key=lambda each: [int(part) for part in re.findall(r"\d+", each["version"])[:3]])
    dist = member(newest, "dist")
    return newest["version"], [dist.get("integrity") or f"sha1:{dist['shasum']}"]


async def _pypi(package: Package, launcher: str) -> tuple[str, list[str]]:
    wanted = package.name if package.version == "latest" else package.spelt
    options = ["--quiet", "--no-deps", "--no-header", "--no-annotate", "--generate-hashes", *_sources(package)]
    printed = await _run(_beside(launcher, "uv"), "pip", "compile", *options, "-", given=wanted)
    return re.findall(r"==(\S+)", printed)[0], re.findall(r"--hash=(\S+)", printed)


async def _container(package: Package, launcher: str) -> tuple[str, list[str]]:
    if package.version and not package.floats:
        return package.version, [package.version]
    await _run(launcher, "pull", "--quiet", package.name)
    printed = await _run(launcher, "image", "inspect", "--format", "{{json .RepoDigests}}", package.name)
    repository = re.sub(r":[^/]*$", "", package.name).removeprefix("docker.io/")
    digests = [each.partition("@") for each in strictjson.loads(printed.encode())]
    digest = next((digest for name, _, digest in digests if name.endswith(repository)), "")
    return digest, [digest]


def _sources(package: Package) -> list[str]:
    words = [
        part
        for word in package.command[1 : package.place]
        for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]
    return [f"{word}={value}" for word, value in pairwise(words) if word in _SOURCE]


def _beside(launcher: str, tool: str) -> str:
    sibling = Path(shutil.which(launcher) or launcher).with_name(tool)
    return str(sibling) if sibling.is_absolute() and sibling.exists() else tool


async def _run(*command: str, given: str = "") -> str:
    pipe, tool = asyncio.subprocess.PIPE, Path(command[0]).name
    with tempfile.TemporaryDirectory() as empty:
        try:
            process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=empty)
        except OSError:
            raise Unresolved(f"{tool} is not installed") from None
        try:
            stdout, stderr = await asyncio.wait_for(process.communicate(given.encode()), PATIENCE)
        except TimeoutError:
            raise Unresolved(f"{tool} did not answer within {PATIENCE} s") from None
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
    if process.returncode:
        said = " ".join(stderr.decode(errors="replace").split())
        raise Unresolved(f"{tool} failed: {one_line(said, 200)}")
    return stdout.decode(errors="replace")
