"""Finds the texts in a call that may be paths, and tells what the call would do to each.

It goes by the names of the tool and of its arguments, and makes no call to the file system.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from pratique.core.strictjson import Object

MAX_COMMAND = 1 << 16
"""Only this many characters of a call's shell commands are looked at."""


class PathUse(IntEnum):
    """Says what a call does to a path, from least to most."""

    READ = 0
    CHANGE = 1
    FILL = 2
    """The path is where a move or a copy goes, so whatever is below it may be made too."""
    REMOVE = 3
    """The path is moved or deleted, with whatever is below it."""


class Mention(NamedTuple):
    text: str
    use: PathUse
    is_certain: bool = False
    """Whether the argument's name says that it is a path."""
    is_base: bool = False
    """Whether it names a folder from which the call's other paths may start."""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# The words in an argument's name. Plurals are left out, because `_words` drops a final s.
_BASE = _set("repo repository cwd workdir working project root base workspace")
_FOLDER = _set("dir directory directorie folder")
_SOURCE = _set("source src from")
_DESTINATION = _set("destination dest dst to new output")
_PATH = _set("path file filename filepath pathname source src target destination dest dst cwd")
_COMMAND = _set("command cmd script arg argv")
_PROSE = _set(
    "content text message body description title subject summary comment note thought string str "
    "observation query pattern regex exclude ignore branch replacement prompt"
)
_ACTION = _set("action operation op")

# The words in a tool's name, and the programs in a command.
_REMOVING = _set("move mv rename delete remove rm rmdir unlink trash")
_COPYING = _set("copy cp")
_PLACING = _COPYING | _set("move mv rename link ln symlink rsync")
_CHANGING = _REMOVING | _PLACING | _set("tee touch chmod chown truncate install dd")
_ONLY_RECORDING = (_set("git add"), _set("git commit"))
_OF_A_REPOSITORY = _set("branch tag remote stash worktree")
"""A tool that deletes or renames one of these is given the repository, and leaves it in place."""

_CAMEL_OR_PLAIN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LOOKS_LIKE_A_PATH = re.compile(
    r"""(?:[/~]|\.\.?/|file:)[^\n]*+  # It starts as a path does, and is one line.
    | (?!\w++://|[\d./:-]++\Z)[^\s/.]*+[/.]\S*+  # It is one word, and not a URL or a number.""",
    re.IGNORECASE | re.VERBOSE,
)
_SHELL_BREAK = re.compile(r"[;&|\n]")
_SHELL_WORD = re.compile(r"""(>[ \t"']*+)?([^\s"'`<>()=,]++)""")


def mentions(tool: str, arguments: Object, *, is_read: bool) -> Iterator[Mention]:
    """Yield each text in the arguments that may be a path."""
    verbs = _words(tool).union(
        *(
            _words(value)
            for key, value in arguments.items()
            if key in _ACTION and isinstance(value, str)
        )
    )
    is_read = is_read or verbs in _ONLY_RECORDING
    if not verbs.isdisjoint(_OF_A_REPOSITORY):
        verbs = frozenset()
    room = MAX_COMMAND
    for key, text in _strings("", arguments):
        kind = _kind(key)
        if kind == "command" and room > 0:
            for mention in _in_command(text[:room]):
                yield mention._replace(use=PathUse.READ) if is_read else mention
            room -= len(text)
        elif kind == "path" or (kind == "unknown" and _LOOKS_LIKE_A_PATH.fullmatch(text)):
            words = _words(key)
            use = PathUse.READ if is_read else _use(verbs, words)
            is_base = key == "path" or not words.isdisjoint(_BASE | _FOLDER)
            yield Mention(text, use, kind == "path", is_base)


def _strings(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yield each string with the key that it is under. A key may itself be a file's name."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for inner, item in value.items():
            if "/" in inner or "." in inner:
                yield "", inner
                yield from _strings("content" if _kind(key) == "path" else inner, item)
            else:
                yield from _strings(inner, item)
    elif isinstance(value, list):
        if _kind(key) == "command" and all(isinstance(item, str) for item in value):
            yield key, " ".join(value)
        else:
            for item in value:
                yield from _strings(key, item)


def _use(verbs: frozenset[str], key: frozenset[str]) -> PathUse:
    if not key.isdisjoint(_BASE):
        return PathUse.CHANGE
    if not verbs.isdisjoint(_PLACING) and not key.isdisjoint(_DESTINATION | {"target"}):
        return PathUse.FILL
    if not verbs.isdisjoint(_REMOVING):
        return PathUse.REMOVE
    return PathUse.CHANGE if verbs.isdisjoint(_COPYING) or key.isdisjoint(_SOURCE) else PathUse.READ


def _in_command(command: str) -> Iterator[Mention]:
    """Yield the words of a shell command. This catches only the plainest commands."""
    for simple in _SHELL_BREAK.split(command):
        words = _SHELL_WORD.findall(simple)
        # The program may come after `sudo`, or after `sh -c`.
        programs = frozenset(word.rpartition("/")[2] for _, word in words[:3])
        changes = not programs.isdisjoint(_CHANGING) or programs >= {"sed", "-i"}
        for number, (redirection, word) in enumerate(words, 1):
            if redirection:
                yield Mention(word, PathUse.CHANGE)
            elif changes:
                place = _DESTINATION if number == len(words) else _SOURCE
                yield Mention(word.removesuffix("*") or ".", _use(programs, place))
            elif _LOOKS_LIKE_A_PATH.fullmatch(word):
                yield Mention(word, PathUse.READ)


def _kind(key: str) -> str:
    return _kind_of(key[-64:])


@lru_cache(maxsize=4096)
def _kind_of(key: str) -> str:
    """Return what an argument holds. The last known word decides, as in `file_content`."""
    for word in reversed(_split(key)):
        if word in _PATH or word in _FOLDER:
            return "path"
        if word in _COMMAND:
            return "command"
        if word in _PROSE:
            return "prose"
    return "unknown"


def _words(name: str) -> frozenset[str]:
    return frozenset(_split(name[-128:]))


@lru_cache(maxsize=4096)
def _split(name: str) -> tuple[str, ...]:
    return tuple(word.lower().removesuffix("s") for word in _CAMEL_OR_PLAIN.findall(name))
