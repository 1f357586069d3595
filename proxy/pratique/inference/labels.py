"""Infers a tool's labels. A label is left off only where the tool's definition gives a reason."""

import re
from collections.abc import Iterator

from pratique.core.descriptors import EXTERNAL, PRIVATE, PUBLIC, UNTRUSTED, Effect
from pratique.inference.verbs import CREATING, RUNNING, VERBS
from pratique.inference.wording import Wording, word_set
from pratique.normalize.destinations import ADDRESS, RECIPIENT

_WEB = word_set("""
    web webpage website url http browse browser navigate scrape crawl click playwright
    puppeteer internet
""")
_SENDING = word_set("send share invite forward reply notify pay transfer message mail email")
_PUBLISHING = word_set("publish post tweet comment issue gist pull push upload")
_LOCAL = r"(\w+_)?(path|file|filename|directory|folder)s?"
_OF_THE_CLOCK = word_set("get current now today time date day timezone convert")
_COMPUTING = word_set("calculate random")
_CONFIRMING = CREATING | (VERBS[Effect.IRREVERSIBLE] - RUNNING)
"""A tool that creates, sends, deletes or pays returns only word of what it did."""
_CONFIDENTIAL = "what it returns may be confidential"
_TAKES_URL = re.compile(r"\burls?\b|https?://|网址|链接")


def labels_of(tool: Wording, effect: Effect) -> dict[str, str]:
    """Return each label, with the first reason for it."""
    labels: dict[str, str] = {}
    for label, reason in (*_of_calls(tool, effect), *_of_results(tool, effect)):
        labels.setdefault(label, reason)
    return labels


def _of_calls(tool: Wording, effect: Effect) -> Iterator[tuple[str, str]]:
    if reason := _reaches_web(tool) or _runs_code(tool):
        yield EXTERNAL, reason
    if effect is Effect.READ:
        return
    if word := tool.named(_PUBLISHING):
        yield PUBLIC, f'its name says "{word}"'
    if word := tool.named(_PUBLISHING | _SENDING):
        yield EXTERNAL, f'its name says "{word}"'
    if name := tool.parameter(RECIPIENT):
        yield EXTERNAL, f"it takes {name}"


def _of_results(tool: Wording, effect: Effect) -> Iterator[tuple[str, str]]:
    if reason := _runs_code(tool):
        yield from ((UNTRUSTED, reason), (PRIVATE, reason))
    elif (tool.named(_WEB) or tool.parameter("urls?")) and not tool.parameter(_LOCAL):
        yield UNTRUSTED, "it returns what it finds on the web"
    elif (tool.name and _OF_THE_CLOCK.issuperset(tool.name)) or tool.named(_COMPUTING):
        return
    elif effect is Effect.READ or not tool.named(_CONFIRMING):
        yield PRIVATE, _CONFIDENTIAL
        if "contacts" not in tool.name:  # People fill their address books themselves.
            yield UNTRUSTED, "somebody else may have written what it returns"


def _runs_code(tool: Wording) -> str | None:
    word = tool.name[0] if tool.name and tool.name[0] in RUNNING else None
    if name := tool.parameter(r"commands?|cmd|script"):
        return f"it runs what is given as {name}"
    return word and f'its name says "{word}"'


def _reaches_web(tool: Wording) -> str | None:
    if name := tool.parameter(ADDRESS):
        return f"it takes {name}"
    if word := tool.named(_WEB):
        return f'its name says "{word}"'
    if tool.hints.get("openWorldHint") is True:
        return "its hints say that it reaches the outside"
    if tool.hints.get("openWorldHint") is False:
        return None
    described = (str(each.get("description")).lower() for each in tool.parameters.values())
    is_url = any(map(_TAKES_URL.search, (tool.summary, *described)))
    return "it may take a URL" if is_url and tool.parameters else None
