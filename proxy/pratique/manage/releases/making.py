"""A workspace frozen into a bundle, with a signed statement of what it is."""

import asyncio
import re
import subprocess
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import pratique
from pratique.core import strictjson
from pratique.core.descriptors import ORIGIN, Kind
from pratique.core.digests import bytes_digest, value_digest
from pratique.core.strictjson import Object, spelt
from pratique.evidence import records
from pratique.keys import dsse
from pratique.manage.capabilities import pairings
from pratique.manage.doctor import floating
from pratique.manage.literals import written_secrets
from pratique.manage.mistake import Mistake
from pratique.manage.releases.standing import ENVELOPE, FOLDER
from pratique.manage.reports import pairing_json
from pratique.manage.workbench.testing import Tested, run_tests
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
    """The private key as PEM, and the public key as `trusted_keys` has it."""
    key, form = Ed25519PrivateKey.generate(), (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
    return key.private_bytes(*form, serialization.NoEncryption()), dsse.public_name(key)


def read_key(path: Path | None) -> Ed25519PrivateKey:
    if path is None:
        raise Mistake(
            "Name the signing key with --key or PRATIQUE_RELEASE_KEY. To make one: pratique release keygen FILE"
        )
    try:
        if isinstance(key := serialization.load_pem_private_key(path.read_bytes(), None), Ed25519PrivateKey):
            return key
    except (ValueError, TypeError):
        pass
    raise Mistake(f"{path} is not an Ed25519 private key in PEM with no password.")


async def create(workspace: Workspace, key: Ed25519PrivateKey, folder: Path | None) -> tuple[str, Path]:
    """Its digest, and the bundle's path."""
    release = load_release(workspace)
    tested = await run_tests(release, load_policies(workspace, with_tests=True))
    if problems := list(_objections(release, tested)):
        raise BrokenWorkspace(*problems)
    subject = {"name": "release", "digest": {"sha256": release.digest.removeprefix("sha256:")}}
    predicate = await asyncio.to_thread(_predicate, workspace, release, tested, await require_opa())
    statement = {"_type": "https://in-toto.io/Statement/v1", "subject": [subject], "predicateType": PREDICATE}
    envelope = dsse.sign(key, STATEMENT, strictjson.dumps({**statement, "predicate": predicate}))
    path = (folder or workspace.state().parent / FOLDER).absolute() / f"{release.digest.removeprefix('sha256:')}.json"
    replace_file(workspace, str(path), pack(release.written, release.policies, release.registry).decode())
    replace_file(workspace, str(path.with_suffix(ENVELOPE)), envelope)
    return release.digest, path


def _objections(release: Release, tested: Tested) -> Iterator[Problem]:
    for place in written_secrets(release.written):
        cause = f"{spelt(place)} seems to be a secret, and a bundle holds none. Write ${{env:NAME}} or ${{file:PATH}}"
        yield Problem("pratique.yaml", None, cause)
    yield from (Problem("pratique.yaml", None, cause) for cause in floating(release.settings))
    for name, upstream in release.settings.upstreams.items():
        if (pin := release.registry[name].get(ORIGIN)) is None or upstream.origin.digest not in pin.forms:
            yield Problem(f"registry/{name}.json", None, f"does not approve its origin. Run: pratique approve {name}")
    for test in (test for test in tested.tests if test["state"] == "failed"):
        yield Problem(test["file"], test["line"], f"{test['name']} fails")


def _predicate(workspace: Workspace, release: Release, tested: Tested, opa: Path) -> Object:
    terms, now = release.settings.releases, time.time()
    upstreams = {
        name: {
            "origin": upstream.origin.digest,
            "revisions": [key.name for key in release.registry[name] if key.kind is Kind.REVISION],
            "packages": _packages(release, name),
            "capabilities": [pairing_json(each) for each in pairings(release, name)],
            "accepted_losses": upstream.accept_lossy,
        }
        for name, upstream in release.settings.upstreams.items()
    }
    passed = sum(test["state"] == "passed" for test in tested.tests)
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
        "policy_tests": {"passed": passed, "skipped": len(tested.tests) - passed, "coverage": tested.percent},
        "sbom": {"bomFormat": "CycloneDX", "specVersion": "1.6", "version": 1, "components": _components(release)},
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
    return value_digest({path.relative_to(root).as_posix(): bytes_digest(path.read_bytes()) for path in files})


def _source(workspace: Workspace) -> Object | None:
    def git(*words: str) -> str:
        return subprocess.run(["git", *words], cwd=workspace.root, capture_output=True, text=True, check=True).stdout

    try:
        changed = git("status", "--porcelain", "--", "pratique.yaml", "policies", "registry")
        return {"commit": git("rev-parse", "HEAD").strip(), "has_uncommitted_changes": bool(changed)}
    except (OSError, subprocess.CalledProcessError):
        return None


def _components(release: Release) -> list[Object]:
    """The product with all that it requires, as installed here, and the upstreams' packages."""
    installed = {_normal(each.name): each for each in metadata.distributions()}
    wanted: list[tuple[str, set[str]]] = [("pratique", set())]
    for name, extras in wanted:
        for line in installed[name].requires or ():
            [(needed, its_extras)] = re.findall(r"\A([\w.-]+)\s*(?:\[(.*?)\])?", line)
            entry = _normal(needed), set(re.findall(r"[\w-]+", its_extras))
            conditions = set(re.findall(r"extra == ['\"](.*?)['\"]", line))
            if entry[0] in installed and entry not in wanted and (not conditions or conditions & extras):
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
            "purl": f"pkg:{registry.replace('container', 'docker')}/{name.replace('@', '%40')}@{version}",
        }
        for registry, name, version in sorted(found)
    ]


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
