"""The approval step: a call that policy holds goes ahead once, when the right people have agreed to exactly it."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from pratique.core.digests import value_digest
from pratique.core.exchange import Decision, Host, Operation, Unanswered
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.effects.approvals import Approval, State, Use
from pratique.effects.stakes import Contended, Stake
from pratique.evidence.records import Along
from pratique.gate import prompt
from pratique.gate.again import Again
from pratique.gate.authorize import reasons_of
from pratique.gate.parts import Parts
from pratique.gate.record import Record

POLL = 0.1
MAX_WAITING = 1000
"""Calls to one upstream. Any more are refused at once, and can be repeated when they are granted."""


class ApprovalStep:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._approvals = parts.stores.approvals
        self._settings = parts.release.settings.approvals
        self._waiting = 0

    async def satisfy(self, operation: Operation, decision: Decision, host: Host, record: Record) -> list[Stake]:
        """Raises `Again` to ask or to wait, which an operation does only once."""
        if not (decision.confirm or decision.escalate):
            return []
        request = self._request(operation, decision, record)
        if decision.confirm and (
            allowance := await self._approvals.allowance(request["tool_binding"], decision.confirm)
        ):
            record.note(allowance={"approval_id": allowance.approval_id, "by": allowance.about["by"]})
            request["confirm"] = []
            if not decision.escalate:
                return []

        terms = [request[name] for name in ("tool_binding", "confirm", "escalate", "approvers")]
        binding = value_digest([*terms, record.arguments_digest])
        approval = await self._approvals.find(binding)
        if approval is None:
            approval = await self._approvals.open(binding, operation.caller.key, request, self._settings.expiry)
        record.note(approval={"id": approval.id, **approval.consents})
        if approval.state is State.GRANTED:
            return [Use(approval.id)]
        if approval.state is State.DENIED:
            raise _denied(approval)
        if record.has_waited:
            raise _pending(approval)
        record.has_waited = True
        raise Again(partial(self._obtain, approval, operation, host))

    def _request(self, operation: Operation, decision: Decision, record: Record) -> Object:
        caller, target = operation.caller, record.target
        tool = [self._parts.name, operation.method.name, target.name, target.digest]
        return {
            "operation_id": operation.id,
            "caller": caller.summary(),
            "upstream": self._parts.name,
            "method": operation.method.name,
            "target": {"kind": target.kind, "name": target.name, "effect": target.effect, "digest": target.digest},
            "arguments": operation.arguments,
            "provenance": record.provenance,
            "price": record.price,
            "confirm": sorted(decision.confirm),
            "escalate": sorted(decision.escalate),
            "approvers": sorted(decision.approvers),
            "tool_binding": value_digest([caller.key, caller.client, caller.actor, *tool, record.price]),
        }

    async def _obtain(self, approval: Approval, operation: Operation, host: Host) -> None:
        missing = approval.missing
        if "confirm" in missing and await self._confirmed_by_host(approval, operation, host):
            missing.remove("confirm")
        if not missing:
            return
        if approval.request["operation_id"] == operation.id:
            self._parts.webhook.approval_pending(approval.id, approval.request, missing, approval.expires_at)
        if self._waiting >= MAX_WAITING:
            return
        self._waiting += 1
        try:
            give_up_at = time.monotonic() + min(self._settings.wait, self._parts.upstream.deadline / 2)
            while time.monotonic() < give_up_at and await self._approvals.state(approval.id) is State.PENDING:  # noqa: ASYNC110
                await asyncio.sleep(POLL)
        finally:
            self._waiting -= 1

    async def _confirmed_by_host(self, approval: Approval, operation: Operation, host: Host) -> bool:
        if not self._settings.elicit or not prompt.can_ask(operation.viewer):
            return False
        try:
            answer = await prompt.ask(host, prompt.question(approval.request))
        except Unanswered:
            return False
        if answer.get("action") == "decline":
            await self._act("deny", approval, operation, lambda connection: None)
            raise _denied(approval)
        if answer.get("action") != "accept":
            raise _pending(approval)

        person = {**operation.caller.summary(), "through": "host"}
        seconds = prompt.allowed_seconds(answer)

        def consent(connection: Connection) -> None:
            self._approvals.consent(connection, approval.id, ["confirm"], person)
            if seconds:
                self._approvals.allow(connection, approval, person, seconds)

        with suppress(Contended):
            await self._act("grant", approval, operation, consent, seconds)
        return True

    async def _act(
        self, act: str, approval: Approval, operation: Operation, along: Along, seconds: float | None = None
    ) -> None:
        fields = {"act": act, "by": operation.caller.subject, "through": "host", "approval_id": approval.id}
        fields_of_act: Object = {**fields, "upstream": self._parts.name, "rules": ["confirm"], "allowed_for": seconds}
        await self._parts.stores.ledger.append("act", operation.id, fields_of_act, sync=True, along=[along])


def _pending(approval: Approval) -> Refusal:
    """It does not say how to grant: a model with a shell would do so itself."""
    reasons = reasons_of((*approval.request["confirm"], *approval.request["escalate"]))
    message = (
        f"This needs a person's approval: {reasons}. It has not been sent. Tell your person that approval "
        f"{approval.id} is waiting, and when they say that it is granted, repeat the call unchanged."
    )
    return Refusal(RefusalType.APPROVAL_PENDING, message, details={"approval_id": approval.id})


def _denied(approval: Approval) -> Refusal:
    message = "A person declined this call. Do not retry it."
    return Refusal(RefusalType.DENIED, message, details={"approval_id": approval.id})
