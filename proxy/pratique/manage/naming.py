"""How a person names descriptors: `git_show`, `tool:git_show`, a digest, or `tool:git_show@DIGEST`."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from pratique.core.descriptors import Descriptor, Key, Kind
from pratique.manage.mistake import Mistake
from pratique.workspace.settings import Settings, Upstream

SHORT_DIGEST = len("sha256:") + 16
"""What a review prints, and the least that names a form. An upstream could search for a clash with a shorter one."""


def spell(key: Key) -> str:
    return f"{key.kind}:{key.name}"


def short(digest: str) -> str:
    return digest[:SHORT_DIGEST]


def named(word: str, candidates: Iterable[Descriptor]) -> list[Descriptor]:
    """The forms of the one descriptor that `word` names, if any.

    The most exact reading wins, so that an upstream gains nothing by calling a tool `tool:other` or `sha256:…`.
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
        raise Mistake(f'"{word}" could mean more than one descriptor. Write one of: {", ".join(sorted(meanings))}')
    return found


def require_named(words: Iterable[str], candidates: Iterable[Descriptor], lack: str) -> list[Descriptor]:
    """The forms that the words name, each once. `lack` starts the message about a word that names none."""
    known = list(candidates)
    chosen: dict[tuple[Key, str], Descriptor] = {}
    for word in words:
        found = named(word, known)
        if not found:
            raise Mistake(f'{lack} "{word}".{did_you_mean(word, (each.name for each in known))}')
        chosen.update({(each.key, each.digest): each for each in found})
    return list(chosen.values())


def did_you_mean(word: str, names: Iterable[str]) -> str:
    close = get_close_matches(word, set(names), n=1)
    return f' Did you mean "{close[0]}"?' if close else ""


def is_digest(word: str, descriptor: Descriptor) -> bool:
    name, _, digest = word.rpartition("@")
    if name not in ("", descriptor.name, spell(descriptor.key)):
        return False
    return len(digest) >= SHORT_DIGEST and descriptor.digest.startswith(digest)


def require_digests(words: Sequence[str]) -> Sequence[str]:
    if not words or not all(re.search(r"(\A|@)sha256:[0-9a-f]{16,64}\Z", word) for word in words):
        raise Mistake("Choose at least one descriptor, and name each by its digest.")
    return words


def find_upstream(settings: Settings, name: str) -> Upstream:
    if name not in settings.upstreams:
        hint = did_you_mean(name, settings.upstreams) or f" Add it with: pratique add {name} -- COMMAND"
        raise Mistake(f'pratique.yaml has no upstream "{name}".{hint}')
    return settings.upstreams[name]
