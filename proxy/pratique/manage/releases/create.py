"""Packs a workspace into a bundle, and signs a statement that describes the bundle."""

import asyncio
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from packaging.utils import canonicalize_name

import pratique
from pratique.core import strictjson
from pratique.core.descriptors import ORIGIN, Kind
from pratique.core.digests import bytes_digest, value_digest
from pratique.core.errors import UsageError
from pratique.core.strictjson import Object, spelt
from pratique.evidence import records
from pratique.keys import dsse
from pratique.manage.diagnose.capabilities import pairings
from pratique.manage.diagnose.probes import floating
from pratique.manage.policy.rego_tests import RegoResults, run_tests
from pratique.manage.releases.published import ENVELOPE, FOLDER
from pratique.manage.setup.literal_secrets import written_secrets
from pratique.policy.engine import require_opa
from pratique.releases.publications import PREDICATE, STATEMENT
from pratique.store import schema
from pratique.store.statements import timestamp_of
from pratique.workspace.bundle import pack
from pratique.workspace.files import replace_file
from pratique.workspace.folder import Workspace
from pratique.workspace.load import load_policies, load_release
from pratique.workspace.problems import BrokenWorkspace, Problem
from pratique.workspace.release import Release


def new_key() -> tuple[bytes, str]:
    """Return a new private key as PEM, and its public key as it is written in `trusted_keys`."""
    key = Ed25519PrivateKey.generate()
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()), dsse.public_name(key)


def read_key(path: Path | None) -> Ed25519PrivateKey:
    if path is None:
        raise UsageError(
            "Name the signing key with --key or PRATIQUE_RELEASE_KEY. "
            "To make one: pratique release keygen FILE"
        )
    with suppress(ValueError, TypeError):
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        if isinstance(key, Ed25519PrivateKey):
            return key
    raise UsageError(f"{path} is not an Ed25519 private key in PEM with no password.")


async def create_bundle(
    workspace: Workspace, key: Ed25519PrivateKey, folder: Path | None
) -> tuple[str, Path]:
    """Write the bundle and its statement, and return the release's digest and the bundle's path."""
    release = load_release(workspace)
    tested = await run_tests(release, load_policies(workspace, with_tests=True))
    if problems := list(_objections(release, tested)):
        raise BrokenWorkspace(*problems)
    subject = {"name": "release", "digest": {"sha256": release.digest.removeprefix("sha256:")}}
    predicate = await asyncio.to_thread(_predicate, workspace, release, tested, await require_opa())
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [subject],
        "predicateType": PREDICATE,
        "predicate": predicate,
    }
    envelope = dsse.sign(key, STATEMENT, strictjson.dumps(statement))
    path = (
        folder or workspace.state().parent / FOLDER
    ).absolute() / f"{release.digest.removeprefix('sha256:')}.json"
    replace_file(
        workspace, str(path), pack(release.written, release.policies, release.registry).decode()
    )
    replace_file(workspace, str(path.with_suffix(ENVELOPE)), envelope)
    return release.digest, path


def _objections(release: Release, tested: RegoResults) -> Iterator[Problem]:
    """Yield each reason why the workspace can't be released."""
    for place in written_secrets(release.written):
        cause = (
            f"{spelt(place)} seems to be a secret, and a bundle holds none. "
            f"Write ${{env:NAME}} or ${{file:PATH}}"
        )
        yield Problem("pratique.yaml", None, cause)
    yield from (Problem("pratique.yaml", None, cause) for cause in floating(release.settings))
    for name, upstream in release.settings.upstreams.items():
        if (
            pin := release.registry[name].get(ORIGIN)
        ) is None or upstream.origin.digest not in pin.forms:
            yield Problem(
                f"registry/{name}.json",
                None,
                f"does not approve its origin. Run: pratique approve {name}",
            )
    for test in tested.having("failed"):
        yield Problem(test["file"], test["line"], f"{test['name']} fails")


def _predicate(workspace: Workspace, release: Release, tested: RegoResults, opa: Path) -> Object:
    """Return the body of the in-toto statement, which says how the release was made."""
    terms, now = release.settings.releases, time.time()
    upstreams = {
        name: {
            "origin": upstream.origin.digest,
            "revisions": [key.name for key in release.registry[name] if key.kind is Kind.REVISION],
            "packages": _packages(release, name),
            "capabilities": pairings(release, name),
            "accepted_losses": upstream.accept_lossy,
        }
        for name, upstream in release.settings.upstreams.items()
    }
    passed = len(tested.having("passed"))
    return {
        "created": timestamp_of(now),
        "expires": timestamp_of(now + terms.lifetime),
        "owners": terms.owners,
        "known_gaps": terms.known_gaps,
        "product": {"version": pratique.VERSION, "digest": _product_digest()},
        "opa": {"digest": bytes_digest(opa.read_bytes())},
        "source": _source(workspace),
        "evidence": {"records": records.VERSION, "store": schema.VERSION},
        "upstreams": upstreams,
        "policy_tests": {
            "passed": passed,
            "skipped": len(tested.tests) - passed,
            "coverage": tested.percent,
        },
        "sbom": {
            "bomFormat": "CycloneDX",
            "specVersion": "1.6",
            "version": 1,
            "components": _components(release),
        },
    }


def _packages(release: Release, name: str) -> list[Any]:
    pins = (pin for key, pin in release.registry[name].items() if key.kind is Kind.PACKAGE)
    return [form.descriptor.body for pin in pins for form in pin.forms.values()]


def _product_digest() -> str:
    root = Path(pratique.__file__).parent
    files = (
        path
        for path in root.rglob("*")
        if path.is_file() and {"__pycache__", "starter_policies"}.isdisjoint(path.parts)
    )
    return value_digest(
        {path.relative_to(root).as_posix(): bytes_digest(path.read_bytes()) for path in files}
    )


def _source(workspace: Workspace) -> Object | None:
    """Return the workspace's Git commit, or None if it has none."""

    def git(*words: str) -> str:
        return subprocess.run(
            ["git", *words], cwd=workspace.root, capture_output=True, text=True, check=True
        ).stdout

    try:
        changed = git("status", "--porcelain", "--", "pratique.yaml", "policies", "registry")
        return {
            "commit": git("rev-parse", "HEAD").strip(),
            "has_uncommitted_changes": bool(changed),
        }
    except (OSError, subprocess.CalledProcessError):
        return None


def _components(release: Release) -> list[Object]:
    """List pratique, its installed dependencies and the upstreams' packages for the SBOM."""
    installed: dict[str, metadata.Distribution] = {
        canonicalize_name(each.name): each for each in metadata.distributions()
    }
    wanted: list[tuple[str, set[str]]] = [("pratique", set())]
    for name, extras in wanted:
        for line in installed[name].requires or ():
            [(needed, its_extras)] = re.findall(r"\A([\w.-]+)\s*(?:\[(.*?)\])?", line)
            entry = canonicalize_name(needed), set(re.findall(r"[\w-]+", its_extras))
            conditions = set(re.findall(r"extra == ['\"](.*?)['\"]", line))
            if (
                entry[0] in installed
                and entry not in wanted
                and (not conditions or conditions & extras)
            ):
                wanted.append(entry)
    found = {("pypi", name, installed[name].version) for name, _ in wanted}
    found |= {
        (each["registry"], each["name"], each["version"])
        for name in release.registry
        for each in _packages(release, name)
    }
    return [
        {
            "type": "library",
            "name": name,
            "version": version,
            "purl": f"pkg:{registry.replace('container', 'docker')}/"
            f"{name.replace('@', '%40')}@{version}",
        }
        for registry, name, version in sorted(found)
    ]
