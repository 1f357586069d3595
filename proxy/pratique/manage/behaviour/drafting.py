"""Drafts a corpus from an upstream's recorded calls, with their secrets masked."""

import json
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from pratique.containment.redaction import Redaction
from pratique.core import strictjson
from pratique.core.descriptors import Effect
from pratique.core.detectors import BUILT_IN
from pratique.core.errors import UsageError
from pratique.core.masking import MASK, scrub
from pratique.core.strictjson import Object
from pratique.core.text import is_invisible
from pratique.credentials.held import HeldSecrets, UpstreamTokens
from pratique.credentials.secrecy import names_a_secret
from pratique.evidence import queries
from pratique.manage.behaviour.replay import Side, effect_at, require_mcp
from pratique.runtime.services import Services
from pratique.workspace.corpus import corpus_file, parse_corpus
from pratique.workspace.files import replace_file
from pratique.workspace.load import load_release
from pratique.workspace.problems import BrokenWorkspace

CALLS_PER_TOOL = 5
MOST_CALLS = 200
LONGEST_ARGUMENTS = 4000
"""Nobody would read longer arguments, so such a call is left out."""
RECORDS_PER_TOOL = 500

_HEAD = """\
# The calls that `pratique compare` and `pratique upgrade` replay.
# Read them, edit them, and then run: pratique corpus lock {name}
version: 1
# Fields that may vary, as the report names them, such as "*.updated_at".
ignore: []
# Regular expressions for parts of a text that may vary, such as 'took \\d+ ms'.
ignore_text: []
calls:
"""


async def draft_corpus(services: Services, name: str, since: datetime | None) -> Counter[str]:
    """Write the corpus, and return how many `calls` it has and how many of them are `masked`."""
    side, file = Side(load_release(services.workspace), name), corpus_file(name)
    require_mcp(side)
    if (services.workspace.root / file).exists():
        raise UsageError(f"{file} exists already. Edit it, or delete it to draft another.")
    settings = side.release.settings
    held = HeldSecrets(settings, services.references, UpstreamTokens())
    redaction = Redaction([*BUILT_IN, *settings.detectors], settings.detectors)
    entries: dict[str, bool] = {}
    async for tool, arguments in _recorded_reads(services, side, since):
        masked = redaction.apply({"data": _masked_by_name(scrub(arguments, (), held.found_in))})
        if entry := _entry(tool, masked["data"]):
            entries[entry] = masked["data"] != arguments
        if len(entries) == MOST_CALLS:
            break
    if not entries:
        raise UsageError(
            f"No successful read of {name} is recorded with its arguments. "
            f"Use it for a while first, or write {file} yourself."
        )
    note = "  # Something in this call is masked. Put in a value that works, or delete the call.\n"
    calls = "".join(note * is_masked + entry for entry, is_masked in entries.items())
    replace_file(services.workspace, file, _HEAD.format(name=name) + calls)
    return Counter(calls=len(entries), masked=sum(entries.values()))


async def _recorded_reads(
    services: Services, side: Side, since: datetime | None
) -> AsyncIterator[tuple[str, Object]]:
    """Yield the newest few different calls of each tool that is approved as a read."""
    succeeded = queries.Filter(kind="receipt", outcome="ok", upstream=side.name, since=since)
    for tool in sorted({key.name for key in side.release.registry[side.name]}):
        if effect_at(side, tool) is not Effect.READ:
            continue
        wanted = replace(succeeded, target=tool)
        newest: dict[str, str] = {}
        for record in await queries.newest(services.store, wanted, RECORDS_PER_TOOL):
            fields = record.fields
            if fields.get("method") == "tools/call" and fields["target"]["name"] == tool:
                newest.setdefault(fields["arguments_digest"], fields["operation_id"])
        ids = list(newest.values())[:CALLS_PER_TOOL]
        kept = await services.payloads.arguments(ids, LONGEST_ARGUMENTS)
        for text in (kept[each] for each in ids if each in kept):
            if len(text) < LONGEST_ARGUMENTS:
                yield tool, strictjson.loads(text.encode())


def _masked_by_name(value: Any, is_secret: bool = False) -> Any:
    """Mask each text under a name such as `password`, whatever it looks like."""
    if isinstance(value, dict):
        return {
            key: _masked_by_name(item, is_secret or names_a_secret(key))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_masked_by_name(item, is_secret) for item in value]
    return MASK if is_secret and isinstance(value, str) else value


def _entry(tool: str, arguments: Object) -> str | None:
    """Return a call as YAML, or None if it would not be read back as it is."""
    entry = f"  - tool: {_as_json(tool)}\n    arguments: {_as_json(arguments)}\n"
    try:
        [call] = parse_corpus("", f"version: 1\ncalls:\n{entry}").calls
    except BrokenWorkspace:
        return None
    return entry if (call.tool, call.arguments) == (tool, arguments) else None


def _as_json(value: object) -> str:
    """Return one line of JSON, which is also YAML. What a reviewer could not see is escaped."""
    text = strictjson.on_one_line(value)
    return "".join(
        each if each.isprintable() and not is_invisible(each) else json.dumps(each)[1:-1]
        for each in text
    )
