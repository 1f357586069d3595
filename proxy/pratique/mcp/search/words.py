"""Splits names and prose into words, in the same way for a tool and for a query."""

import re
import unicodedata
from collections.abc import Sequence

MAX_TERMS = 32

_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer
    "\u3005\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\U00020000-\U0003134f"  # Japanese and Chinese
    "\uac00-\ud7af"  # Korean, which writes its particles as part of a word
)
_RUN = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+)")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_COMMON = frozenset(
    """a about an and any are as at be by can do for from how i in into is it its me my of on or
    our please so some such that the their them then there these this to us was we what which will
    with you your""".split()  # noqa: SIM905
)
_ALIKE = (
    "create make generate",
    "get fetch retrieve read",
    "find search query lookup",
    "delete remove",
    "update edit modify change",
    "write save store",
    "add insert append",
    "run execute",
    "calculate compute",
    "image picture photo",
    "folder directory",
    "email mail",
    "website webpage url site",
    "information info detail",
    "presentation powerpoint ppt slide",
    "spreadsheet excel xlsx",
    "repository repo",
    "issue ticket bug",
    "database db sql",
)
_SYNONYMS = {word: group.split() for group in _ALIKE for word in group.split()}
_URL = re.compile(r"https?://\S+")
_PATH = re.compile(r"(?<!\S)[~.]?/\S+")


def words_in(text: str) -> list[str]:
    """Return a text's words. `GitHub` gives `github`, `git` and `hub`.

    A script without spaces gives each pair of neighbouring characters, which needs no dictionary.
    """
    words = []
    for unspaced, word in _RUN.findall(unicodedata.normalize("NFKC", text)):
        if unspaced:
            words += [unspaced[at : at + 2] for at in range(max(len(unspaced) - 1, 1))]
        else:
            parts = _HUMP.split(word)
            words += [word, *parts] if len(parts) > 1 else parts
    return [word.lower() for word in words]


def synonyms_of(words: Sequence[str]) -> list[str]:
    """Return other English words that tools commonly use for these."""
    alike = (other for word in words for other in _SYNONYMS.get(word.removesuffix("s"), ()))
    return [other for other in dict.fromkeys(alike) if other not in words]


def query_terms(query: str) -> list[str]:
    """Return a query's words, less those of English that say nothing unless there are no others.

    A URL or a path is an argument for the tool that is wanted, so only its kind is looked for.
    """
    words = list(dict.fromkeys(words_in(_PATH.sub("file path", _URL.sub("url", query)))))
    return ([word for word in words if word not in _COMMON] or words)[:MAX_TERMS]
