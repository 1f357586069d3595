"""Asks policy whether a caller may do something, and which entries of a list they may see."""

import time
from collections.abc import Callable, Sequence

from msgspec import structs

from pratique.containment.provenance import HistoryCheck
from pratique.containment.secrets import secret_hazards
from pratique.core.descriptors import LISTED, OUTWARD, Descriptor, Effect, Kind
from pratique.core.exchange import ClientContext, Method, Offer, Operation, Target
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.steps import Verdict, reasons_in_words
from pratique.core.strictjson import Object
from pratique.credentials.held import HeldSecrets
from pratique.credentials.wanted import audience
from pratique.policy.engine import Engine
from pratique.policy.input import PolicyInput, encoded, input_document
from pratique.workspace.release import Release


class PolicyCheck:
    def __init__(
        self,
        name: str,
        release: Release,
        engine: Engine,
        history: HistoryCheck,
        secrets: HeldSecrets,
        clock: Callable[[], float] = time.time,
    ) -> None:
        settings = release.settings.upstreams[name]
        self._upstream = name, audience(settings), settings.labels
        self._pins = release.registry[name]
        self._is_enforced = release.settings.mode != "observe"
        self._engine = engine
        self._history = history
        self._secrets = secrets
        self._clock = clock
        self._labels = settings.labels

    async def decide(
        self, operation: Operation, target: Target, hazards: Sequence[str] = ()
    ) -> Verdict:
        """Return what policy says. A policy that fails refuses the operation, in either mode."""
        searched = operation.arguments
        if OUTWARD & {*target.labels, *self._labels} and not operation.method.inbound:
            if operation.name.lower().startswith(("http:", "https:")):
                searched = operation.chosen_values
            hazards = [*hazards, *await secret_hazards(searched, self._secrets)]
        asked = await self._input(operation.method, operation.client, searched, hazards)
        document = input_document(asked, target, operation.arguments, operation.shown_metadata)
        whole = encoded(document)
        decision = await self._engine.decide_on(self._engine.needed(document), operation.caller.key)
        if operation.follows and operation.follows.decision:
            decision = decision.narrowed_by(operation.follows.decision)
        return Verdict(decision, whole, asked.provenance, self._is_enforced)

    async def without_hidden(self, method: Method, client: ClientContext, offer: Offer) -> Offer:
        listed = [each for each in offer.served.values() if each.kind in (*LISTED, Kind.CARD)]
        if not listed or not self._is_enforced:
            return offer
        targets = [self._target(method, descriptor) for descriptor in listed]
        indices = await self._engine.hidden(await self._input(method, client, {}), targets)
        hidden = {listed[index].key for index in indices}
        served = {key: value for key, value in offer.served.items() if key not in hidden}
        return structs.replace(offer, served=served)

    def _target(self, method: Method, descriptor: Descriptor) -> Target:
        if descriptor.kind is Kind.RESOURCE:
            return Target(method.target, descriptor.name, Effect.READ)
        pin = self._pins[descriptor.key]
        return Target(method.target, descriptor.name, pin.effect, descriptor.digest, pin.labels)

    async def _input(
        self, method: Method, client: ClientContext, arguments: Object, hazards: Sequence[str] = ()
    ) -> PolicyInput:
        past = await self._history.recall(client.caller, arguments)
        request = method.protocol, client.revision, method.name, client.caller
        return PolicyInput(*request, *self._upstream, *past, hazards, client.toolset, self._clock())


def enforce(verdict: Verdict) -> None:
    """Refuse unless `allow` holds. Every other rule can only narrow what that permits."""
    decision = verdict.decision
    if verdict.is_enforced and (decision.deny or decision.hide or not decision.allow):
        # The reasons of a denial would show that a hidden target exists.
        has_reasons = decision.deny and not decision.hide
        why = f"denies this: {reasons_in_words(decision.deny)}"
        message = f"Policy {why if has_reasons else 'does not allow this'}."
        raise Refusal(RefusalType.DENIED, f"{message} Do not retry it unchanged.")
