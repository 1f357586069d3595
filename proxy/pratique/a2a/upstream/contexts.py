"""Keeps callers out of each other's contexts.

A host may name a context that the agent never gave it. Whether that name is new or is another
caller's, the agent gets it with a suffix that belongs to this caller alone. So both behave like a
context that did not exist, and nothing has to be stored.
"""

from typing import Any

from pratique.a2a import progress, shapes
from pratique.a2a.methods import CONTEXT, TASK
from pratique.core.caller import LOCAL_CALLER, Caller
from pratique.core.exchange import OwnedId
from pratique.core.strictjson import Object
from pratique.store.holdings import Ownership


class Contexts:
    def __init__(self, ownership: Ownership, upstream: str, caller: Caller) -> None:
        self._ownership = ownership
        self._upstream = upstream
        self._caller = caller
        self._suffix = f"-{caller.key[-24:]}"
        self._is_alone = caller.key == LOCAL_CALLER.key

    async def outward(self, holder: Object) -> Object:
        """Return a message or a list's filter with its context id as the agent should see it."""
        name = holder.get("contextId")
        if name is None or self._is_alone:
            return holder
        is_owned = await self._ownership.owned(self._upstream, self._caller.key, CONTEXT, [name])
        return holder if is_owned else {**holder, "contextId": name + self._suffix}

    def inward(self, value: Object, shape: str) -> Object:
        restored: Object = shapes.rewritten(value, shape, self._restored)
        return restored

    def handed(self, reply: Object) -> tuple[OwnedId, ...]:
        """Return the ids that the caller owns after this reply, which is as the agent sent it."""
        task, context = progress.task_id(reply), progress.context_id(reply)
        is_new = context is not None and not self._is_alone and not context.endswith(self._suffix)
        return (
            *([OwnedId(TASK, task, sole=True)] if task else []),
            *([OwnedId(CONTEXT, context or "")] if is_new else []),
        )

    def _restored(self, shape: str, value: Any) -> Any:
        if "contextId" in shapes.SHAPES[shape] and "contextId" in value:
            value["contextId"] = value["contextId"].removesuffix(self._suffix)
        return value
