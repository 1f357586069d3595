"""Validates the objects of A2A 1.0, and normalizes their spelling.

ProtoJSON parsers also accept snake_case keys and numbered enums. So everything is normalized before
it is checked, and the checked value is the one that is forwarded. Fields that 1.0 does not define
pass unchanged.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from typing import Any, TypeAlias

from pratique.core.strictjson import Object, fold
from pratique.normalize.cards import without_unknown

Change: TypeAlias = Callable[[str, Any], Any]
"""A function that takes a shape's name and a value of that shape, and returns a new value."""

MAX_ID = 512

ROLES = tuple(f"ROLE_{name}" for name in ("UNSPECIFIED", "USER", "AGENT"))
STATES = tuple(
    f"TASK_STATE_{name}"
    for name in (
        "UNSPECIFIED",
        "SUBMITTED",
        "WORKING",
        "COMPLETED",
        "FAILED",
        "CANCELED",
        "INPUT_REQUIRED",
        "REJECTED",
        "AUTH_REQUIRED",
    )
)
"""Each enum's names are in the order of their numbers."""
TERMINAL = frozenset(
    f"TASK_STATE_{name}" for name in ("COMPLETED", "FAILED", "CANCELED", "REJECTED")
)
ACTIVE = frozenset({"TASK_STATE_SUBMITTED", "TASK_STATE_WORKING"})

_ABOUT = {"taskId": "id", "contextId": "id", "metadata": "object"}
_CONTENT = {"parts": "Part[]", "extensions": "text[]", "metadata": "object"}
_PAGED = {"pageSize": "number", "pageToken": "text"}
_ASKED = {"tenant": "id"}

SHAPES: Mapping[str, Mapping[str, str]] = {
    "Part": {"text": "text", "raw": "text", "url": "text", "data": "any", "metadata": "object"}
    | {"filename": "text", "mediaType": "text"},
    "Message": {
        **_ABOUT,
        **_CONTENT,
        "messageId": "id",
        "role": "role",
        "referenceTaskIds": "id[]",
    },
    "Artifact": {**_CONTENT, "artifactId": "id", "name": "text", "description": "text"},
    "Status": {"state": "state", "message": "Message", "timestamp": "text"},
    "Task": {
        "id": "id",
        "contextId": "id",
        "status": "Status",
        "artifacts": "Artifact[]",
        "history": "Message[]",
    }
    | {"metadata": "object"},
    "StatusUpdate": {**_ABOUT, "status": "Status"},
    "ArtifactUpdate": {**_ABOUT, "artifact": "Artifact", "append": "flag", "lastChunk": "flag"},
    "Reply": {
        "task": "Task",
        "message": "Message",
        "statusUpdate": "StatusUpdate",
        "artifactUpdate": "ArtifactUpdate",
    },
    "Tasks": {
        "tasks": "Task[]",
        "nextPageToken": "text",
        "pageSize": "number",
        "totalSize": "number",
    },
    "Authentication": {"scheme": "text", "credentials": "text"},
    "Webhook": {**_ASKED, "id": "id", "taskId": "id", "url": "text", "token": "text"}
    | {"authentication": "Authentication"},
    "Webhooks": {"configs": "Webhook[]", "nextPageToken": "text"},
    "Configuration": {
        "acceptedOutputModes": "text[]",
        "historyLength": "number",
        "returnImmediately": "flag",
    }
    | {"taskPushNotificationConfig": "Webhook"},
    "Send": {
        **_ASKED,
        "message": "Message",
        "configuration": "Configuration",
        "metadata": "object",
    },
    "OfTask": {**_ASKED, "id": "id", "historyLength": "number", "metadata": "object"},
    "OfTasks": {**_ASKED, **_PAGED, "contextId": "id", "status": "state", "historyLength": "number"}
    | {"statusTimestampAfter": "text", "includeArtifacts": "flag"},
    "OfWebhook": {**_ASKED, "taskId": "id", "id": "id"},
    "OfWebhooks": {**_ASKED, **_PAGED, "taskId": "id"},
    "Empty": _ASKED,
}
_OF_OTHER_DIALECTS = {
    "Part": ("file",),
    "Message": ("content",),
    "Send": ("request",),
    "Configuration": ("pushNotificationConfig", "pushNotification"),
    "Webhook": ("pushNotificationConfig", "config", "parent"),
    "OfTask": ("name",),
    "OfWebhook": ("name",),
    "OfWebhooks": ("parent",),
}
"""The fields of 0.3 that a lenient peer might act on, although nothing here checks them."""
_ONE_OF = {"Part": ("text", "raw", "url", "data"), "Reply": tuple(SHAPES["Reply"])}
_REQUIRED = {
    "Task": ("id",),
    "StatusUpdate": ("taskId", "status"),
    "ArtifactUpdate": ("taskId", "artifact"),
    "Webhook": ("url",),
    "Send": ("message",),
    "OfTask": ("id",),
    "OfWebhook": ("taskId",),
    "OfWebhooks": ("taskId",),
}
_ENUMS = {"role": ROLES, "state": STATES}
_PLAIN = {"text": str, "id": str, "flag": bool, "object": dict, "any": object}


class Malformed(ValueError):
    """A value has the wrong shape. The message names protocol fields, and never quotes a peer."""


def read(value: Any, shape: str, lift: Change = lambda shape, value: value) -> Object:
    """Return `value` validated and normalized. `lift` first converts each object to 1.0."""
    value = lift(shape, value)
    fields, foreign = SHAPES[shape], _OF_OTHER_DIALECTS.get(shape, ())
    found = {}
    for name, item in respelled(value, (*fields, *foreign), shape).items():
        kind = fields.get(name, "any")
        if name in foreign:
            raise Malformed(f"{name} belongs to another version of A2A")
        if kind == "any" or not (item is None or (kind == "id" and item == "")):
            found[name] = _field(name, item, kind, lift)
    for name in _REQUIRED.get(shape, ()):
        if name not in found:
            raise Malformed(f"{name} is missing")
    choices = _ONE_OF.get(shape, ())
    if sum(name in found for name in choices) > 1 or (
        shape == "Reply" and found.keys().isdisjoint(choices)
    ):
        raise Malformed(f"a {shape.lower()} must have one of {', '.join(choices)}")
    return found


def read_answer(value: Any, shape: str) -> Object:
    """Read what an agent sent. Unlike a request, it may hold what the official clients ignore."""

    def lift(shape: str, value: Any) -> Any:
        enums = {name: _ENUMS[kind] for name, kind in SHAPES[shape].items() if kind in _ENUMS}
        return without_unknown(value, _OF_OTHER_DIALECTS.get(shape, ()), enums)

    return read(value, shape, lift)


def respelled(value: Any, names: tuple[str, ...], shape: str) -> Object:
    """Return `value` with each of `names` in camelCase, and refuse an ambiguous spelling."""
    if not isinstance(value, dict):
        raise Malformed(f"an object is needed for {shape}")
    spellings, folded = _spellings(names)
    found: Object = {}
    for key, item in value.items():
        name = spellings.get(key) or key
        if name in found:
            raise Malformed(f"{name} is given twice, in two spellings")
        if key not in spellings and (meant := folded.get(fold(key).replace("_", ""))):
            raise Malformed(f"a key could be mistaken for {meant}")
        found[name] = item
    return found


def rewritten(value: Object, shape: str, change: Change) -> Any:
    """Return a copy with `change` applied to every object, starting with the innermost."""
    copy = dict(value)
    for name, kind in _nested(value, shape):
        inner = kind.removesuffix("[]")
        item = value[name]
        copy[name] = (
            rewritten(item, inner, change)
            if kind == inner
            else [rewritten(e, inner, change) for e in item]
        )
    return change(shape, copy)


def every(value: Object, shape: str, wanted: Collection[str]) -> Iterator[Object]:
    """Yield the objects of the `wanted` shapes, at any depth."""
    if shape in wanted:
        yield value
    for name, kind in _nested(value, shape):
        for item in value[name] if kind.endswith("[]") else [value[name]]:
            yield from every(item, kind.removesuffix("[]"), wanted)


def _nested(value: Object, shape: str) -> list[tuple[str, str]]:
    return [
        (name, kind) for name, kind in SHAPES[shape].items() if name in value and kind[0].isupper()
    ]


def _field(name: str, item: Any, kind: str, lift: Change) -> Any:
    if kind.endswith("[]"):
        if isinstance(item, list):
            return [_field(name, each, kind.removesuffix("[]"), lift) for each in item]
    elif kind in SHAPES:
        return read(item, kind, lift)
    elif kind in _PLAIN:
        if isinstance(item, _PLAIN[kind]) and (kind != "id" or _is_id(item)):
            return item
    elif (number := _number(item)) is not None:
        if kind == "number":
            return number
        if 0 <= number < len(_ENUMS[kind]):
            return _ENUMS[kind][number]
    elif kind in _ENUMS and item in _ENUMS[kind]:
        return item
    raise Malformed(f"{name} has a value that A2A does not allow there")


def _is_id(text: Any) -> bool:
    """Return whether `text` is a safe id. In a URL's path, an id of dots would lead elsewhere."""
    return len(text) <= MAX_ID and text.isprintable() and text not in ("", ".", "..")


def _number(item: Any) -> int | None:
    """Return an integer, which ProtoJSON may write as text or with a fraction of zero."""
    is_whole = not isinstance(item, bool | list | dict) and re.fullmatch(
        r"-?[0-9]{1,10}(\.0+)?", str(item)
    )
    return int(str(item).partition(".")[0]) if is_whole else None


@cache
def _spellings(names: tuple[str, ...]) -> tuple[dict[str, str], dict[str, str]]:
    snakes = {
        re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name): name for name in names
    }
    return {**snakes, **{name: name for name in names}}, {fold(name): name for name in names}
