"""Keeps callers out of each other's contexts.

A host may name a context that the agent never gave it. Whether that is a new name or another caller's, the agent gets
it with a suffix that is this caller's alone. So both behave as a context that did not exist, and nothing is stored.
"""

from typing import Any

from pratique.a2a import progress, shapes
from pratique.a2a.methods import CONTEXT, TASK
from pratique.core.caller import LOCAL_CALLER, Caller
from pratique.core.exchange import Held
from pratique.core.strictjson import Object
from pratique.registry.ownership import Ownership


class Contexts:
    def __init__(self, ownership: Ownership, upstream: str, caller: Caller) -> None:
        self._ownership = ownership
        self._upstream = upstream
        self._caller = caller
        self._suffix = f"-{caller.key[-24:]}"
        self._is_alone = caller.key == LOCAL_CALLER.key

    async def outward(self, holder: Object) -> Object:
        """`holder` is a message or a list's filter."""
        name = holder.get("contextId")
        if name is None or self._is_alone:
            return holder
        is_owned = await self._ownership.owned(self._upstream, self._caller.key, CONTEXT, [name])
        return holder if is_owned else {**holder, "contextId": name + self._suffix}

    def inward(self, value: Object, shape: str) -> Object:
        restored: Object = shapes.rewritten(value, shape, self._restored)
        return restored

    def handed(self, reply: Object) -> tuple[Held, ...]:
        """What an answer to a message gives to the caller. `reply` is as the agent sent it."""
        task, context = progress.task_id(reply), progress.context_id(reply)
        is_new = context is not None and not self._is_alone and not context.endswith(self._suffix)
        return (*([Held(TASK, task, sole=True)] if task else []), *([Held(CONTEXT, context or "")] if is_new else []))

    def _restored(self, shape: str, value: Any) -> Any:
        if "contextId" in shapes.SHAPES[shape] and "contextId" in value:
            value["contextId"] = value["contextId"].removesuffix(self._suffix)
        return value
