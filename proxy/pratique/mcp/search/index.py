"""Ranks a set's approved tools for a query, with SQLite's FTS5."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pratique.core.descriptors import Descriptor
from pratique.core.jsonrpc import member
from pratique.mcp.search.words import query_terms, words_in
from pratique.store.fulltext import FullText

MAX_TEXT = 4000
"""The most characters of a description, or of a tool's parameters, that are indexed."""
WEIGHTS = {"name": 3.0, "upstream": 1.0, "description": 1.0, "parameters": 0.5}


class IndexedTool(NamedTuple):
    name: str
    """The name under which the set has it."""
    upstream: str
    descriptor: Descriptor


class ToolIndex:
    def __init__(self, tools: Sequence[IndexedTool]) -> None:
        self._tools = tools
        self._by_name = {tool.name: tool for tool in tools}
        rows = ([" ".join(words_in(text[:MAX_TEXT])) for text in _texts(tool)] for tool in tools)
        self._text = FullText(WEIGHTS, rows)

    def ranked(self, query: str) -> Iterator[IndexedTool]:
        """Yield the tools that match, best first. A tool whose name is the query is the best."""
        if named := self._by_name.get(query.strip()):
            yield named
        matching = (self._tools[number] for number in self._text.ranked(query_terms(query)))
        yield from (tool for tool in matching if tool is not named)


def _texts(tool: IndexedTool) -> tuple[str, ...]:
    """Return a tool's text for each of the columns in `WEIGHTS`."""
    body = tool.descriptor.body
    parameters = member(body, "inputSchema", "properties")
    return (
        _joined(tool.descriptor.name, body.get("title"), member(body, "annotations").get("title")),
        tool.name.removesuffix(tool.descriptor.name) or tool.upstream,
        _joined(body.get("description")),
        _joined(*parameters, *(member(each).get("description") for each in parameters.values())),
    )


def _joined(*texts: object) -> str:
    return " ".join(text for text in texts if isinstance(text, str))
