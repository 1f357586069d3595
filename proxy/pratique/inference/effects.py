"""Infers a tool's effect from its name, description, schema and hints.

Each can raise the effect. A tool is a read only if something says so, and nothing says more.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pratique.core.descriptors import Descriptor, Effect, highest
from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object
from pratique.inference.verbs import ALSO_NOUNS, CREATING, VERBS
from pratique.inference.wording import Wording, word_set
from pratique.normalize.destinations import words_of

_EFFECTS = {verb: effect for effect, verbs in VERBS.items() for verb in verbs}
_CHINESE = "|".join(verb for verb in _EFFECTS if not verb.isascii())
_WORD = re.compile(rf"[a-z]+|{_CHINESE}|[并或]")
_JOINING = word_set("and or then 并 或")
_LEAD = 6
"""A description's verb is looked for among this many words."""

_MONEY = word_set("money payment transaction order trade refund charge payout reservation booking")
_ACCESS = word_set("password credential permission secret role privilege")
_CODE = r"(\w+_)?(commands?|cmd|script|sql|statements?|javascript)"
_OUTPUT = (
    r"(\w+_)?(out|output|save|dest|destination|download)_?(path|file|dir|folder|to|as)\w*|save"
)
_CHOICE = r"(\w+_)?(action|operation)|op|method"
_FOR_GOOD = re.compile(r"permanently|irreversibl|can(no|')t be undone|不可恢复|永久")
_SAVES = re.compile(
    r"\b(sav|writ|download|stor)(e|es|s|ed|ing)?\b.{0,60}\b(file|disk|folder|director|local)"
    r"|保存|写入|下载"
)
_ONLY_SELECTS = re.compile(r"read-?only|\ba select (query|statement)")


class Sign(NamedTuple):
    """One thing in a tool's definition that points to an effect."""

    effect: Effect
    reason: str


UNKNOWN = Sign(Effect.IRREVERSIBLE, "nothing says what it does")


def effect_of(tool: Wording) -> Sign:
    named, hinted = list(_of_name(tool)), _of_hints(tool.hints) or _of_claim(tool)
    if hinted and hinted.effect is not Effect.IRREVERSIBLE:
        # A server that gives a mild hint is believed, unless the name begins with a plain verb.
        first = tool.name[0] if tool.name else ""
        is_verb = first in _EFFECTS and (first not in ALSO_NOUNS or hinted.effect is Effect.WRITE)
        signs = [hinted, *(named[:1] if is_verb else ())]
    else:
        signs = [*named, *_of_verbs(_WORD.findall(tool.summary), "description", _LEAD)]
        if not signs:
            return hinted or UNKNOWN
        signs += [*filter(None, [hinted]), *_of_description(tool), *_of_schema(tool)]
        if tool.hints.get("readOnlyHint") is False:
            signs.append(Sign(Effect.WRITE, "its hints say that it is not read-only"))
    effect = highest(*(sign.effect for sign in signs))
    return next(sign for sign in signs if sign.effect is effect)


def hinted_effect(tool: Descriptor) -> Effect:
    """Return the effect that the upstream claims. In MCP, a tool without hints may destroy."""
    return (_of_hints(member(tool.body, "annotations")) or UNKNOWN).effect


def _of_hints(hints: Object) -> Sign | None:
    if hints.get("readOnlyHint") is True:
        return Sign(Effect.READ, "its hints say that it is read-only")
    if hints.get("destructiveHint") is False:
        return Sign(Effect.WRITE, "its hints say that it is not destructive")
    if hints.get("destructiveHint") is True:
        return Sign(Effect.IRREVERSIBLE, "its hints say that it is destructive")
    return None


def _of_claim(tool: Wording) -> Sign | None:
    """A query tool that says it only reads is believed, unless its hints deny that."""
    if tool.hints.get("readOnlyHint") is False:
        return None
    if "query" in tool.name and _ONLY_SELECTS.search(tool.summary):
        return Sign(Effect.READ, "its description says that it only reads")
    return None


def _of_name(tool: Wording) -> Iterator[Sign]:
    signs = list(_of_verbs(tool.name, "name", len(tool.name)))
    signs += [
        Sign(_EFFECTS[word], f'its name says "{word}"')
        for word in tool.name
        if word in _EFFECTS and word not in ALSO_NOUNS
    ]
    if any(sign.effect is not Effect.READ for sign in signs):
        if noun := tool.named(_ACCESS):
            yield Sign(Effect.IRREVERSIBLE, f"it changes a {noun.removesuffix('s')}")
        if tool.named(CREATING) and (noun := tool.named(_MONEY)):
            yield Sign(Effect.IRREVERSIBLE, f'it may spend money: its name says "{noun}"')
    yield from signs


def _of_verbs(words: Iterable[str], where: str, lead: int) -> Iterator[Sign]:
    """Yield the first verb among the leading words, and each that follows "and" or "or"."""
    is_first, previous = True, ""
    for place, word in enumerate(words):
        # In a name, a word that ends in "s" is a plural. In a sentence it may be "returns".
        forms = [word] if where == "name" else [word.removesuffix(end) for end in ("", "s", "es")]
        verb = next((form for form in forms if form in _EFFECTS), None)
        is_joined = previous in _JOINING and (where == "name" or verb not in ALSO_NOUNS)
        if verb and ((is_first and place < lead) or is_joined):
            is_first = False
            yield Sign(_EFFECTS[verb], f'its {where} says "{word}"')
        previous = word


def _of_description(tool: Wording) -> Iterator[Sign]:
    if found := _FOR_GOOD.search(tool.description):
        yield Sign(Effect.IRREVERSIBLE, f'its description says "{found[0]}"')
    is_sql = "sql" in tool.summary or ("query" in tool.name and "database" in tool.summary)
    if is_sql and tool.parameters and not _ONLY_SELECTS.search(tool.summary):
        yield Sign(Effect.IRREVERSIBLE, "it may run any SQL")
    if _SAVES.search(tool.description):
        yield Sign(Effect.WRITE, "its description speaks of saving")


def _of_schema(tool: Wording) -> Iterator[Sign]:
    if name := tool.parameter(_CODE):
        yield Sign(Effect.IRREVERSIBLE, f"it runs what is given as {name}")
    if name := tool.parameter(_OUTPUT):
        yield Sign(Effect.WRITE, f"it saves to {name}")
    if name := tool.parameter(_CHOICE):
        choices = tool.parameters[name].get("enum")
        if isinstance(choices, list):
            for words in (words_of(str(choice)) for choice in choices):
                yield from _of_verbs(words, f"parameter {name}", len(words))
        else:
            yield Sign(Effect.WRITE, f"its parameter {name} chooses what it does")
