"""Masking what policy names in `redact`, without breaking the message that carries it."""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar, cast

from pratique.core.detectors import Detector, detector
from pratique.core.jsonrpc import member
from pratique.core.masking import masked_together
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.text import one_line

T = TypeVar("T")

_WORDS = frozenset(
    {"type", "mimeType", "mediaType", "resultType", "role", "level", "method", "mode", "status", "state", "kind"}
    | {"taskId", "contextId", "messageId", "artifactId", "id", "createdAt", "lastUpdatedAt", "cacheScope"}
    | {"timestamp", "nextPageToken"}
    | {"blob", "raw", "bytes"}
)
"""Fields whose text is the protocol's own, or Base64."""
_FREE = frozenset({"structuredContent", "data", "metadata"})
"""Fields whose whole value is the upstream's data, keys and numbers too."""


class Redaction:
    def __init__(self, names: Collection[str], own: Mapping[str, str]) -> None:
        """An unknown name refuses now, before the call has had its effect."""
        self._detectors: list[Detector] = []
        for name in sorted(names):
            found = detector(name, own)
            if found is None:
                message = f'The policy redacts "{one_line(name)}", which is no detector. A maintainer should check it.'
                raise Refusal(RefusalType.POLICY_ERROR, message)
            self._detectors.append(found)

    @property
    def is_active(self) -> bool:
        return bool(self._detectors)

    def apply(self, value: T) -> T:
        return cast(T, self._message(value)) if self._detectors else value

    def _message(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._message(item) for item in value]
        if isinstance(value, dict):
            is_media = value.get("type") in ("image", "audio")
            return {key: self._field(key, item, is_media) for key, item in value.items()}
        return self._text(value) if isinstance(value, str) else value

    def _field(self, key: str, item: Any, is_media: bool) -> Any:
        if isinstance(item, str) and (key in _WORDS or (is_media and key == "data")):
            return item
        if key == "referenceTaskIds":
            return item
        if key == "parts" and isinstance(item, list):
            item = self._joined(item)
        return self._data(item) if key in _FREE else self._message(item)

    def _joined(self, parts: list[Any]) -> list[Any]:
        """An agent's text may be cut anywhere."""
        texts = {place: part["text"] for place, part in enumerate(parts) if isinstance(member(part).get("text"), str)}
        texts = dict(zip(texts, masked_together(list(texts.values()), self._text), strict=True))
        return [{**part, "text": texts[place]} if place in texts else part for place, part in enumerate(parts)]

    def _data(self, value: Any) -> Any:
        """A masked number becomes 0, so that it keeps its type."""
        if isinstance(value, list):
            return [self._data(item) for item in value]
        if isinstance(value, dict):
            masked = {}
            for place, (key, item) in enumerate(value.items()):
                name = self._text(key)
                masked[name if name == key or name not in masked else f"{name} ({place})"] = self._data(item)
            return masked
        if type(value) is int:
            return value if self._text(str(value)) == str(value) else 0
        return self._text(value) if isinstance(value, str) else value

    def _text(self, text: str) -> str:
        for mask in self._detectors:
            text = mask(text)
        return text
