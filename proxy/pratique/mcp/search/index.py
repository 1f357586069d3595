"""Ranks a set's approved tools for a query, with SQLite's FTS5."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pratique.core.descriptors import Descriptor
from pratique.core.jsonrpc import member
from pratique.mcp.search.words import query_terms, synonyms_of, words_in
from pratique.store.fulltext import FullText

MAX_TEXT = 4000
"""The most characters of a description, or of a tool's parameters, that are indexed."""
MAX_SUMMARY = 200
WEIGHTS = {"name": 6, "summary": 2, "upstream": 1, "synonyms": 1, "rest": 0.5, "parameters": 0.3}
"""How much a word counts in each part of a tool. The summary is the first sentence."""

_SENTENCE_END = re.compile(r"(?<=[.!?])\s|。")


class IndexedTool(NamedTuple):
    name: str
    """The name under which the set has it."""
    upstream: str
    descriptor: Descriptor


class ToolIndex:
    def __init__(self, tools: Sequence[IndexedTool]) -> None:
        self._tools = tools
        self._by_name = {tool.name: tool for tool in tools}
        self._name_words = [_singular(words_in(tool.descriptor.name)) for tool in tools]
        self._text = FullText(WEIGHTS, map(_row, tools))

    def ranked(self, query: str) -> Iterator[IndexedTool]:
        """Yield the tools that match, best first. A tool whose name is the query is the best."""
        if named := self._by_name.get(query.strip()):
            yield named
        terms = query_terms(query)
        scores, asked = self._text.scores(terms), _singular(terms)
        # A tool's score is up to twice as high, by how much of its name the query has.
        for number in scores:
            words = self._name_words[number]
            scores[number] *= 1 + len(words & asked) / max(len(words), 1)
        best = (self._tools[number] for number in sorted(scores, key=lambda each: -scores[each]))
        yield from (tool for tool in best if tool is not named)


def _singular(words: Sequence[str]) -> set[str]:
    return {word.removesuffix("s") for word in words}


def _row(tool: IndexedTool) -> list[str]:
    """Return a tool's words for each of the columns in `WEIGHTS`."""
    body, own_name = tool.descriptor.body, tool.descriptor.name
    titles = body.get("title"), member(body, "annotations").get("title")
    name = _words(own_name, *titles, "" if tool.name.endswith(own_name) else tool.name)
    description = body.get("description")
    text = description[:MAX_TEXT].strip() if isinstance(description, str) else ""
    summary = _SENTENCE_END.split(text, maxsplit=1)[0][:MAX_SUMMARY]
    parameters = member(body, "inputSchema", "properties")
    columns = (
        name,
        _words(summary),
        _words(tool.upstream),
        synonyms_of([*name, *_words(summary)]),
        _words(text.removeprefix(summary)),
        _words(*parameters, *(member(each).get("description") for each in parameters.values())),
    )
    return [" ".join(words) for words in columns]


def _words(*texts: object) -> list[str]:
    return words_in(" ".join(text for text in texts if isinstance(text, str))[:MAX_TEXT])
