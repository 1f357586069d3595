"""Tells the fields of a result's records from the free text in them."""

import re
from collections import Counter
from functools import partial
from typing import Any

from ruamel.yaml import YAML

from pratique.containment.identifiers import identifiers_in
from pratique.containment.tracing import find, json_in
from pratique.core import strictjson
from pratique.core.strictjson import Object
from pratique.normalize.destinations import RECIPIENT, is_named

MAX_YAML = 32 << 10
"""A longer text is not parsed as YAML, which is slow. Its values then count as mentions."""
MAX_BRACKETS = 50
"""The time to parse YAML grows with the square of its depth in brackets."""
MAX_DEPTH = 30

_PARTY = f"{RECIPIENT}|from|sender|owners?|author|organi[sz]er|members|shared_with"
_BEGINS_AS_YAML = re.compile(r"(- )?\w+:\s")
_LINK_LINE = re.compile(r"^(?:URL|Link): (\S+)$", re.MULTILINE)


def fields_of(result: Object) -> set[str]:
    """Return the links and the parties that a result gives as fields, and never in a text.

    A party, such as a mail's sender, must be in at least half of the records, because whoever wrote
    one of ten mails could read only that one.
    """
    blocks = result.get("content")
    blocks = blocks if isinstance(blocks, list) else []
    texts = [text for each in blocks if isinstance(each, dict) and (text := each.get("text"))]
    records = [_parsed(text) for text in texts if isinstance(text, str)]
    data = {"structured": result.get("structuredContent"), "text": records}
    found = find(data).identifiers
    links = {each.value for each in found if each.kind == "url" and each.whole}
    mentioned = {each.value for each in found if not each.whole}
    # Many search servers write each hit as a few plain lines.
    lines = [link for text in records if isinstance(text, str) for link in _LINK_LINE.findall(text)]
    return ((links | _parties(data)) - mentioned) | find(lines).values


def _parties(value: Any, is_party: bool = False, depth: int = 0) -> set[str]:
    if depth > MAX_DEPTH:
        return set()
    within = partial(_parties, depth=depth + 1)
    if isinstance(value, str):
        return {each.value for each in identifiers_in(value) if each.whole} if is_party else set()
    if isinstance(value, dict) and (is_party or not _is_table(value)):
        found = (within(item, is_party or is_named(key, _PARTY)) for key, item in value.items())
        return set().union(*found, *(within(key, is_party) for key in value))
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    counts = Counter(each for item in items for each in within(item, is_party))
    records = 0 if is_party else sum(isinstance(item, dict) for item in items)
    return {each for each, count in counts.items() if 2 * count >= records}


def _is_table(value: Object) -> bool:
    """Return whether an object holds records under their ids."""
    return all(isinstance(item, dict) and not is_named(key, _PARTY) for key, item in value.items())


def _parsed(text: str) -> Any:
    """Return the records in a block of text, which servers write as JSON or as YAML."""
    if (inner := json_in(text)) is not None:
        return inner
    brackets = text.count("[") + text.count("{") - text.count("[]") - text.count("{}")
    if len(text) > MAX_YAML or brackets > MAX_BRACKETS or not _BEGINS_AS_YAML.match(text):
        return text
    try:
        # Aliases could make a small text stand for a vast one.
        if any(getattr(event, "anchor", None) for event in YAML(typ="base").parse(text)):
            return text
        return strictjson.loads(strictjson.dumps(YAML(typ="base").load(text)))
    except Exception:  # The parser raises errors of many types for text that is not YAML.
        return text
