"""Works out a task's current state from a series of events."""

import math
from collections import Counter

from pratique.core.strictjson import Object, dumps

_OMITTED = {
    "pratique/notice": {
        "type": "artifacts-omitted",
        "message": "The task's artifacts were streamed, and are too large to be repeated.",
    }
}


def task_id(reply: Object) -> str | None:
    """Return the id of the task that an answer, a stream's event or a push is about."""
    found: str | None = reply["task"]["id"] if "task" in reply else _content(reply).get("taskId")
    return found


def context_id(reply: Object) -> str | None:
    return _content(reply).get("contextId")


def state(reply: Object) -> str | None:
    """Return the task's state, or None if the reply does not give one."""
    found: str | None = (
        None if "message" in reply else _content(reply).get("status", {}).get("state")
    )
    return found


def _content(reply: Object) -> Object:
    content: Object = next(
        reply[key] for key in ("task", "message", "statusUpdate", "artifactUpdate") if key in reply
    )
    return content


class Progress:
    def __init__(self, limit: float = math.inf) -> None:
        """If the artifacts come to more than `limit` bytes, `reply` has a notice in their place."""
        self._limit = limit
        self._sizes: Counter[str | None] = Counter()
        self._size = 0
        self._message: Object | None = None
        self._task: Object = {}
        self._artifacts: dict[str | None, Object] = {}

    @property
    def reply(self) -> Object:
        """Return the events so far as one reply, as if unstreamed. It is empty before any event."""
        if not self._task:
            return {"message": self._message} if self._message else {}
        if self._size > self._limit:
            return {"task": {**self._task, "metadata": self._task.get("metadata", {}) | _OMITTED}}
        artifacts = [{**each, "parts": list(each["parts"])} for each in self._artifacts.values()]
        return {"task": {**self._task, **({"artifacts": artifacts} if artifacts else {})}}

    def add(self, event: Object) -> None:
        if "task" in event:
            self._task, self._artifacts = dict(event["task"]), {}
            self._sizes, self._size = Counter(), 0
            for artifact in self._task.pop("artifacts", []):
                self._put(artifact, append=False)
        elif "message" in event:
            self._message = event["message"]
        else:
            update, context = _content(event), context_id(event)
            self._task = {
                "id": update["taskId"],
                **({"contextId": context} if context else {}),
                **self._task,
            }
            if "statusUpdate" in event:
                self._task["status"] = update["status"]
            else:
                self._put(update["artifact"], append=update.get("append", False))

    def _put(self, artifact: Object, *, append: bool) -> None:
        if self._size > self._limit:
            return
        name, parts = artifact.get("artifactId"), artifact.get("parts", [])
        growth = len(dumps(artifact)) - (0 if append else self._sizes[name])
        self._sizes[name] += growth
        self._size += growth
        if append and name in self._artifacts:
            self._artifacts[name]["parts"] += parts
        else:
            self._artifacts[name] = {**artifact, "parts": list(parts)}
