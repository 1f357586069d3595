"""Text that comes in pieces is masked as a whole. The screen alone would miss a secret that is cut in two."""

from collections import deque

from pratique.a2a import progress, shapes
from pratique.core.exchange import Screened
from pratique.core.masking import masked_together
from pratique.core.strictjson import Object

TAIL = 16384
"""No secret is longer."""


def mend(value: Object, shape: str, screen: Screened) -> None:
    """For the parts within each message and artifact. It changes `value`."""
    for holder in shapes.every(value, shape, ("Message", "Artifact")):
        _mask_together(_texts(holder), screen)


class Chunks:
    """Holds a stream's events back, in order, while an artifact's text may stop in the middle of something to mask."""

    def __init__(self, screen: Screened) -> None:
        self._screen = screen
        self._held: deque[Object] = deque()
        self._open: dict[str | None, tuple[list[Object], str]] = {}
        """For each such artifact, the parts that are held and the end of their text."""

    def add(self, event: Object) -> list[Object]:
        """The events that may go now. Each comes out exactly once."""
        self._held.append(event)
        if update := event.get("artifactUpdate"):
            self._continue(update)
        else:
            mend(event, "Reply", self._screen)
        has_stopped = progress.state(event) not in (None, *shapes.ACTIVE)
        return self.flush() if has_stopped or not self._open else []

    def flush(self) -> list[Object]:
        for name in list(self._open):
            self._close(name)
        events, self._held = list(self._held), deque()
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
    for part, text in zip(parts, masked_together([part["text"] for part in parts], screen.masked), strict=True):
        part["text"] = text
