"""`policies/` read as `opa test policies` reads it, so that what is tested is what is enforced."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pratique.core.digests import value_digest
from pratique.core.strictjson import Object
from pratique.workspace.document import Document, Place, read_json, refuse_conflict
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.release import Policies
from pratique.workspace.yamlfile import read_yaml


def parse_policies(texts: Mapping[str, str]) -> Policies:
    """`texts` is by path from the workspace."""
    modules = {}
    data: Object = {}
    for file, text in texts.items():
        if file.endswith(".rego"):
            refuse_conflict(file, text)
            modules[file] = text
        else:
            _add(data, read_json(file, text) if file.endswith(".json") else read_yaml(file, text, _plain))
    return Policies(modules, data, value_digest({"modules": modules, "data": data}))


def _add(data: Object, document: Document) -> None:
    """A file's folder says where its content goes. Its own name plays no part."""
    folders = document.file.split("/")[1:-1]
    value = document.value
    if value is None and not folders:
        return
    for folder in reversed(folders):
        value = {folder: value}
    if not isinstance(value, dict):
        raise BrokenWorkspace(document.problem((), "must be a mapping, since it lies directly in policies/"))
    if clash := _merge(data, value):
        raise BrokenWorkspace(document.problem(clash[len(folders) :], "is also set by another data file. Keep one."))


def _merge(data: Object, addition: Object) -> Place:
    """Returns the first place that both set, if there is one."""
    for key, value in addition.items():
        if key not in data:
            data[key] = value
        elif not (isinstance(value, dict) and isinstance(data[key], dict)):
            return (key,)
        elif clash := _merge(data[key], value):
            return (key, *clash)
    return ()


def _plain(text: str) -> Any:
    if text in ("", "~", "null", "Null", "NULL"):
        return None
    if text in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return text.lower() == "true"
    if re.fullmatch(r"-?(0|[1-9][0-9]*)", text):
        return int(text)
    if re.fullmatch(r"-?(0|[1-9][0-9]*)\.[0-9]+", text):
        return Decimal(text)
    return text
