"""A task as it stands after a series of events. No I/O."""

from pratique.core.strictjson import Object


def task_id(reply: Object) -> str | None:
    """`reply` is the answer to a message, an event of a stream, or a push."""
    found: str | None = reply["task"]["id"] if "task" in reply else _content(reply).get("taskId")
    return found


def context_id(reply: Object) -> str | None:
    return _content(reply).get("contextId")


def state(reply: Object) -> str | None:
    """None unless it speaks of the task's state."""
    found: str | None = None if "message" in reply else _content(reply).get("status", {}).get("state")
    return found


def _content(reply: Object) -> Object:
    content: Object = next(reply[key] for key in ("task", "message", "statusUpdate", "artifactUpdate") if key in reply)
    return content


class Progress:
    def __init__(self) -> None:
        self._message: Object | None = None
        self._task: Object = {}
        self._artifacts: dict[str | None, Object] = {}

    @property
    def reply(self) -> Object:
        """What a message that was not streamed would have been answered with. It is empty before any event."""
        if not self._task:
            return {"message": self._message} if self._message else {}
        artifacts = [{**each, "parts": list(each["parts"])} for each in self._artifacts.values()]
        return {"task": {**self._task, **({"artifacts": artifacts} if artifacts else {})}}

    def add(self, event: Object) -> None:
        if "task" in event:
            self._task, self._artifacts = dict(event["task"]), {}
            for artifact in self._task.pop("artifacts", []):
                self._put(artifact, append=False)
        elif "message" in event:
            self._message = event["message"]
        else:
            update, context = _content(event), context_id(event)
            self._task = {"id": update["taskId"], **({"contextId": context} if context else {}), **self._task}
            if "statusUpdate" in event:
                self._task["status"] = update["status"]
            else:
                self._put(update["artifact"], append=update.get("append", False))

    def _put(self, artifact: Object, *, append: bool) -> None:
        name, parts = artifact.get("artifactId"), artifact.get("parts", [])
        if append and name in self._artifacts:
            self._artifacts[name]["parts"] += parts
        else:
            self._artifacts[name] = {**artifact, "parts": list(parts)}
