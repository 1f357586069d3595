"""Resolves the names that people give to descriptors.

A name is `git_show`, `tool:git_show`, a digest, or `tool:git_show@DIGEST`.
"""

import re
from collections.abc import Iterable, Sequence

from pratique.core.descriptors import Descriptor, Key, Kind
from pratique.core.digests import SHORT_DIGEST
from pratique.core.errors import UsageError
from pratique.core.strictjson import Object
from pratique.manage.lookup import did_you_mean
from pratique.registry.compare import form_of


def spell(key: Key) -> str:
    return f"{key.kind}:{key.name}"


def by_form(descriptors: Iterable[Descriptor]) -> dict[tuple[Key, str], Descriptor]:
    """Index the descriptors by form. Of those that differ only in order, the last is kept."""
    return {form_of(each): each for each in descriptors}


def named(word: str, candidates: Iterable[Descriptor]) -> list[Descriptor]:
    """Return the forms of the one descriptor that `word` names, or an empty list.

    The most exact reading wins, so that an upstream gains nothing by calling a tool `tool:other` or
    `sha256:…`.
    """
    known = list(candidates)
    exact = [each for each in known if is_digest(word, each)]
    found = (
        exact
        or [each for each in known if word == spell(each.key)]
        or [each for each in known if word == each.name and each.kind is Kind.TOOL]
        or [each for each in known if word == each.name]
    )
    meanings = {f"{spell(each.key)}@{each.digest}" if exact else spell(each.key) for each in found}
    if len(meanings) > 1:
        raise UsageError(
            f'"{word}" could mean more than one descriptor. '
            f"Write one of: {', '.join(sorted(meanings))}"
        )
    return found


def require_named(
    words: Iterable[str], candidates: Iterable[Descriptor], lack: str
) -> list[Descriptor]:
    """Return the forms that the words name, each once.

    If a word names nothing, raise an error whose message starts with `lack`.
    """
    known, chosen = list(candidates), []
    for word in words:
        if not (found := named(word, known)):
            raise UsageError(f'{lack} "{word}".{did_you_mean(word, (each.name for each in known))}')
        chosen += found
    return list(by_form(chosen).values())


def is_digest(word: str, descriptor: Descriptor) -> bool:
    """Return whether `word` names this exact form by its digest."""
    name, _, digest = word.rpartition("@")
    if name not in ("", descriptor.name, spell(descriptor.key)):
        return False
    return len(digest) >= SHORT_DIGEST and descriptor.digest.startswith(digest)


def require_digests(words: Sequence[str]) -> Sequence[str]:
    if not words or not all(re.search(r"(\A|@)sha256:[0-9a-f]{16,64}\Z", word) for word in words):
        raise UsageError("Choose at least one descriptor, and name each by its digest.")
    return words


def mention(descriptor: Descriptor) -> Object:
    """Return JSON that identifies a form without quoting its content."""
    return {"kind": descriptor.kind, "name": descriptor.name, "digest": descriptor.digest}


def mentions(descriptors: Iterable[Descriptor]) -> list[Object]:
    return [mention(descriptor) for descriptor in descriptors]
