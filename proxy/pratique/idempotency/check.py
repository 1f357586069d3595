"""Answers or refuses a repeat of an operation that was sent before, so that it is not sent too."""

import time
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from msgspec import structs

from pratique.core.descriptors import Effect
from pratique.core.digests import value_digest
from pratique.core.exchange import Offer, Operation, Result, UpstreamError
from pratique.core.polling import Poller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.steps import Pinned, Replay, Wait, WaitKind
from pratique.idempotency.claims import Claim
from pratique.store.claims import ClaimRow, ClaimState, still_running
from pratique.store.payloads import Payloads
from pratique.store.proofs import Proofs
from pratique.store.store import Store
from pratique.workspace.settings import IdempotencySettings

_WHY: dict[str, str] = {
    ClaimState.RUNNING: "is still running",
    ClaimState.DONE: "was carried out, although its result did not reach you",
}


class IdempotencyCheck:
    def __init__(
        self,
        name: str,
        rivals: Collection[str],
        settings: IdempotencySettings,
        store: Store,
        proofs: Proofs,
        payloads: Payloads,
        writer: str,
    ) -> None:
        """`writer` names this process, so that others can tell if it dies during a call.

        `rivals` are the upstreams that are tied to this one by a fallback. A call that one of them
        has had counts as sent.
        """
        self._name = name
        self._rivals = rivals
        self._settings = settings
        self._store = store
        self._proofs = proofs
        self._payloads = payloads
        self._writer = writer
        self._poller = Poller(lambda ids: store.read(partial(still_running, ids)))

    async def check(
        self, operation: Operation, pinned: Pinned, deadline: float
    ) -> Claim | Replay | Wait | None:
        """Return the claim that a first sending must reserve, or what a repeat gets instead.

        Most hosts send no key, so an irreversible call without one is known by its content.
        """
        key, target = operation.idempotency_key, pinned.target
        if key is None and not (target.effect is Effect.IRREVERSIBLE and self._settings.window):
            return None
        content = [operation.method.name, target.name, operation.arguments_digest]
        payload = value_digest(operation.content or content)

        def id_at(upstream: str) -> str:
            return value_digest([operation.caller.key, upstream, key, None if key else payload])

        claim = Claim(
            id_at(self._name),
            payload,
            operation.id,
            self._writer,
            key is not None,
            deadline,
            self._settings.keys if key else self._settings.window,
            self._payloads,
            self._proofs,
            {name: id_at(name) for name in self._rivals},
        )
        # A glance is no snapshot, but the intent's transaction looks again.
        earlier = await self._store.glance(claim.holder)
        return await self._repeat(claim, *earlier, pinned.offer) if earlier else claim

    async def _repeat(
        self, claim: Claim, earlier: ClaimRow, rival: str | None, offer: Offer
    ) -> Replay | Wait:
        details = {"earlier_operation_id": earlier.operation_id}
        if earlier.payload != claim.payload:
            message = "This idempotency key was used for another call. Use a new key."
            raise Refusal(RefusalType.IDEMPOTENCY_CONFLICT, message, details=details)
        if earlier.state == ClaimState.UNKNOWN:
            raise Refusal(
                RefusalType.OUTCOME_UNKNOWN,
                "The same call was sent before and got no answer, so it is not sent again. "
                "Ask your person.",
                details={**details, "may_have_been_sent": True},
            )
        is_running = earlier.state == ClaimState.RUNNING
        duplicate = Refusal(
            RefusalType.DUPLICATE,
            f"The same call {_WHY[earlier.state]}, so it is not sent again. Check what it did.",
            retry_after=None if is_running else round(earlier.expires_at - time.time()),
            details=details,
        )
        if not claim.keyed:
            raise duplicate
        if is_running:
            return Wait(WaitKind.PREDECESSOR, duplicate, partial(self._poller.wait, earlier.id))

        stored = await self._payloads.get(earlier.operation_id, "result")
        if stored is None:
            cause = "The call with this key was sent, and there is no result to give."
            raise Refusal(RefusalType.DUPLICATE, f"{cause} It is not sent again.", details=details)
        then = structs.replace(offer, survey=replace(offer.survey, revision=stored["revision"]))
        if "result" in stored:
            return Replay(Result(stored["result"], then, given_by=rival), earlier.operation_id)
        return Replay(UpstreamError(stored["error"], then), earlier.operation_id)
