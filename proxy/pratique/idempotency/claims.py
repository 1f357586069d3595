"""A claim says that an operation has been sent, so that a repeat of it is not sent too."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from pratique.core.exchange import UpstreamError
from pratique.store import claims
from pratique.store.claims import ClaimRow, ClaimState
from pratique.store.payloads import Payloads
from pratique.store.proofs import Proofs
from pratique.store.reservations import Ending, LostRace
from pratique.store.transactions import Transaction

NEVER = 1e12


@dataclass(frozen=True)
class Claim:
    """Reserves a call's identity with its intent, and keeps or frees it with the receipt."""

    id: str
    payload: str
    operation_id: str
    writer: str
    keyed: bool
    """A claim with an idempotency key keeps its outcome, for repeats.

    One without a key lasts only while the host may be in doubt about the outcome.
    """
    deadline: float
    lifetime: float
    payloads: Payloads
    proofs: Proofs
    rivals: Mapping[str, str]
    """The id that this claim would have at each upstream that could also answer the call."""

    def holder(self, tx: Transaction) -> tuple[ClaimRow, str | None] | None:
        """Return the earlier claim to the same call, and its upstream if that is another."""
        for upstream, claim_id in ((None, self.id), *self.rivals.items()):
            if row := claims.holder(self.proofs, claim_id, tx):
                return row, upstream
        return None

    def place(self, tx: Transaction) -> None:
        if self.rivals and self.holder(tx):
            raise LostRace
        expires_at = NEVER if self.keyed else self.deadline + self.lifetime
        if not claims.add(tx, self.proofs, self._row(ClaimState.RUNNING, expires_at)):
            raise LostRace

    def settle(self, tx: Transaction, ending: Ending) -> None:
        if not (ending.unknown or ending.undelivered or (self.keyed and ending.acted)):
            claims.remove(tx, id=self.id, operation_id=self.operation_id)
            return
        expires_at = NEVER if self.keyed and ending.unknown else time.time() + self.lifetime
        state = ClaimState.UNKNOWN if ending.unknown else ClaimState.DONE
        claims.change(tx, self.proofs, self._row(state, expires_at))
        if self.keyed and (answer := ending.answer) is not None:
            kind = "error" if isinstance(answer, UpstreamError) else "result"
            outcome = {kind: answer.body, "revision": answer.offer.survey.revision}
            self.payloads.put(tx, self.operation_id, "result", outcome)

    def _row(self, state: ClaimState, expires_at: float) -> ClaimRow:
        until = min(expires_at, NEVER)
        return ClaimRow(self.id, self.payload, self.operation_id, self.writer, state.value, until)


def resolve(
    tx: Transaction, proofs: Proofs, operation_id: str, *, happened: bool, lifetime: float
) -> None:
    """Apply what a person or a probe found out about an unknown outcome.

    A call that did not happen may be sent again.
    """
    if not happened:
        claims.remove(tx, operation_id=operation_id)
        return
    for row in claims.of_operation(tx, proofs, operation_id):
        until = min(time.time() + lifetime, NEVER) if row.expires_at == NEVER else row.expires_at
        claims.change(tx, proofs, row._replace(state=ClaimState.DONE.value, expires_at=until))
