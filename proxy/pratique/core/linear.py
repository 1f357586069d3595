"""Runs Python's regular expressions with RE2, whose search takes time in proportion to the text.

RE2 reads `\\w`, `\\d`, `\\s` and `\\b` as ASCII, and Python reads them as Unicode. So Python parses
the pattern and says which characters each of its classes holds. Characters that the pattern can't
tell apart then share one symbol, and RE2 searches the text's symbols. A word character's symbol is
an ASCII word character, so that `\\b` keeps its meaning. A match has the same place in both texts.
"""

import itertools
import re
import string
import sys
import time
from array import array
from collections import defaultdict
from collections.abc import Iterator
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, TypeAlias

import re2  # type: ignore[import-untyped]

Ranges: TypeAlias = tuple[tuple[int, int], ...]

BASE_SECONDS = 1.0
SECONDS_PER_CHARACTER = 20e-6

_WORD_SYMBOLS = string.ascii_letters + string.digits + "_"
_CODES = sys.maxunicode + 1
_WORD, _LINE_END = 0, 1
"""These are the numbers of the two character classes that every pattern has."""
_ANCHORS = {"AT_BEGINNING_STRING": r"\A", "AT_END_STRING": r"\z", "AT_END": "(?m:$)"}
_BOUNDARIES = {"AT_BOUNDARY": r"\b", "AT_NON_BOUNDARY": r"\B"}
_NEEDS_BACKTRACKING = {
    "ASSERT": "a lookahead or lookbehind",
    "ASSERT_NOT": "a lookahead or lookbehind",
    "GROUPREF": "a backreference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
}


class UnusablePattern(ValueError):
    """The message completes a sentence that begins with the pattern's name."""


class LinearPattern:
    def __init__(self, pattern: str) -> None:
        try:
            re.compile(pattern)
            translation = _Translation(_parser.parse(pattern))
        except (re.error, OverflowError, RecursionError) as error:
            raise UnusablePattern(f"is not a regular expression: {error}") from None
        self._symbols, source = translation.finish()
        options = re2.Options()
        options.log_errors = False
        try:
            self._compiled = re2.compile(source, options)
        except re2.error:
            raise UnusablePattern(
                "is too large. Counts such as {n} may come to 1000 when multiplied."
            ) from None

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Return the start and the end of each match.

        One search is linear, but `a.*b|a` reads to the end for every `a` that it finds. So the
        searches of a text share a limit on processor time, past which the rest of the text is one
        match.
        """
        stop_at = time.thread_time() + BASE_SECONDS + SECONDS_PER_CHARACTER * len(text)
        spans: list[tuple[int, int]] = []
        for match in self._compiled.finditer(text.translate(self._symbols)):
            if time.thread_time() > stop_at:
                return [*spans, (match.start(), len(text))]
            spans.append(match.span())
        return spans


class _Translation:
    """Turns a parsed Python pattern into an RE2 pattern over symbols."""

    def __init__(self, parsed: Any) -> None:
        self._all = array("I", range(_CODES)).tobytes().decode("utf-32", "surrogatepass")
        self._scanned: dict[str, Ranges] = {}
        self._has_boundary = False
        word = self._ranges(re.compile(r"\w+", parsed.state.flags & re.ASCII))
        self._classes: dict[Ranges, int] = {word: _WORD, ((10, 11),): _LINE_END}
        self._steps = list(self._sequence(parsed, parsed.state.flags))

    def finish(self) -> tuple[str, str]:
        """Return the symbol of every character, and the pattern over those symbols."""
        edges: dict[int, set[int]] = defaultdict(set, {0: set(), _CODES: set()})
        for ranges, number in self._classes.items():
            for edge in itertools.chain(*ranges):
                edges[edge].add(number)
        for_words, for_others = iter(_WORD_SYMBOLS), map(chr, itertools.count(0x80))
        symbols: dict[frozenset[int], str] = {}
        inside: frozenset[int] = frozenset()
        table = []
        for start, end in itertools.pairwise(sorted(edges)):
            inside ^= edges[start]
            if inside not in symbols:
                pool = for_words if _WORD in inside and self._has_boundary else for_others
                symbols[inside] = "\n" if _LINE_END in inside else next(pool, "")
            if not symbols[inside]:
                raise UnusablePattern(
                    r"has \b and over 62 different letters and digits. Split it into two."
                )
            table.append(symbols[inside] * (end - start))
        members: dict[int, str] = defaultdict(str)
        for numbers, symbol in symbols.items():
            for number in numbers:
                members[number] += symbol
        # No character has the symbol "!", which keeps an empty class from being a syntax error.
        return "".join(table), "".join(
            step if isinstance(step, str) else f"[!{members[step]}]" for step in self._steps
        )

    def _sequence(self, items: Any, flags: int) -> Iterator[str | int]:
        """Yield the pattern in RE2's syntax, with a number in the place of each class."""
        for operation, value in items:
            name = str(operation)
            if name in ("LITERAL", "NOT_LITERAL", "ANY", "IN"):
                yield self._classes.setdefault(
                    self._class(operation, value, flags), len(self._classes)
                )
            elif name == "AT":
                yield self._anchor(str(value), flags)
            elif name == "SUBPATTERN":
                yield from self._group(
                    [value[3]], _compiler._combine_flags(flags, value[1], value[2])
                )
            elif name == "BRANCH":
                yield from self._group(value[1], flags)
            elif name in ("MAX_REPEAT", "MIN_REPEAT"):
                least, most, repeated = value
                yield from self._group([repeated], flags)
                yield f"{{{least},{'' if most == _parser.MAXREPEAT else most}}}"
                yield "?" if name == "MIN_REPEAT" else ""
            else:
                used = _NEEDS_BACKTRACKING.get(name, "a construct")
                raise UnusablePattern(
                    f"has {used}, which can't be matched in linear time. Write it without one."
                )

    def _group(self, branches: list[Any], flags: int) -> Iterator[str | int]:
        for index, branch in enumerate(branches):
            yield "|" if index else "(?:"
            yield from self._sequence(branch, flags)
        yield ")"

    def _anchor(self, name: str, flags: int) -> str:
        if name == "AT_BEGINNING":
            return "(?m:^)" if flags & re.MULTILINE else r"\A"
        self._has_boundary |= name in _BOUNDARIES
        return (_ANCHORS | _BOUNDARIES)[name]

    def _class(self, operation: Any, value: Any, flags: int) -> Ranges:
        if str(operation) == "LITERAL" and not flags & re.IGNORECASE:
            return ((value, value + 1),)
        if (key := repr((operation, value, flags))) not in self._scanned:
            state = _parser.State()
            state.flags = flags
            one = _parser.SubPattern(state, [(operation, value)])
            run = _parser.SubPattern(state, [(_parser.MAX_REPEAT, (1, _parser.MAXREPEAT, one))])
            self._scanned[key] = self._ranges(_compiler.compile(run))
        return self._scanned[key]

    def _ranges(self, run: re.Pattern[str]) -> Ranges:
        return tuple(match.span() for match in run.finditer(self._all))
