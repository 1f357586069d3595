"""Reads `policies/` as `opa test policies` does, so that what is tested is what is enforced."""

import math
import re
import string
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from itertools import islice
from operator import getitem
from typing import Any

from pratique.core.strictjson import Object
from pratique.workspace.document import MAX_PROBLEMS, Document, Place, read_json, refuse_conflict
from pratique.workspace.problems import BrokenWorkspace, Problem
from pratique.workspace.release import Policies
from pratique.workspace.roles import role_faults
from pratique.workspace.yamlfile import read_yaml

_WORDS = {
    spelling: value
    for value, words in ((True, "true yes y on"), (False, "false no n off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.capitalize(), word.upper())
}


def parse_policies(texts: Mapping[str, str]) -> Policies:
    """Return the policies in `texts`, whose keys are paths relative to the workspace."""
    modules = {}
    data: Object = {}
    documents = []
    for file, text in texts.items():
        if file.endswith(".rego"):
            refuse_conflict(file, text)
            modules[file] = text
        else:
            documents.append(
                read_json(file, text) if file.endswith(".json") else read_yaml(file, text, _plain)
            )
            _add(data, documents[-1])
    policies = Policies(modules, data)
    if problems := [
        _problem(documents, *fault) for fault in islice(role_faults(policies), MAX_PROBLEMS)
    ]:
        raise BrokenWorkspace(*problems)
    return policies


def _problem(documents: list[Document], place: Place, cause: str) -> Problem:
    """Return a problem that names the file and line which set this place in the merged data."""
    for document in documents:
        folders = tuple(document.file.split("/")[1:-1])
        if place[: len(folders)] == folders:
            with suppress(LookupError, TypeError):
                reduce(getitem, place[len(folders) :], document.value)
                return document.problem(place[len(folders) :], cause)
    return Problem("policies/" + "/".join(map(str, place)), None, cause)


def _add(data: Object, document: Document) -> None:
    """Merge a data file into `data` at the place that its folder names, whatever its own name."""
    folders = document.file.split("/")[1:-1]
    value = document.value
    for folder in reversed(folders):
        value = {folder: value}
    if not isinstance(value, dict):
        raise BrokenWorkspace(
            document.problem((), "must be a mapping, if only {}, to lie directly in policies/")
        )
    if clash := _merge(data, value):
        raise BrokenWorkspace(
            document.problem(clash[len(folders) :], "is also set by another data file. Keep one.")
        )


def _merge(data: Object, addition: Object) -> Place:
    """Merge `addition` into `data`, and return the first place that both set, if there is one."""
    for key, value in addition.items():
        if key not in data:
            data[key] = value
        elif not (isinstance(value, dict) and isinstance(data[key], dict)):
            return (key,)
        elif clash := _merge(data[key], value):
            return (key, *clash)
    return ()


def _plain(text: str) -> Any:
    """Read an unquoted value as OPA does, which follows YAML 1.1.

    So `no` is false, `010` is eight, and a number beyond 64 bits is rounded to a double.
    """
    if text in _WORDS or not text:
        return _WORDS.get(text)
    if text[0] not in string.digits + "+-.":
        return text
    number = text.replace("_", "")
    if len(number) < 100 and re.fullmatch(
        r"(?i)[-+]?(0x[0-9a-f]+|0b[01]+|0o?[0-7]+|0|[1-9][0-9]*)", number
    ):
        whole = int(number, 8 if re.match(r"[-+]?0[0-7]", number) else 0)
        if -(1 << 63) <= whole < 1 << 64:
            return whole
    if re.fullmatch(
        r"(?i)[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)(e[-+]?[0-9]+)?", number
    ) and math.isfinite(float(number)):
        return Decimal(repr(float(number)).removesuffix(".0"))
    if re.fullmatch(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", text):
        raise ValueError("has a number that JSON can't hold. Put quotes round it if it is text.")
    return text
