"""Splits a tool's definition into the words from which its effect and labels are inferred."""

import re
from dataclasses import dataclass

from pratique.core.descriptors import Descriptor
from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object
from pratique.normalize.destinations import words_of
from pratique.normalize.schemas import subschemas

MAX_TEXT = 2000
"""The most characters of a description that are read."""

_SENTENCE_END = re.compile(r"[.!?]\s|[。\n]")


@dataclass(frozen=True)
class Wording:
    name: list[str]
    """The words of the tool's name."""
    description: str
    summary: str
    """The first sentence of the description."""
    parameters: dict[str, Object]
    """The schema of each parameter at any depth, under its name in `snake_case`."""
    hints: Object

    @classmethod
    def of(cls, tool: Descriptor) -> "Wording":
        text = tool.body.get("description")
        description = text.strip()[:MAX_TEXT].lower() if isinstance(text, str) else ""
        parameters = {
            "_".join(words_of(name)): member(parameter)
            for _, schema in subschemas(tool.body.get("inputSchema"))
            for name, parameter in member(schema, "properties").items()
        }
        summary = _SENTENCE_END.split(description, maxsplit=1)[0]
        hints = member(tool.body, "annotations")
        return cls(words_of(tool.name), description, summary, parameters, hints)

    def named(self, words: frozenset[str]) -> str | None:
        """Return the first word of the name that is one of `words`, or the plural of one."""
        return next((word for word in self.name if words & {word, word.removesuffix("s")}), None)

    def parameter(self, pattern: str) -> str | None:
        """Return the first parameter whose whole name matches."""
        return next((name for name in self.parameters if re.fullmatch(pattern, name)), None)


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())
