"""The ownership step: a task is out of reach of every caller but the one it was handed to."""

from dataclasses import dataclass, replace
from typing import TypeVar

from pratique.core.caller import Caller
from pratique.core.descriptors import Descriptor, Key, Kind
from pratique.core.exchange import Answer, Decision, Held, Operation, Result
from pratique.core.refusals import Refusal, RefusalType
from pratique.gate.parts import Parts

A = TypeVar("A", bound=Answer)


@dataclass(frozen=True, slots=True)
class Origin:
    """The terms on which a call was cleared. They also hold for whatever its task gives later."""

    descriptor: Descriptor | None = None
    redact: frozenset[str] = frozenset()


class OwnershipStep:
    def __init__(self, parts: Parts) -> None:
        self._name = parts.name
        self._pins = parts.release.registry[parts.name]
        self._ownership = parts.stores.ownership

    async def origin(self, caller: Caller, held: Held) -> Origin:
        """Another's is refused exactly as one that does not exist."""
        stored = (await self._ownership.owned(self._name, caller.key, held.kind, [held.id])).get(held.id)
        if stored is None:
            raise Refusal(RefusalType.NOT_FOUND, f"There is no such {held.kind}.")
        pin = self._pins.get(Key(Kind(stored["kind"]), stored["name"])) if stored["kind"] else None
        form = pin.forms.get(stored["digest"]) if pin else None
        return Origin(form.descriptor if form else None, frozenset(stored["redact"]))

    async def require(self, operation: Operation) -> list[Origin]:
        return [await self.origin(operation.caller, held) for held in operation.held]

    async def settle(self, operation: Operation, origin: Origin, answer: A) -> A:
        """Note what the answer hands to the caller, and leave out of a list whatever was handed to others."""
        owner, made_by = operation.caller.key, origin.descriptor
        for held in answer.grants:
            stored = {"operation_id": operation.id, "redact": sorted(origin.redact)}
            named = {field: made_by and getattr(made_by, field) for field in ("kind", "name", "digest")}
            await self._ownership.grant(self._name, owner, held, {**stored, **named})
        if operation.method.lists is None or not isinstance(answer, Result):
            return answer
        field, id_field = operation.method.lists
        entries = answer.body[field]
        ids = [entry[id_field] for entry in entries]
        owned = await self._ownership.owned(self._name, owner, operation.method.target, ids)
        return replace(answer, body={field: [entry for entry in entries if entry[id_field] in owned]})


def origin_of(descriptor: Descriptor | None, decision: Decision, held: list[Origin]) -> Origin:
    inherited = frozenset().union(*(each.redact for each in held))
    return Origin(descriptor or (held[0].descriptor if held else None), inherited.union(decision.redact))
