"""Converts A2A 0.3 over JSON-RPC to and from the shapes of 1.0. A round trip loses nothing."""

from typing import Any

from pratique.a2a import shapes
from pratique.a2a.shapes import Malformed, respelled
from pratique.core.jsonrpc import without
from pratique.core.strictjson import Object

_KINDS = {
    "task": "task",
    "message": "message",
    "statusUpdate": "status-update",
    "artifactUpdate": "artifact-update",
}
_KIND_OF_SHAPE = {shape: _KINDS[field] for field, shape in shapes.SHAPES["Reply"].items()}
_WORDS = {name: name.removeprefix("ROLE_").lower() for name in shapes.ROLES}
_WORDS |= {
    name: name.removeprefix("TASK_STATE_").lower().replace("_", "-") for name in shapes.STATES
}
_WORDS["TASK_STATE_UNSPECIFIED"] = "unknown"
_NAMES = {word: name for name, word in _WORDS.items()}
_ENUM_FIELD = {"Message": "role", "Status": "state"}
_FILE = {"uri": "url", "bytes": "raw", "name": "filename", "mimeType": "mediaType"}
_RENAMED = {
    "Configuration": {"pushNotificationConfig": "taskPushNotificationConfig"},
    "OfWebhook": {"id": "taskId", "pushNotificationConfigId": "id"},
    "OfWebhooks": {"id": "taskId"},
}
_WEBHOOK = "pushNotificationConfig"


def read(value: Any, shape: str) -> Object:
    return shapes.read(value, shape, _lift)


def write(value: Object, shape: str) -> Any:
    lowered = shapes.rewritten(value, shape, _lower)
    if shape == "Webhooks":
        return [_wrapped(webhook) for webhook in lowered.get("configs", [])]
    return _wrapped(lowered) if shape == "Webhook" else lowered


def _lift(shape: str, value: Any) -> Any:
    if shape == "Webhooks":
        return {"configs": value}
    if not isinstance(value, dict):
        return value
    if shape == "Reply":
        return {field: value for field, kind in _KINDS.items() if value.get("kind") == kind}
    value = _renamed(value, _RENAMED.get(shape, {}))
    if (field := _ENUM_FIELD.get(shape)) and isinstance(value.get(field), str):
        value[field] = _NAMES.get(value[field], value[field])
    match shape:
        case "Part":
            return _lifted_part(value)
        case "Configuration" if isinstance(value.get("blocking"), bool):
            return {**without(value, "blocking"), "returnImmediately": not value["blocking"]}
        case "Webhook" if _WEBHOOK in (value := respelled(value, (_WEBHOOK, "taskId"), shape)):
            return {**respelled(value[_WEBHOOK], ("taskId",), shape), "taskId": value.get("taskId")}
        case "Authentication" if isinstance(value.get("schemes"), list):
            return {**value, "scheme": next(iter(value["schemes"]), None)}
    return without(value, "kind")


def _lifted_part(part: Object) -> Object:
    """Convert a part of 0.3, keeping only the fields of its `kind`.

    A 0.3 agent ignores the other kinds' fields, so policy must not be shown those instead.
    """
    file = (
        {}
        if part.get("file") is None
        else _renamed(respelled(part["file"], tuple(_FILE), "file"), _FILE)
    )
    kinds = {kind for kind in ("text", "data", "file") if part.get(kind) is not None}
    if len(kinds) > 1 or (kinds and part.get("kind") not in (None, *kinds)):
        raise Malformed("a part must be of one kind")
    return {
        key: item
        for key, item in {**without(part, "kind", "file"), **file}.items()
        if item is not None
    }


def _lower(shape: str, value: Object) -> Any:
    value = _renamed(value, {new: old for old, new in _RENAMED.get(shape, {}).items()})
    if (field := _ENUM_FIELD.get(shape)) and field in value:
        value[field] = _WORDS[value[field]]
    match shape:
        case "Reply":
            return next(value[field] for field in _KINDS if field in value)
        case "Part" if "url" in value or "raw" in value:
            file = {old: value[new] for old, new in _FILE.items() if new in value}
            return {**without(value, *_FILE.values()), "kind": "file", "file": file}
        case "Part":
            return {**value, "kind": "data" if "data" in value else "text"}
        case "Configuration" if "returnImmediately" in value:
            return {
                **without(value, "returnImmediately"),
                "blocking": not value["returnImmediately"],
            }
        case "Authentication":
            return {
                "schemes": [value["scheme"]] if "scheme" in value else [],
                **without(value, "scheme"),
            }
    return {**value, "kind": _KIND_OF_SHAPE[shape]} if shape in _KIND_OF_SHAPE else value


def _wrapped(webhook: Object) -> Object:
    return {"taskId": webhook.get("taskId"), _WEBHOOK: without(webhook, "taskId")}


def _renamed(value: Object, names: dict[str, str]) -> Object:
    spelled = respelled(value, tuple(names), "it")
    renamed = {names.get(key, key): item for key, item in spelled.items()}
    if len(renamed) < len(spelled):
        raise Malformed("a field is given under its names in both 0.3 and 1.0")
    return renamed
