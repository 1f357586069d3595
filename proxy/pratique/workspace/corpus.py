"""Reads an upstream's corpus, which lists the calls that `compare` replays, and its lock."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StringConstraints

from pratique.core import strictjson
from pratique.core.digests import value_digest
from pratique.core.linear import LinearPattern
from pratique.workspace.files import read_text, replace_file
from pratique.workspace.folder import Workspace
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.section import Section
from pratique.workspace.yamlfile import read_yaml

MAX_CALLS = 1000

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_YAML_NUMBER = re.compile(r"(?i)[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|0x[0-9a-f]+)")


def _usable(pattern: str) -> str:
    LinearPattern(pattern)
    return pattern


_Text = Annotated[str, StringConstraints(min_length=1)]


class Variation(Section):
    """Says what may differ between two answers that are otherwise the same."""

    ignore: tuple[_Text, ...] = ()
    """Fields, as the report names them. `*` stands for any text."""
    ignore_text: tuple[Annotated[_Text, AfterValidator(_usable)], ...] = ()
    """Regular expressions for parts of a text."""


class CorpusCall(Variation):
    tool: _Text
    arguments: dict[str, Any] = Field(default={})
    safe: bool = False
    """Whether the call may be sent although its tool is not a `read`."""


class Corpus(Variation):
    version: Literal[1]
    calls: tuple[CorpusCall, ...] = Field(min_length=1, max_length=MAX_CALLS)

    @property
    def digest(self) -> str:
        """Comments, layout and the spelling out of a default don't change it."""
        return value_digest(self.model_dump(exclude_defaults=True))


def corpus_file(name: str) -> str:
    return f"corpus/{name}.yaml"


def lock_file(name: str) -> str:
    """The lock is in the registry, which no tool may change."""
    return f"registry/{name}.corpus.lock"


def has_corpus(workspace: Workspace, name: str) -> bool:
    """A lock counts by itself, so that deleting the corpus does not switch the comparison off."""
    return any((workspace.root / file).exists() for file in (corpus_file(name), lock_file(name)))


def parse_corpus(file: str, text: str) -> Corpus:
    return read_yaml(file, text, _plain).validate(Corpus)


def read_corpus(workspace: Workspace, name: str) -> Corpus:
    file = corpus_file(name)
    if not (workspace.root / file).exists():
        raise BrokenWorkspace.at(
            file, f"is missing. To make one, run: pratique corpus draft {name}"
        )
    return parse_corpus(file, read_text(workspace, file))


def read_locked_corpus(workspace: Workspace, name: str) -> Corpus:
    corpus, lock = read_corpus(workspace, name), lock_file(name)
    is_locked = (workspace.root / lock).exists()
    if not is_locked or read_text(workspace, lock).strip() != corpus.digest:
        cause = "has changed since it was locked" if is_locked else "is not locked"
        advice = f"Read it, and then run: pratique corpus lock {name}"
        raise BrokenWorkspace.at(corpus_file(name), f"{cause}. {advice}")
    return corpus


def write_lock(workspace: Workspace, name: str, corpus: Corpus) -> None:
    replace_file(workspace, lock_file(name), f"{corpus.digest}\n")


def _plain(text: str) -> Any:
    """Give an unquoted value the type that it has in JSON, since arguments are sent as JSON."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _JSON_NUMBER.fullmatch(text):
        return strictjson.loads(text.encode())
    if _YAML_NUMBER.fullmatch(text):
        raise ValueError(
            "has a value that may be a number or a text. Write it as in JSON, such as 7, 0.5 or "
            '"007".'
        )
    return text
