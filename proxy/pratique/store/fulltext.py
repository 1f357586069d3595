"""A full-text index in memory, which is SQLite's FTS5 whichever store is configured."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence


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
        order = f"bm25(texts, {', '.join(map(str, weights.values()))}), rowid"
        self._query = f"SELECT rowid FROM texts WHERE texts MATCH ? ORDER BY {order}"

    def ranked(self, terms: Sequence[str]) -> Iterator[int]:
        """Yield the number of each row that has any of the terms, best first.

        Each term is quoted, so that none is read as FTS5's own syntax.
        """
        if terms:
            quoted = " OR ".join('"' + term.replace('"', '""') + '"' for term in terms)
            yield from (number for (number,) in self._database.execute(self._query, (quoted,)))
