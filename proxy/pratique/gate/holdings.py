"""The ownership step: a task is out of reach of every caller but the one it was handed to."""

from typing import TypeVar

from msgspec import Struct, structs

from pratique.core.caller import Caller
from pratique.core.descriptors import Descriptor, Key, Kind
from pratique.core.exchange import Answer, Decision, Held, Operation, Result
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.gate.parts import Parts
from pratique.gate.redaction import Redaction

A = TypeVar("A", bound=Answer)


class Origin(Struct, frozen=True):
    """The terms on which a call was cleared. They also hold for whatever its task gives later."""

    descriptor: Descriptor | None = None
    redact: frozenset[str] = frozenset()


class OwnershipStep:
    def __init__(self, parts: Parts) -> None:
        self._name = parts.name
        self._pins = parts.release.registry[parts.name]
        self._detectors = parts.release.settings.detectors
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

    async def grant(self, operation: Operation, origin: Origin, answer: Answer) -> None:
        """Note what the answer hands to the caller."""
        if not answer.grants:
            return
        stored: Object = {"operation_id": operation.id, "redact": sorted(origin.redact)}
        stored |= {field: getattr(origin.descriptor, field, None) for field in ("kind", "name", "digest")}
        if not await self._ownership.grant(self._name, operation.caller.key, answer.grants, stored):
            message = f"{self._name} answered with a task that is not this caller's, so the answer is withheld."
            raise Refusal(RefusalType.INVALID_RESULT, message, sent=True)

    async def settle(self, operation: Operation, origin: Origin, answer: A) -> A:
        """A list keeps only what was handed to this caller, each entry masked as its own call was."""
        await self.grant(operation, origin, answer)
        if operation.method.lists is None or not isinstance(answer, Result):
            return answer
        field, id_field = operation.method.lists
        entries = {entry[id_field]: entry for entry in answer.body[field]}
        owned = await self._ownership.owned(self._name, operation.caller.key, operation.method.target, list(entries))
        mine = [Redaction(owned[id]["redact"], self._detectors).apply(entries[id]) for id in entries if id in owned]
        return structs.replace(answer, body={**answer.body, field: mine})


def origin_of(descriptor: Descriptor | None, decision: Decision, held: list[Origin]) -> Origin:
    redact = frozenset(decision.redact)
    for each in held:
        redact |= each.redact
    return Origin(descriptor or (held[0].descriptor if held else None), redact)
