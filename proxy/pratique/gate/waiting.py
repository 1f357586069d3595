"""What an operation does between two passes through the gate."""

import math
import time
from dataclasses import replace

from pratique.core.refusals import Refusal, RefusalType
from pratique.core.steps import Wait, WaitKind
from pratique.gate.state import CallState
from pratique.limits.throttles import Throttles

MOST_WAITS = {
    WaitKind.APPROVAL: 1,
    WaitKind.SIGN_IN: 1,
    WaitKind.PREDECESSOR: math.inf,  # The deadline ends it.
    WaitKind.RETRY: 7,
}
LOST_RACE = Wait(
    WaitKind.RETRY,
    Refusal(
        RefusalType.RATE_LIMITED,
        "Identical calls keep coming first. Try again later.",
        retry_after=1,
    ),
)
NEW_RELEASE = Wait(
    WaitKind.RETRY,
    Refusal(
        RefusalType.RATE_LIMITED, "The settings keep changing. Try again later.", retry_after=1
    ),
)


async def wait(step: Wait, call: CallState, throttles: Throttles) -> None:
    """Wait as a check has asked. The call holds one of its caller's waiter slots, and no other."""
    with throttles.waiter_slot(call.operation.caller) as has_slot:
        if call.waits.count(step.kind) >= MOST_WAITS[step.kind] or (step.until and not has_slot):
            if step.if_skipped:
                step.if_skipped()
            raise replace(step.otherwise)  # A copy, because raising attaches a traceback.
        call.waits.append(step.kind)
        call.operation, began = step.replacement or call.operation, time.time()
        if step.until:
            async with call.timeout():
                await step.until()
    # The time that a person took is given back, or the upstream would be cut off in mid-call.
    if step.kind in (WaitKind.APPROVAL, WaitKind.SIGN_IN) and not call.operation.method.lasting:
        call.set_deadline(call.deadline + time.time() - began)
