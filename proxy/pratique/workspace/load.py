"""Reads a workspace's files into a release."""

import re
from dataclasses import replace
from itertools import islice

from pratique.core.digests import bytes_digest
from pratique.workspace.bundle import pack, unpack
from pratique.workspace.coherence import faults
from pratique.workspace.document import MAX_PROBLEMS, Document
from pratique.workspace.files import policy_files, read_text
from pratique.workspace.folder import Workspace
from pratique.workspace.pinfile import read_pins
from pratique.workspace.policyfiles import parse_policies
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.release import Policies, Release
from pratique.workspace.settings import Settings
from pratique.workspace.yamlfile import read_yaml

SETTINGS = "pratique.yaml"


def load_release(workspace: Workspace) -> Release:
    document = _read_settings(workspace)
    settings = _validated(document)
    policies = replace(load_policies(workspace), containment=settings.containment)
    registry = {name: read_pins(workspace, name) for name in settings.upstreams}
    digest = bytes_digest(pack(document.value, policies, registry))
    return Release(digest, settings, policies, registry, document.value)


def release_in(bundle: bytes) -> Release:
    written, policies, registry = unpack(bundle)
    settings = _validated(Document(f"{SETTINGS} in the bundle", written, lambda place: 1))
    policies = replace(policies, containment=settings.containment)
    pins = {name: registry.get(name, {}) for name in settings.upstreams}
    return Release(bytes_digest(bundle), settings, policies, pins, written)


def load_policies(workspace: Workspace, *, with_tests: bool = False) -> Policies:
    files = [
        file for file in policy_files(workspace) if with_tests or not file.endswith("_test.rego")
    ]
    return parse_policies({file: read_text(workspace, file) for file in files})


def load_settings(workspace: Workspace) -> Settings:
    return _validated(_read_settings(workspace))


def parse_settings(text: str) -> Settings:
    return _validated(read_yaml(SETTINGS, text, _plain))


def require_settings_file(workspace: Workspace) -> None:
    if not workspace.settings_file.exists():
        cause = (
            f"is not in {workspace.root}. Run pratique init, "
            "or name the workspace with --workspace."
        )
        raise BrokenWorkspace.at(SETTINGS, cause)


def _read_settings(workspace: Workspace) -> Document:
    require_settings_file(workspace)
    return read_yaml(SETTINGS, read_text(workspace, SETTINGS), _plain)


def _validated(document: Document) -> Settings:
    if document.value is None:
        raise BrokenWorkspace.at(SETTINGS, 'is empty. It needs at least "version: 1".', 1)
    settings = document.validate(Settings)
    if problems := [document.problem(*fault) for fault in islice(faults(settings), MAX_PROBLEMS)]:
        raise BrokenWorkspace(*problems)
    return settings


def _plain(text: str) -> str | int | None:
    """Leave an unquoted value's type to its field, so that `1.10` or `007` stays as written."""
    if text in ("", "null"):
        return None
    return int(text) if re.fullmatch(r"0|[1-9][0-9]{0,17}", text) else text
