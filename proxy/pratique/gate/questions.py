"""Checks what an upstream asks of a host, such as to sample its model or to question its person."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pratique.containment.roots import HostRoots
from pratique.core.caller import Caller
from pratique.core.digests import parsed_digest
from pratique.core.exchange import ClientContext, Host, Operation, Question, Unanswered
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.steps import Wait
from pratique.core.strictjson import Object
from pratique.gate.pins import FREE
from pratique.gate.policy import enforce
from pratique.gate.recorder import Recorder
from pratique.gate.state import Attempt, CallState
from pratique.gate.waiting import LOST_RACE, wait
from pratique.limits.throttles import Throttles

if TYPE_CHECKING:
    from pratique.gate.gateway import Gates


@dataclass(frozen=True)
class QuestionCheck:
    """Each question is an operation of its own, with a decision, an approval and a record."""

    newest: Callable[[Caller], "Gates"]
    """Returns the gates that serve a caller now. They may be newer than the running call's."""
    recorder: Recorder
    throttles: Throttles
    roots: HostRoots = field(default_factory=HostRoots)

    @asynccontextmanager
    async def cleared(
        self, upstream: str, questions: Iterable[Question], client: ClientContext, host: Host
    ) -> AsyncIterator[list[Object]]:
        """Clear all the questions or none. The block puts the host's answers into the list."""
        calls: list[CallState] = []
        answers: list[Object] = []
        try:
            for question in questions:
                operation = Operation(
                    question.method, client, question.method.name, question.params
                )
                gates = self.newest(client.caller)
                gates.gate(
                    upstream, question.method.protocol
                )  # It refuses if the upstream is gone.
                calls.append(self.recorder.begin(upstream, operation, gates.release))
                while step := await self._attempt(calls[-1], host):
                    await wait(step, calls[-1], self.throttles)
            for call in calls:
                call.delivery.attempts = 1
            yield answers
        except asyncio.CancelledError:
            await _all(self.recorder.cancelled(call) for call in calls)
            raise
        except Exception as failure:
            unanswered = Refusal(RefusalType.UNANSWERED, "The host gave no answer.")
            why = unanswered if isinstance(failure, Unanswered) else failure
            await _all(self.recorder.refused(call, why) for call in calls)
            raise
        self.roots.note(upstream, client, answers)
        await _all(map(self.recorder.answered_by_host, calls, map(parsed_digest, answers)))

    async def _attempt(self, call: CallState, host: Host) -> Wait | None:
        operation, target = call.operation, call.target
        with self.newest(operation.caller) as gates:
            gate = gates.gate(call.upstream, operation.method.protocol)
            found = call.attempt = Attempt(gates.release)
            found.verdict = verdict = await gate.policy.decide(operation, target)
            call.decided = time.perf_counter()
            enforce(verdict)
            approval = await gate.approvals.check(operation, target, FREE, verdict, host)
        if isinstance(approval, Wait):
            found.step = approval
            return approval
        found.approval = approval
        is_written = await self.recorder.intent(call, [approval] if approval else [])
        return None if is_written else LOST_RACE


async def _all(writes: Iterable[Awaitable[object]]) -> None:
    """Write every one of the records, even if this is cancelled."""
    await asyncio.shield(asyncio.gather(*writes))
