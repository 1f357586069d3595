"""Reads which package a command launches, from the options of npx, uvx, docker and the like."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from pratique.core.descriptors import Key, Kind


@dataclass(frozen=True)
class Launcher:
    """Describes a family of commands that download a package and run it."""

    registry: str
    commands: tuple[str, ...]
    naming: tuple[str, ...]
    """The options whose value is the package."""
    switches: str
    """A pattern for the options that take no value."""
    valued: str
    """A pattern for the options that take the next word."""


_LAUNCHERS = (
    Launcher(
        "npm",
        ("npx", "bunx", "npm exec", "pnpm dlx", "yarn dlx"),
        ("-p", "--package"),
        r"-[yqsdf]+|--(no|no-.*|yes|quiet|silent|verbose|bun|force|offline|prefer-\w+|ignore-\w+"
        r"|(legacy|strict)-peer-deps|foreground-scripts|workspaces|include-workspace-root)",
        r"-[cwC]|--(call|cache|(@.+:)?registry|(user|global)config|prefix|workspace|loglevel|tag"
        r"|before|node-options|(script-)?shell|(https-)?proxy|cafile|omit|include|allow-build)",
    ),
    Launcher(
        "pypi",
        ("uvx", "uv tool run"),
        ("--from",),
        r"-[qvnU]+|--(no-(?!.*-package$).*|isolated|lfs|upgrade|reinstall|refresh|offline|quiet"
        r"|verbose|compile-bytecode|managed-python|system-certs|native-tls|require-build-hashes)",
        r"-[wcbifPCp]|--(with(-editable|-requirements)?|(build-)?constraints?|overrides?|env-file"
        r"|python(-platform|-preference)?|torch-backend|(default-)?index|(extra-)?index-url"
        r"|find-links|(index|fork)-strategy|keyring-provider|.*-package|upgrade-group|resolution"
        r"|prerelease|exclude-newer|link-mode|config-(settings?|file)|cache-dir|color|directory"
        r"|project|allow-insecure-host)",
    ),
    Launcher(
        "pypi",
        ("pipx run",),
        ("--spec",),
        r"-[qve]+|--(no-cache|quiet|verbose|editable|system-site-packages|fetch-missing-python)",
        r"-i|--(python|index-url|pip-args|with)",
    ),
    Launcher(
        "container",
        ("docker run", "podman run", "docker container run"),
        (),
        r"-[itdqP]+|--(rm|init|interactive|tty|detach|privileged|read-only|quiet|publish-all"
        r"|no-.*|sig-proxy|oom-kill-disable|use-api-socket|disable-content-trust|replace)",
        r"-[itdqP]*[acehlmpuvw]|--(env(-file)?|volumes?(-.*)?|mount|tmpfs|name|net(work.*)?|pull"
        r"|publish|expose|user(ns)?|workdir|entrypoint|platform|label(-file)?|add-host|hostname"
        r"|dns.*|cap-.*|security-opt|memory.*|cpu.*|gpus|device.*|group-add|ip[6c]?|pid(s-limit)?"
        r"|log-.*|restart|runtime|shm-size|stop-.*|sysctl|ulimit|attach|health-.*|cgroup.*|link)",
    ),
)
_SPEC = {
    "npm": re.compile(r"((?:@[\w.-]+/)?\w[\w.-]*)(?:@([^/:]+))?"),
    "pypi": re.compile(r"(\w[\w.-]*(?:\[[\w,. -]+\])?)(?:(?:@|==)([\w.!+*-]+)| *([<>~!][^/]*))?"),
    "container": re.compile(r"(\w[\w.:/-]*)(?:@(.+))?"),
}
_EXACT = {
    "npm": r"\d+\.\d+\.\d+([-+][\w.+-]+)?",
    "pypi": r"\d[\w.!+-]*",
    "container": r"sha256:[0-9a-f]{64}",
}


@dataclass(frozen=True)
class Package:
    """Describes the package that word number `place` of `command` names."""

    registry: str
    name: str
    version: str | None
    """The version as it was written. For a container it is the digest."""
    command: tuple[str, ...]
    place: int
    launcher: str
    """The launcher's words without a folder, such as `npx` or `uv tool run`."""
    options: tuple[tuple[str, ...], ...]
    """The launcher's options. Each is a name, followed by its value if it has one."""
    operands: int
    """The number of the first word after the launcher's options."""
    obstacle: str | None = None
    """Why the package can't be pinned by looking up its name, if it can't."""

    @property
    def floats(self) -> bool:
        """Return whether a later launch could run different code."""
        is_commit = re.search(r"[@#][0-9a-f]{40}\b", self.name)
        return not (is_commit or re.fullmatch(_EXACT[self.registry], self.version or ""))

    @property
    def spec(self) -> str:
        """Return the name and version as the launcher takes them."""
        if not self.version:
            return self.name
        if self.registry != "npm" and self.version[0] in "<>~!":
            return self.name + self.version
        return self.name + ("==" if self.registry == "pypi" else "@") + self.version

    @property
    def project(self) -> str:
        """Return a Python package's name in its normal form, without extras."""
        return canonicalize_name(self.name.partition("[")[0])

    @property
    def repository(self) -> str:
        """Return a container image's name without its tag."""
        return re.sub(r":[^/]*$", "", self.name)

    def is_pinned_by(self, key: Key) -> bool:
        """Return whether a pin has this package's name. PyPI may spell a version its own way."""
        if key.kind is Kind.PACKAGE and self.registry == "pypi":
            name, _, version = key.name.partition("==")
            with suppress(InvalidSpecifier, InvalidVersion):
                wanted = Specifier(f"=={self.version}")
                return name == self.name and wanted.contains(version, prereleases=True)
        return key == (Kind.PACKAGE, self.spec)

    def at(self, version: str | None) -> "Package":
        """Return this package at another version, with its command changed to match."""
        command = list(self.command)
        option = re.match(r"--[\w-]+=", command[self.place])
        command[self.place] = (option[0] if option else "") + replace(self, version=version).spec
        return replace(self, version=version, command=tuple(command))

    def given(self, names: str) -> list[str]:
        """Return the options whose names match a pattern, each as one word."""
        return ["=".join(each) for each in self.options if re.fullmatch(names, each[0])]

    def values(self, names: str) -> list[str]:
        """Return the values of the options whose names match a pattern."""
        return [option.partition("=")[2] for option in self.given(names)]


def find(command: Sequence[str]) -> Package | None:
    """Return the package that the command names, or None if it names none or a local path."""
    words = [Path(command[0]).name, *command[1:]] if command else []
    for launcher in _LAUNCHERS:
        for start in launcher.commands:
            if words[: len(start.split())] == start.split():
                return _package(tuple(command), launcher, start)
    return None


def _package(command: tuple[str, ...], launcher: Launcher, start: str) -> Package | None:
    position, place, obstacle = len(start.split()), None, None
    options: list[tuple[str, ...]] = []
    while position < len(command) - 1 and command[position].startswith("-"):
        word, following = command[position : position + 2]
        name = word.partition("=")[0]
        if name in launcher.naming:
            place = place or position + (name == word)
        is_valued = name in launcher.naming or re.fullmatch(launcher.valued, name)
        is_switch = re.fullmatch(f"--|{launcher.switches}", name) or following.startswith("-")
        if name != word or (is_switch and not is_valued):
            options.append(tuple(word.split("=", 1)))
            position += 1
            continue
        if not is_valued and not place:
            obstacle = (
                f"pratique does not know whether {name} takes a value, and so which word is the "
                "package. Write the version into the command yourself"
            )
            if _is_exact(following, launcher) or position + 2 == len(command):
                place = position + 1
        options.append((word, following))
        position += 2
    if start == "npm exec" and ("--",) not in options:
        later, named = _later_options(command, position, launcher)
        options, place = options + later, place or named
    place = place or position
    if place >= len(command):
        return None
    spec = re.sub(r"\A--[\w-]+=", "", command[place])
    if spec.startswith((".", "/", "~", "${", "file:", "-")) and not obstacle:
        return None
    match = _SPEC[launcher.registry].fullmatch(spec)
    name, *versions = match.groups() if match else (spec,)
    if not match:
        obstacle = obstacle or "only a commit's full hash can pin a repository"
    version = next(filter(None, versions), None)
    return Package(
        launcher.registry, name, version, command, place, start, tuple(options), position, obstacle
    )


def _later_options(
    command: tuple[str, ...], position: int, launcher: Launcher
) -> tuple[list[tuple[str, ...]], int | None]:
    """Return the options after the name, and the place of the package if one of them names it.

    Unlike npx, `npm exec` reads its own options there too, until `--`.
    """
    options, place = [], None
    for at, word in enumerate(command[position:], position):
        name = word.partition("=")[0]
        if word == "--":
            break
        if name in launcher.naming:
            place = place or at + (name == word)
        is_valued = name in launcher.naming or re.fullmatch(launcher.valued, name)
        if is_valued and name == word:
            options.append(command[at : at + 2])
        elif is_valued or re.fullmatch(launcher.switches, name):
            options.append(tuple(word.split("=", 1)))
    return options, place


def _is_exact(word: str, launcher: Launcher) -> bool:
    return bool(re.fullmatch(rf".+(@|==){_EXACT[launcher.registry]}", word))
