"""Reads YAML as JSON values, within size limits, and remembers each value's line."""

import json
import re
import warnings
from collections.abc import Callable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from pratique.core.strictjson import Object
from pratique.workspace.document import Document, Place, refuse_conflict
from pratique.workspace.problems import BrokenWorkspace, Problem

MAX_NESTING = 64
MAX_VALUES = 200_000
MAX_CHARACTERS = 16 << 20
"""Both limits are counted with aliases expanded."""

_NO_BREAK = "has a no-break space, as pasted text often does. Use plain spaces."
_TAG = re.compile(r"(&\S+\s+)?!")


def read_yaml(file: str, text: str, plain: Callable[[str], Any]) -> Document:
    """Parse a YAML file. `plain` converts each unquoted value, or raises `ValueError`."""
    reader = _Reader(file, text, plain)
    root = compose(file, text)
    value = None if root is None else reader.read(root, (), 0)
    return Document(file, value, reader.line)


def compose(file: str, text: str) -> Node | None:
    refuse_conflict(file, text)
    try:
        # The parser's warnings quote the file.
        with warnings.catch_warnings(action="ignore"):
            root: Node | None = YAML(typ="safe", pure=True).compose(text)
    except MarkedYAMLError as error:
        raise BrokenWorkspace(_syntax_problem(file, text, error)) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BrokenWorkspace.at(
            file, "holds a control character. Save it as plain UTF-8 text.", line
        ) from None
    except RecursionError:
        raise BrokenWorkspace.at(file, f"is nested more than {MAX_NESTING} deep") from None
    except (AssertionError, ValueError, OverflowError, KeyError):
        raise BrokenWorkspace.at(
            file, "is not valid YAML: check its directives and escapes"
        ) from None
    return root


def _syntax_problem(file: str, text: str, error: MarkedYAMLError) -> Problem:
    # An unclosed quote, or a key without its colon, is noticed only on a later line.
    began_earlier = error.context_mark and "scanning" in (error.context or "")
    line = (error.context_mark if began_earlier else error.problem_mark).line
    lines = text.split("\n")
    source = lines[line]
    for near in (line, line - 1) if line and "\t" not in source else (line,):
        if re.match(r" *(-|[\w.-]+:)?\xa0", lines[near]):
            return Problem(file, near + 1, _NO_BREAK)
    # What the parser found may be part of a secret.
    cause = re.sub(
        r",? but (found|got) .*|(?<=alias) .*|(?<=handle) .*|(?<=character) '.*?'",
        "",
        error.problem or "",
    )
    if "\t" in source:
        cause = "it has a tab. Use spaces."
    elif "flow" in (error.context or "") and "${" in source:
        cause = "a reference inside [ ] or { } needs quotes round it"
    elif "block" in (error.context or "") or "mapping values" in cause:
        cause += ". Check the indentation, and put quotes round a value that has a colon."
    elif error.context:
        cause = f"{error.context}, {cause}"
    return Problem(file, line + 1, f"is not valid YAML: {cause}")


class _Reader:
    def __init__(self, file: str, source: str, plain: Callable[[str], Any]) -> None:
        self._file = file
        self._source = source
        self._plain = plain
        self._lines: dict[Place, int] = {}
        self._values = 0
        self._characters = 0

    def line(self, place: Place) -> int:
        while place and place not in self._lines:
            place = place[:-1]
        return self._lines.get(place, 1)

    def read(self, node: Node, place: Place, depth: int) -> Any:
        self._values += 1
        self._lines.setdefault(place, node.start_mark.line + 1)
        if depth > MAX_NESTING:
            raise self._broken(node, f"is nested more than {MAX_NESTING} deep")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise self._broken(node, "is too large once its aliases are expanded")
        if _TAG.match(self._source, node.start_mark.index):
            raise self._broken(node, "has a YAML tag. Put quotes round a value that starts with !")
        if isinstance(node, MappingNode):
            return self._mapping(node, place, depth)
        if isinstance(node, SequenceNode):
            return [
                self.read(item, (*place, index), depth + 1) for index, item in enumerate(node.value)
            ]
        return self._scalar(node)

    def _mapping(self, node: MappingNode, place: Place, depth: int) -> Object:
        entries: dict[str, Node] = {}
        for key_node, value_node in node.value:
            key = self._key(key_node)
            if key in entries:
                raise self._broken(
                    key_node,
                    f"repeats the key on line {self._lines[*place, key]}. Keep one of them.",
                )
            entries[key] = value_node
            self._lines[*place, key] = key_node.start_mark.line + 1
        merge = entries.pop("<<", None)
        own = {key: self.read(value, (*place, key), depth + 1) for key, value in entries.items()}
        if merge is None:
            return own
        for source in merge.value if isinstance(merge, SequenceNode) else [merge]:
            if not isinstance(source, MappingNode):
                raise self._broken(source, "can merge only mappings with <<")
            own = self.read(source, (*place, "<<"), depth + 1) | own
        return own

    def _key(self, node: Node) -> str:
        if not isinstance(node, ScalarNode):
            raise self._broken(
                node, "has a key that is not text. Put quotes round a value that starts with { or ["
            )
        # As indentation, a no-break space would move the key to another level.
        if self._source.startswith("\xa0", node.start_mark.index):
            raise self._broken(node, _NO_BREAK)
        key = self._scalar(node)
        if isinstance(key, str):
            return key
        if json.dumps(key, default=str) != node.value:
            raise self._broken(
                node,
                "has a key that YAML reads as a number, a boolean or null. Put quotes round it.",
            )
        return str(node.value)

    def _scalar(self, node: Node) -> Any:
        self._characters += len(node.value)
        try:
            # JSON, which is valid YAML, writes a character beyond U+FFFF as two escapes.
            text = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
            return text if getattr(node, "style", None) else self._plain(text)
        except UnicodeDecodeError:
            raise self._broken(node, "has an escape that is half a character") from None
        except ValueError as error:
            raise self._broken(node, str(error)) from None

    def _broken(self, node: Node, cause: str) -> BrokenWorkspace:
        return BrokenWorkspace.at(self._file, cause, node.start_mark.line + 1)
