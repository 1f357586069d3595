"""A full-text index in memory, which is SQLite's FTS5 whichever store is configured."""

import sqlite3
import weakref
from collections.abc import Iterable, Mapping, Sequence

SHORTEST_PREFIX = 4
"""A term of at least this many characters also matches the words that begin with it."""


class FullText:
    def __init__(self, weights: Mapping[str, float], rows: Iterable[Sequence[str]]) -> None:
        """Index rows that have a text for each column in `weights`.

        It may be built on one thread and then searched on another.
        """
        self._database = database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, database.close)
        columns, places = ", ".join(weights), ", ?" * len(weights)
        tokenizer = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"
        with database:
            database.execute(
                f"""CREATE VIRTUAL TABLE texts USING fts5({columns}, content='',
                tokenize="{tokenizer}")"""
            )
            database.executemany(
                f"INSERT INTO texts(rowid, {columns}) VALUES (?{places})",
                ((number, *row) for number, row in enumerate(rows)),
            )
            database.execute("INSERT INTO texts(texts) VALUES ('optimize')")
        score = f"-bm25(texts, {', '.join(map(str, weights.values()))})"
        self._query = f"SELECT rowid, {score} FROM texts WHERE texts MATCH ?"

    def scores(self, terms: Sequence[str]) -> dict[int, float]:
        """Return the score of each row that has any of the terms, by its number. Higher is better.

        Each term is quoted, so that none is read as FTS5's own syntax.
        """
        quoted = (
            '"' + term.replace('"', '""') + ('"*' if len(term) >= SHORTEST_PREFIX else '"')
            for term in terms
        )
        return dict(self._database.execute(self._query, (" OR ".join(quoted),))) if terms else {}
