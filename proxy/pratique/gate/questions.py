"""Checks what an upstream asks of a host, such as to sample its model or to question its person."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from pratique.approvals.check import ApprovalCheck
from pratique.containment.roots import HostRoots
from pratique.core.digests import parsed_digest
from pratique.core.exchange import ClientContext, Host, Operation, Question, Unanswered
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.steps import Wait
from pratique.core.strictjson import Object
from pratique.gate.pins import FREE
from pratique.gate.policy import PolicyCheck, enforce
from pratique.gate.recorder import Recorder
from pratique.gate.state import Attempt, CallState
from pratique.gate.waiting import LOST_RACE, wait
from pratique.limits.throttles import Throttles
from pratique.workspace.release import Release


class QuestionRules(NamedTuple):
    """The checks of the release that decides a question."""

    release: Release
    policy: PolicyCheck
    approvals: ApprovalCheck


@dataclass(frozen=True)
class QuestionCheck:
    """Each question is an operation of its own, with a decision, an approval and a record."""

    lease: Callable[[str, Operation], AbstractContextManager[QuestionRules]]
    """Leases the newest release, which may be newer than that of the call that is running."""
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
                with self.lease(upstream, operation) as rules:
                    calls.append(self.recorder.begin(upstream, operation, rules.release))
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
        with self.lease(call.upstream, operation) as rules:
            found = call.attempt = Attempt(rules.release)
            found.verdict = verdict = await rules.policy.decide(operation, target)
            call.decided = time.perf_counter()
            enforce(verdict)
            approval = await rules.approvals.check(operation, target, FREE, verdict, host)
        if isinstance(approval, Wait):
            found.step = approval
            return approval
        found.approval = approval
        is_written = await self.recorder.intent(call, [approval] if approval else [])
        return None if is_written else LOST_RACE


async def _all(writes: Iterable[Awaitable[object]]) -> None:
    """Write every one of the records, even if this is cancelled."""
    await asyncio.shield(asyncio.gather(*writes))
