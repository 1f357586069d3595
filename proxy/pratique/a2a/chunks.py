"""Masks text that arrives in pieces as a whole, so that a secret cut in two is still found."""

from pratique.a2a import progress, shapes
from pratique.core.exchange import Event, Screened
from pratique.core.masking import masked_together
from pratique.core.strictjson import Object

TAIL = 16384
"""How many characters of earlier text are remembered. No secret is longer."""


def mask_parts(value: Object, shape: str, screen: Screened) -> None:
    """Mask the text parts of each message and artifact together, changing `value` in place."""
    for holder in shapes.every(value, shape, ("Message", "Artifact")):
        _mask_together(_texts(holder), screen)


class Chunks:
    """Delays a stream's events, in order, while an artifact's text may end inside a secret."""

    def __init__(self, screen: Screened) -> None:
        self._screen = screen
        self._held: list[Event] = []
        self._open: dict[str | None, tuple[list[Object], str]] = {}
        """For each unfinished artifact, the parts that are delayed and the end of their text."""

    def add(self, event: Event) -> list[Event]:
        """Take an event, and return those that may be sent now. Each is returned exactly once."""
        self._held.append(event)
        if update := event.params.get("artifactUpdate"):
            self._continue(update)
        else:
            mask_parts(event.params, "Reply", self._screen)
        has_stopped = progress.state(event.params) not in (None, *shapes.ACTIVE)
        return self.flush() if has_stopped or not self._open else []

    def flush(self) -> list[Event]:
        for name in list(self._open):
            self._close(name)
        events, self._held = self._held, []
        return events

    def _continue(self, update: Object) -> None:
        name, more = update["artifact"].get("artifactId"), _texts(update["artifact"])
        if not update.get("append"):
            self._close(name)
        parts, tail = self._open.get(name, ([], ""))
        parts += more
        tail = (tail + "".join(part["text"] for part in more))[-TAIL:]
        self._open[name] = parts, tail
        if update.get("lastChunk") or not tail or not self._screen.may_continue(tail):
            self._close(name)

    def _close(self, name: str | None) -> None:
        _mask_together(self._open.pop(name, ([], ""))[0], self._screen)


def _texts(holder: Object) -> list[Object]:
    return [part for part in holder.get("parts", []) if "text" in part]


def _mask_together(parts: list[Object], screen: Screened) -> None:
    for part, text in zip(
        parts, masked_together([part["text"] for part in parts], screen.masked), strict=True
    ):
        part["text"] = text
