"""Looks up the exact version and the hashes of the package that a command launches.

The look-up uses the launcher's own tool, with the launch's registry settings and folder, so that it
sees the same private registry or mirror.
"""

import asyncio
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pratique.core import strictjson
from pratique.core.descriptors import Descriptor, Form, Kind, Pins
from pratique.core.jsonrpc import member
from pratique.core.masking import mask
from pratique.core.text import one_line
from pratique.net.children import inherited_environment
from pratique.runtime.isolation import isolated
from pratique.runtime.launchers import Package, find
from pratique.workspace.access import StaticCredentialSettings
from pratique.workspace.context import UpstreamContext
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import UpstreamSettings

TIMEOUT = 300

REGISTRY_VARIABLE = re.compile(
    r"(?i:npm_config_(registry|userconfig))"
    r"|(UV|PIP)_(DEFAULT_INDEX|INDEX|(EXTRA_)?INDEX_URL|FIND_LINKS|NO_INDEX|CONFIG_FILE)"
)
"""Matches the environment variables that choose where a launcher gets its packages."""
_ACCESS_VARIABLE = re.compile(
    r"(?i:npm_config_(@.+:registry|//.+|_auth|(https[-_]|no)?proxy|ca|cafile|strict[-_]ssl))"
    r"|\w*TOKEN|UV_INDEX_\w+_(USERNAME|PASSWORD)|(?i:(https?|all|no)_proxy)"
    r"|SSL_(CERT_FILE|CERT_DIR|CLIENT_CERT)|NODE_EXTRA_CA_CERTS|UV_(NATIVE_TLS|SYSTEM_CERTS)"
)
"""Matches the variables for a scope's registry, and for credentials, proxies and certificates."""
_NPM_SOURCES = r"--((@.+:)?registry|(user|global)config|prefix|before|cafile|(https-)?proxy)"
_PYPI_SOURCES = (
    r"-[ifp]|--((default-|no-)?index|(extra-)?index-url|find-links|index-strategy|python"
    r"|config-file|no-config|prerelease|exclude-newer|system-certs|native-tls|keyring-provider)"
)


class Unresolved(Exception):
    """Raised when a package can't be pinned to an exact version. The message says why."""


class ToolFailed(Unresolved):
    """Raised when npm or uv fails. `printed` is all that it said, and may hold secrets."""

    def __init__(self, message: str, printed: str) -> None:
        super().__init__(message)
        self.printed = printed


@dataclass(frozen=True)
class Launch:
    """Holds a command with its variables and its folder, all of which may hold references."""

    command: Sequence[str]
    env: Mapping[str, str]
    cwd: str | None
    references: References
    approved: Sequence[Form] = ()
    """The approved forms of its package, with the newest first. A host's own launch has none."""
    context: UpstreamContext | None = None
    """The upstream whose sandbox or confinement the tools run in, if any."""

    @classmethod
    def of(
        cls, upstream: UpstreamSettings, references: References, pins: Pins | None = None
    ) -> "Launch":
        credential = upstream.credential
        secrets = credential.env if isinstance(credential, StaticCredentialSettings) else {}
        command = upstream.command or ()
        package = find(command)
        approved = [
            form
            for key, pin in (pins or {}).items()
            if package and package.is_pinned_by(key)
            for form in pin.forms.values()
        ]
        return cls(command, upstream.env | secrets, upstream.cwd, references, approved[::-1])

    def assuming(self, published: Descriptor) -> "Launch":
        """Return this launch with a package that is being reviewed taken as approved."""
        return replace(self, approved=[Form(published, "", "")])

    @property
    def package(self) -> Package | None:
        """Return the package that is downloaded, or None if the command runs only local code."""
        package = find(self.command)
        with suppress(Unresolved):
            if package and package.floats and self._is_installed(package):
                return None
        return package

    @property
    def folder(self) -> Path | None:
        if self.cwd is None:
            return None
        return self.references.root / os.path.expanduser(self.expand(self.cwd))

    @property
    def environment(self) -> dict[str, str]:
        """Return the command's environment, less any secret of the server's that is missing."""
        environment = inherited_environment()
        for name, value in self.env.items():
            try:
                environment[name] = self.expand(value)
            except Unresolved:
                if REGISTRY_VARIABLE.fullmatch(name):
                    raise
        # It could make npm load the server's code, outside the server's sandbox.
        environment.pop("NODE_OPTIONS", None)
        return environment

    def approves(self, published: Descriptor) -> bool:
        return any(published == each.descriptor for each in self.approved)

    def for_lookup(self) -> "Launch":
        """Return this launch without the paths and variables that choose which code runs.

        A look-up may happen before anybody has approved the command, and outside its sandbox.
        """
        env = {
            name: value
            for name, value in self.env.items()
            if REGISTRY_VARIABLE.fullmatch(name) or _ACCESS_VARIABLE.fullmatch(name)
        }
        return replace(self, command=[Path(self.command[0]).name], env=env)

    def expand(self, text: str) -> str:
        try:
            return self.references.expand(text)
        except MissingSecret as missing:
            raise Unresolved(str(missing)) from None

    def tool(self, name: str) -> str:
        """Return the path of a tool in the launcher's folder, or its name if it is not there."""
        launcher = self.expand(self.command[0])
        found = shutil.which(launcher, path=self.environment.get("PATH"))
        sibling = Path(found or launcher).with_name(name)
        return str(sibling) if sibling.is_absolute() and sibling.exists() else name

    async def run(self, tool: str, *arguments: str, given: str = "") -> str:
        """Run one of the launcher's tools as the launch would, and return what it prints."""
        pipe = asyncio.subprocess.PIPE
        command = [self.tool(tool), *map(self.expand, arguments)]
        async with AsyncExitStack() as stack:
            empty = stack.enter_context(tempfile.TemporaryDirectory())
            folder = self.folder or Path(empty)
            # npx obeys a project's .npmrc. uvx ignores a project's settings, so `uv pip` must too.
            env = self.environment | ({"UV_PROJECT": "/"} if tool == "uv" else {})
            files: list[int] = []
            try:
                if self.context:
                    isolation = isolated(self.context, command, folder, env)
                    command, files = await stack.enter_async_context(isolation)
                process = await asyncio.create_subprocess_exec(
                    *command,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=pipe,
                    cwd=folder,
                    env=env,
                    pass_fds=files,
                    start_new_session=True,
                )
            except (OSError, ValueError):
                raise Unresolved(f"{tool} is not installed, or can't be started") from None
            try:
                async with asyncio.timeout(TIMEOUT):
                    stdout, stderr = await process.communicate(given.encode())
            except TimeoutError:
                raise Unresolved(f"{tool} did not answer within {TIMEOUT} s") from None
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    await process.wait()
        if process.returncode:
            said = printed = " ".join(stderr.decode(errors="replace").split())
            for value in (*self.env.values(), *arguments):
                with suppress(MissingSecret):
                    said = mask(said, self.references.secrets(value))
            raise ToolFailed(f"{tool} failed: {one_line(said, 200)}", printed)
        return stdout.decode(errors="replace")

    def _is_installed(self, package: Package) -> bool:
        """Return whether the launcher runs an installed program, and not the registry's."""
        if package.registry == "container" or package.version == "latest":
            return False
        environment = self.environment
        if package.registry == "pypi":
            data = environment.get("XDG_DATA_HOME") or Path.home() / ".local/share"
            tools = Path(environment.get("UV_TOOL_DIR") or Path(data, "uv/tools"))
            is_reused = package.launcher != "pipx run" and not package.given("--isolated")
            return is_reused and os.path.isdir(tools / package.project)
        if {"--no", "--no-install", "--yes=false"} & set(package.given(".*")):
            return True
        if package.launcher.endswith("dlx"):
            return False
        program = shutil.which(package.name, path=environment.get("PATH"))
        is_global = program and os.path.islink(program) and "node_modules" in os.readlink(program)
        prefix = Path(self.tool("npm")).parent.parent
        return bool(
            is_global
            or (prefix.is_absolute() and os.path.isdir(prefix / "lib/node_modules" / package.name))
            or (self.folder and is_in_project(package, self.folder))
        )


def is_in_project(package: Package, folder: Path) -> bool:
    """Return whether npx, started in `folder`, finds the program in the project."""
    for each in (folder, *folder.parents):
        if any(os.path.lexists(each / "node_modules" / at / package.name) for at in (".bin", "")):
            return True
        with suppress(OSError, ValueError):
            manifest = member(strictjson.loads((each / "package.json").read_bytes()))
            name = str(manifest.get("name")).split("/")[-1]
            if "bin" in manifest and package.name in (name, *member(manifest, "bin")):
                return True
    return False


async def resolve(package: Package, launch: Launch) -> tuple[Package, Descriptor]:
    """Return the package at an exact version, and a descriptor with its published hashes."""
    if package.obstacle and (package.floats or not package.version):
        raise Unresolved(package.obstacle)
    lookup = {"npm": _npm, "pypi": _pypi, "container": _container}[package.registry]
    try:
        version, hashes = await lookup(package, launch.for_lookup())
    except (ValueError, LookupError, TypeError):
        raise Unresolved("its registry has no such version") from None
    exact = package.at(version)
    if exact.floats or not hashes:
        raise Unresolved("its registry gave no exact version with a hash")
    body = {
        "registry": package.registry,
        "name": package.name,
        "version": version,
        "hashes": sorted(hashes),
    }
    return exact, Descriptor(Kind.PACKAGE, exact.spec, body)


async def _npm(package: Package, launch: Launch) -> tuple[str, list[str]]:
    wanted = f"{package.name}@{package.version or 'latest'}"
    sources = package.given(_NPM_SOURCES)
    printed = await launch.run("npm", "view", "--json", *sources, wanted, "version", "dist")
    found = strictjson.loads(printed.encode())
    matching = found if isinstance(found, list) else [found]
    newest = max(
        matching, key=lambda each: [int(part) for part in re.findall(r"\d+", each["version"])[:3]]
    )
    dist = member(newest, "dist")
    return newest["version"], [dist.get("integrity") or f"sha1:{dist['shasum']}"]


async def _pypi(package: Package, launch: Launch) -> tuple[str, list[str]]:
    wanted = package.name if package.version == "latest" else package.spec
    options = ["--quiet", "--no-deps", "--no-header", "--no-annotate", "--generate-hashes"]
    # uv would run an interpreter that is given by its path.
    sources = [
        each for each in package.given(_PYPI_SOURCES) if not re.match(r"(-p|--python)=.*[/$]", each)
    ]
    # It would also run the interpreter of a virtual environment in its working folder.
    launch = replace(launch, cwd=None)
    printed = await launch.run("uv", "pip", "compile", *options, *sources, "-", given=wanted)
    return re.findall(r"==(\S+)", printed)[0], re.findall(r"--hash=(\S+)", printed)


async def _container(package: Package, launch: Launch) -> tuple[str, list[str]]:
    if package.version and not package.floats:
        return package.version, [package.version]
    engine = package.launcher.split()[0]
    await launch.run(engine, "pull", "--quiet", package.name)
    printed = await launch.run(
        engine, "image", "inspect", "--format", "{{json .RepoDigests}}", package.name
    )
    repository = package.repository.removeprefix("docker.io/")
    digests = [each.partition("@") for each in strictjson.loads(printed.encode())]
    digest = next((digest for name, _, digest in digests if name.endswith(repository)), "")
    return digest, [digest]
