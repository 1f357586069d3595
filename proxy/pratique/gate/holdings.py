"""The ownership step: a task is out of reach of every caller but the one it was handed to."""

from dataclasses import replace
from typing import TypeVar

from pratique.core.caller import Caller
from pratique.core.exchange import Answer, Decision, Held, Operation, Result, Target
from pratique.core.refusals import Refusal, RefusalType
from pratique.gate.parts import Parts

A = TypeVar("A", bound=Answer)


class OwnershipStep:
    def __init__(self, parts: Parts) -> None:
        self._name = parts.name
        self._ownership = parts.ownership

    async def owns(self, caller: Caller, held: Held) -> bool:
        return bool(await self._ownership.owned(self._name, caller.key, held.kind, [held.id]))

    async def require(self, operation: Operation) -> None:
        for held in operation.held:
            if not await self.owns(operation.caller, held):
                raise Refusal(RefusalType.NOT_FOUND, f"There is no such {held.kind}.")

    async def settle(self, operation: Operation, target: Target, decision: Decision, answer: A) -> A:
        """Note what the answer hands to the caller, and leave out of a list whatever was handed to others."""
        owner = operation.caller.key
        for held in answer.grants:
            origin = {"operation_id": operation.id, "name": target.name, "redact": list(decision.redact)}
            await self._ownership.grant(self._name, owner, held, origin)
        if operation.method.lists is None or not isinstance(answer, Result):
            return answer
        field, id_field = operation.method.lists
        entries = answer.body[field]
        ids = [entry[id_field] for entry in entries]
        owned = await self._ownership.owned(self._name, owner, operation.method.target, ids)
        return replace(answer, body={field: [entry for entry in entries if entry[id_field] in owned]})
