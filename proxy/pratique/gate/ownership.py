"""Keeps a task out of reach of every caller but the one that it was handed to."""

from typing import TypeVar

from msgspec import Struct, structs

from pratique.containment.redaction import Redaction
from pratique.core.caller import Caller
from pratique.core.descriptors import Descriptor, Key, Kind
from pratique.core.exchange import Answer, Operation, OwnedId, Result
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.steps import Pinned, Verdict
from pratique.core.strictjson import Object
from pratique.store.holdings import Ownership
from pratique.workspace.release import Release

A = TypeVar("A", bound=Answer)


class CallTerms(Struct, frozen=True):
    """The terms on which a call was cleared. They also hold for all that its task gives later."""

    descriptor: Descriptor | None = None
    redact: frozenset[str] = frozenset()


class OwnershipCheck:
    def __init__(self, name: str, release: Release, ownership: Ownership) -> None:
        self._name = name
        self._pins = release.registry[name]
        self._detectors = release.settings.detectors
        self._ownership = ownership

    async def require(self, operation: Operation) -> list[CallTerms]:
        """Return the terms of each task that an operation names.

        Another caller's task is refused exactly as one that does not exist.
        """
        found = []
        for owned in operation.held:
            if (terms := await self.terms(operation.caller, owned)) is None:
                raise Refusal(RefusalType.NOT_FOUND, f"There is no such {owned.kind}.")
            found.append(terms)
        return found

    async def terms(self, caller: Caller, owned: OwnedId) -> CallTerms | None:
        """Return the terms on which a caller was handed something, or None if they were not."""
        found = await self._ownership.owned(self._name, caller.key, owned.kind, [owned.id])
        if (stored := found.get(owned.id)) is None:
            return None
        pin = self._pins.get(Key(Kind(stored["kind"]), stored["name"])) if stored["kind"] else None
        form = pin.forms.get(stored["digest"]) if pin else None
        return CallTerms(form.descriptor if form else None, frozenset(stored["redact"]))

    async def grant(self, operation: Operation, terms: CallTerms, answer: Answer) -> None:
        """Store that the tasks which an answer hands over are the caller's."""
        if not answer.grants:
            return
        stored: Object = {"operation_id": operation.id, "redact": sorted(terms.redact)}
        for field in ("kind", "name", "digest"):
            stored[field] = getattr(terms.descriptor, field, None)
        if not await self._ownership.grant(self._name, operation.caller.key, answer.grants, stored):
            cause = f"{self._name} answered with a task that is not this caller's"
            message = f"{cause}, so the answer is withheld."
            raise Refusal(RefusalType.INVALID_RESULT, message, sent=True)

    async def only_own(self, operation: Operation, answer: A) -> A:
        """Leave only the caller's entries in a list of tasks, each masked as its own call was."""
        if operation.method.lists is None or not isinstance(answer, Result):
            return answer
        field, id_field = operation.method.lists
        entries = {entry[id_field]: entry for entry in answer.body[field]}
        owner, kind = operation.caller.key, operation.method.target
        owned = await self._ownership.owned(self._name, owner, kind, list(entries))
        own = [
            Redaction(owned[id]["redact"], self._detectors).apply(entry)
            for id, entry in entries.items()
            if id in owned
        ]
        return structs.replace(answer, body={**answer.body, field: own})


def terms_of(pinned: Pinned, verdict: Verdict, tasks: list[CallTerms]) -> CallTerms:
    """Return a call's own terms, joined with those of the tasks that it names."""
    redact = frozenset(verdict.decision.redact).union(*(task.redact for task in tasks))
    return CallTerms(pinned.descriptor or (tasks[0].descriptor if tasks else None), redact)
