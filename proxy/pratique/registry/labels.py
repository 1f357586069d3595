"""Suggests labels for a descriptor from its name and hints. Only a person applies them."""

import re

from pratique.core.descriptors import EXTERNAL, PRIVATE, UNTRUSTED, Descriptor, Effect, Kind
from pratique.core.jsonrpc import member

_OF_THE_WEB = {
    "fetch", "browse", "browser", "navigate", "web", "webpage", "url", "http", "scrape", "crawl",
    "download",
}  # fmt: skip
_BY_OTHERS = {
    "mail", "email", "inbox", "message", "comment", "issue", "ticket", "review", "calendar",
    "event", "pull",
}  # fmt: skip
_PERSONAL = {
    "mail", "email", "inbox", "message", "calendar", "event", "contact", "file", "env", "query",
    "transaction",
}  # fmt: skip
_OUTWARD = {
    "send", "post", "publish", "share", "invite", "push", "upload", "forward", "reply", "pay",
    "transfer",
}  # fmt: skip


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def suggested_labels(descriptor: Descriptor, effect: Effect) -> set[str]:
    if descriptor.kind is not Kind.TOOL:
        return {UNTRUSTED, EXTERNAL} if descriptor.kind is Kind.CARD else set()
    words = {word.removesuffix("s") for word in words_of(descriptor.name)}
    is_open = member(descriptor.body, "annotations").get("openWorldHint") is True or bool(
        words & _OF_THE_WEB
    )
    reads = effect is Effect.READ or bool(words & {"get", "list", "read", "search"})
    deserves = {
        UNTRUSTED: is_open or (reads and words & _BY_OTHERS),
        PRIVATE: reads and not is_open and words & _PERSONAL,
        EXTERNAL: is_open or (not reads and words & _OUTWARD),
    }
    return {label for label, is_deserved in deserves.items() if is_deserved}
