"""Installs a package with npm or uv, unless its bytes differ from the pinned hashes.

None of the package's code runs before its hash is checked, not even a script that builds it. Its
dependencies are resolved as of the moment of its approval.
"""

import base64
import hashlib
import re
import tarfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pratique.core import strictjson
from pratique.core.descriptors import Descriptor, Form
from pratique.core.jsonrpc import member
from pratique.runtime.launchers import Package
from pratique.runtime.packages import Launch, ToolFailed, Unresolved

LAUNCHERS = {"npx", "npm exec", "uvx", "uv tool run"}

_NEEDS_THE_LAUNCHER = {
    "npm": r"-[cwC]|--(call|workspaces?|prefix|node-options|(script-)?shell|allow-scripts"
    r"|no|no-install)",
    "pypi": r"--(env-file|directory|project|lfs|no-(build|binary)-package)",
}
"""Matches the options that change how the program is started, or that only the launcher knows."""
_NPM_DEFAULTS = [
    "--no-audit",
    "--no-update-notifier",
    # With no network, npm would wait for over a minute before it gave up.
    "--fetch-retry-mintimeout=250",
    "--fetch-retry-maxtimeout=500",
]
_UV_PYTHON = r"-p|--python"
_UV_OF_THE_ENVIRONMENT = (
    rf"{_UV_PYTHON}|--(python-preference|(no-)?managed-python|no-python-downloads|no-config"
    r"|config-file|cache-dir|no-cache|offline|system-certs|native-tls)"
)
_UV_OF_DEPENDENCIES = r"-c|--(constraints?|overrides?)"
_UV_NOT_PASSED_ON = (
    rf"{_UV_PYTHON}|{_UV_OF_DEPENDENCIES}|-[wP]|-[qvU]+"
    r"|--(|from|with(-editable|-requirements)?|isolated|no-env-file|quiet|(upgrade|reinstall).*)"
)
_COMPUTED = re.compile(r"(?:Computed:|but got) (sha\d+[:-][\w+/=]+)")
"""Matches where uv or npm says which hash a download had."""


class Mismatch(Unresolved):
    """Raised when a download differs from its pin. `found` has the hash that it had."""

    def __init__(self, pinned: Descriptor, computed: str) -> None:
        super().__init__(f"{pinned.name} differs from its pinned hash")
        self.found = replace(pinned, body=pinned.body | {"hashes": [computed]})


def can_install(package: Package) -> bool:
    """Return whether pratique can install the package and start it as its launcher would."""
    return (
        package.launcher in LAUNCHERS
        and not package.obstacle
        and not package.given(_NEEDS_THE_LAUNCHER[package.registry])
        and bool(_operands(package))
    )


def program(package: Package, root: Path) -> tuple[Path, list[str]]:
    """Return the folder of an installation's programs, and the command that the launcher runs."""
    programs = root / ("node_modules/.bin" if package.registry == "npm" else "bin")
    name, *arguments = _operands(package)
    if package.place == package.operands:
        name = _npm_program(package, root) if package.registry == "npm" else package.name
        name = name.partition("[")[0]
        if not (programs / name).exists():
            raise Unresolved(f"{package.spec} has no program named {name}")
    return programs, [name, *arguments]


def _operands(package: Package) -> list[str]:
    """Return the program and its arguments, or nothing if npm's options are among them."""
    words = list(package.command[package.operands :])
    if package.launcher == "npm exec" and ("--",) not in package.options:
        end = words.index("--") if "--" in words else len(words)
        if any(word.startswith("-") for word in words[:end]):
            return []
        del words[end : end + 1]
    return words if words and not words[0].startswith("-") else []


def _npm_program(package: Package, root: Path) -> str:
    """Return the package's only program, or else the one with the package's name."""
    manifest = root / "node_modules" / package.name / "package.json"
    programs = member(strictjson.loads(manifest.read_bytes()), "bin")
    name = next(iter(programs)) if len(set(programs.values())) == 1 else package.name
    return name.rpartition("/")[2]


@dataclass(frozen=True)
class Installer:
    package: Package
    launch: Launch
    form: Form
    root: Path
    """The folder to install in. Downloads are kept beside it."""
    log: Callable[[str], None]

    async def install(self) -> None:
        """Raise `Mismatch` if the bytes are not the pinned ones, and else `Unresolved`."""
        if self.package.registry == "npm":
            await self._with_npm()
            return
        try:
            await self._with_uv(self.package.given(_UV_OF_THE_ENVIRONMENT))
        except ToolFailed as failure:
            # uvx too looks for a newer Python if the package needs one.
            needed = re.search(r"(?:requires|depends on) Python ?(>=[\d.]*\d)", failure.printed)
            if not needed or self.package.given(_UV_PYTHON):
                raise
            options = self.package.given(_UV_OF_THE_ENVIRONMENT)
            await self._with_uv([*options, "--clear", f"--python={needed[1]}"])

    async def _with_npm(self) -> None:
        package, root = self.package, self.root
        given = package.given(r"(?!(-p|--package|--)$).*")
        options = [*_NPM_DEFAULTS, *given, "--loglevel=error"]
        destination = f"--pack-destination={root.parent}"
        pack = ["npm", "pack", *options, "--ignore-scripts", destination, package.spec]
        await self._download(*pack, is_pinned=True)
        [tarball] = root.parent.glob("*.tgz")
        self._require_pinned(tarball.read_bytes())

        # `--prefix` would make npm overlook the global settings and those of the upstream's cwd,
        # which may name a private registry.
        root.mkdir()
        settings = await self.launch.run("npm", "config", "get", "globalconfig", *options)
        if self.launch.folder:
            project = Path((await self.launch.run("npm", "prefix")).strip())
            (root / ".npmrc").symlink_to(project / ".npmrc")
        options += [f"--globalconfig={settings.strip()}", f"--prefix={root}"]
        others = package.values("-p|--package")[1:]
        manifest = {"dependencies": {package.name: f"file:../{tarball.name}"}}
        (root / "package.json").write_bytes(strictjson.dumps(manifest))
        install = ["npm", "install", *options, "--package-lock", *self._as_of("--before")]
        if _has_shrinkwrap(tarball):
            await self._download(*install, "--package-lock-only")
            _obey_shrinkwrap(root / "package-lock.json", package.name)
        await self._download(*install, *others)
        (root / ".npmrc").unlink(missing_ok=True)

    def _require_pinned(self, content: bytes) -> None:
        """Compare a tarball with the strongest hash in npm's `integrity`, or with its `shasum`."""
        pinned = " ".join(self.form.descriptor.body["hashes"]).split()
        for name in ("sha512", "sha384", "sha256", "sha1"):
            if wanted := {each for each in pinned if each.startswith(name)}:
                if wanted & {
                    _integrity(name, content),
                    f"sha1:{hashlib.sha1(content).hexdigest()}",
                }:
                    return
                break
        raise Mismatch(self.form.descriptor, _integrity("sha512", content))

    async def _with_uv(self, environment: Sequence[str]) -> None:
        package, body = self.package, self.form.descriptor.body
        await self.launch.run("uv", "venv", "--no-project", *environment, str(self.root))
        options = package.given(rf"(?!({_UV_NOT_PASSED_ON})$).*")
        install = ["uv", "pip", "install", f"--python={self.root}", *options]

        # The package goes first and alone, because uv requires a hash of everything or of nothing.
        spec = f"{package.name}=={body['version']}"
        requirement = " ".join([spec, *(f"--hash={each}" for each in body["hashes"])])
        await self._download(
            *install, "--no-deps", "--require-hashes", "-r", "-", given=requirement, is_pinned=True
        )

        install += [
            *package.given(_UV_OF_DEPENDENCIES),
            *(f"--editable={each}" for each in package.values("--with-editable")),
            *(f"--requirements={each}" for each in package.values("--with-requirements")),
            spec,
        ]
        for listed in package.values("-w|--with"):
            install += re.split(r", *(?=[A-Za-z])(?![^\[]*\])", listed)
        try:
            await self._download(*install, *self._as_of("--exclude-newer"))
        except ToolFailed as failure:
            if "missing an upload date" not in failure.printed:
                raise
            self.log("Its index gives no dates, so its newest dependencies are installed.")
            await self._download(*install)

    def _as_of(self, option: str) -> list[str]:
        """Return the option that hides later releases, unless the command has a date of its own."""
        is_dated = self.form.approved_at and not self.package.given(option)
        return [f"{option}={self.form.approved_at}"] if is_dated else []

    async def _download(self, *command: str, given: str = "", is_pinned: bool = False) -> None:
        """Run a tool. What is approved comes from the tool's cache if it can, with no network."""
        cached = (*command, "--prefer-offline" if self.package.registry == "npm" else "--offline")
        attempts = [cached, command] if self.form.approved_at else [command]
        # The cache may not know of all that the command's own date admits.
        if self.package.given("--before|--exclude-newer"):
            attempts.reverse()
        failures = {}
        for attempt in attempts:
            try:
                await self.launch.run(*attempt, given=given)
            except ToolFailed as failure:
                failures[attempt] = failure
            else:
                return
        computed = _COMPUTED.search(failures[command].printed)
        if computed and is_pinned:
            raise Mismatch(self.form.descriptor, computed[1])
        raise failures[command]


def _has_shrinkwrap(tarball: Path) -> bool:
    with suppress(tarfile.TarError), tarfile.open(tarball) as archive:
        return any(name.partition("/")[2] == "npm-shrinkwrap.json" for name in archive.getnames())
    return False


def _obey_shrinkwrap(lock: Path, name: str) -> None:
    """Make npm use the package's own lock file, which it hears of only from a registry."""
    content, place = strictjson.loads(lock.read_bytes()), f"node_modules/{name}"
    entries = content["packages"]
    content["packages"] = {"": entries[""], place: entries[place] | {"hasShrinkwrap": True}}
    lock.write_bytes(strictjson.dumps(content))


def _integrity(algorithm: str, content: bytes) -> str:
    return f"{algorithm}-{base64.b64encode(hashlib.new(algorithm, content).digest()).decode()}"
