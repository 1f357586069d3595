"""Holds a call until the people whom policy names have agreed, and refuses one that was denied."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

from pratique.approvals import prompt
from pratique.approvals.choice import Blocked
from pratique.approvals.machine import Deny, Grant, IllegalEvent
from pratique.approvals.service import Approvals, ApprovalUse
from pratique.core.approvals import CONFIRM, ESCALATE, Approval, ApprovalState, call_digest
from pratique.core.digests import parsed_digest, value_digest
from pratique.core.exchange import Host, Operation, Target, Unanswered
from pratique.core.jsonrpc import without
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.steps import Verdict, Wait, WaitKind, reasons_in_words
from pratique.core.strictjson import Object
from pratique.outbox.announcer import Announcer
from pratique.workspace.settings import ApprovalSettings


@dataclass(frozen=True)
class ApprovalCheck:
    name: str
    rivals: Sequence[str]
    """The upstreams that a fallback ties to this one. A denial at any of them holds here."""
    settings: ApprovalSettings
    longest_wait: float
    approvals: Approvals
    announcer: Announcer
    approver_issuers: Mapping[str, str]
    """For each issuer of workloads, which has no people, the issuer of their approvers."""
    currency: str | None

    async def check(
        self, operation: Operation, target: Target, price: Decimal, verdict: Verdict, host: Host
    ) -> ApprovalUse | Wait | None:
        """Return the approval that the call uses up, a wait for one, or None if it needs none."""
        await require_not_denied(self.approvals, (self.name, *self.rivals), operation, target)
        is_held = verdict.is_enforced and (verdict.decision.confirm or verdict.decision.escalate)
        if not is_held:
            return None

        call, owner = _call_of(self.name, operation, target), operation.caller.key
        request = self._request(operation, target, price, verdict)
        choice = await self.approvals.consult(call, owner, request, self.settings.expiry)
        approval = choice.approval
        if isinstance(choice, Blocked):
            if choice.approval.state is ApprovalState.DENIED:
                raise _denied(approval)
            obtain = partial(self._obtain, choice.approval, operation, host)
            announce = partial(self._announce, choice.approval, choice.approval.missing)
            return Wait(WaitKind.APPROVAL, self._pending(choice.approval), obtain, announce)
        if approval and approval.state is ApprovalState.GRANTED and operation.as_approved:
            # Approvals of the first release have no metadata.
            metadata = without(approval.request.get("metadata", {}), "trace")
            repeat = operation.as_approved(operation, approval.request["arguments"], metadata)
            if (repeat.arguments, repeat.metadata) != (operation.arguments, operation.metadata):
                return Wait(WaitKind.RETRY, self._pending(approval), replacement=repeat)
        return ApprovalUse(self.approvals, call, request, choice)

    def _request(
        self, operation: Operation, target: Target, price: Decimal, verdict: Verdict
    ) -> Object:
        """Return what an approver is shown, and what their consent is bound to."""
        caller, method, decision = operation.caller, operation.method.name, verdict.decision
        tool = [self.name, method, target.name, target.digest]
        cost = [price, self.currency] if price and self.currency else [price]
        approver_issuer = self.approver_issuers.get(caller.issuer)
        return {
            "operation_id": operation.id,
            "caller": caller.summary(),
            "upstream": self.name,
            "method": method,
            "target": {
                name: getattr(target, name) for name in ("kind", "name", "effect", "digest")
            },
            "arguments": operation.arguments,
            "metadata": operation.shown_metadata,
            "provenance": verdict.provenance,
            "price": price,
            **({"currency": self.currency} if price and self.currency else {}),
            CONFIRM: sorted(decision.confirm),
            ESCALATE: sorted(decision.escalate),
            "approvers": sorted(decision.approvers),
            **({"approver_issuer": approver_issuer} if approver_issuer else {}),
            "tool_binding": value_digest([caller.key, caller.client, caller.actor, *tool, *cost]),
        }

    async def _obtain(self, approval: Approval, operation: Operation, host: Host) -> None:
        """Ask the host's person to confirm, and wait a while for whatever else is needed."""
        missing = approval.missing
        try:
            if CONFIRM in missing and await self._is_confirmed_by_host(approval, operation, host):
                missing.remove(CONFIRM)
        except Refusal as refusal:
            if refusal.type is RefusalType.DENIED:
                missing = []
            raise
        finally:
            self._announce(approval, missing)
        if missing and self.longest_wait:
            await self.approvals.poller.wait(approval.id, self.longest_wait)

    def _announce(self, approval: Approval, missing: list[str]) -> None:
        """Tell people elsewhere that something is still needed.

        A repeat does this too, since the process that opened the request may have died first.
        """
        if missing:
            self.announcer.approval_pending(approval.id, approval.request)

    async def _is_confirmed_by_host(
        self, approval: Approval, operation: Operation, host: Host
    ) -> bool:
        """Return False if the host can't be asked. Raise the refusal if its person says no."""
        if not self.settings.elicit or not prompt.can_ask(operation.client):
            return False
        question, asked_at = prompt.question(approval.request), time.monotonic()
        try:
            answer = await prompt.ask(host, question)
        except Unanswered:
            return False
        if prompt.is_declined_unseen(operation.client, answer, time.monotonic() - asked_at):
            return False
        person = {**operation.caller.summary(), "through": "host"}
        act = {"by": operation.caller.subject, "through": "host", "person": person}
        if answer.get("action") == "decline":
            with suppress(IllegalEvent):
                await self.approvals.deny(approval.id, Deny(person), act, None)
            raise _denied(approval)
        if answer.get("action") != "accept":
            raise self._pending(approval)
        # If somebody else has answered meanwhile, their answer stands.
        with suppress(IllegalEvent):
            grant, period = Grant((CONFIRM,), person), prompt.allowed_period(answer)
            await self.approvals.grant(approval, grant, period, act, None)
        return True

    def _pending(self, approval: Approval) -> Refusal:
        """The message does not say how to grant, since a model with a shell would do so itself."""
        reasons = reasons_in_words([*approval.request[CONFIRM], *approval.request[ESCALATE]])
        where = f" at {url}/approvals" if (url := self.announcer.console) else ""
        message = (
            f"This needs a person's approval: {reasons}. It has not been sent. Tell your person "
            f"that approval {approval.id} is waiting{where}, and when they say that it is granted, "
            "repeat the call unchanged."
        )
        return Refusal(RefusalType.APPROVAL_PENDING, message, details={"approval_id": approval.id})


async def require_not_denied(
    approvals: Approvals, upstreams: Sequence[str], operation: Operation, target: Target
) -> None:
    """Refuse a call that a person has denied at one of these, whatever policy says of it now."""
    if denied_calls := await approvals.denied_calls():
        for call in (_call_of(upstream, operation, target) for upstream in upstreams):
            if denied_calls.get(call, 0) > time.time():
                raise _denied(await approvals.denial_of(call))


def _call_of(upstream: str, operation: Operation, target: Target) -> str:
    identity = operation.identity
    arguments = parsed_digest(identity) if identity else operation.arguments_digest
    return call_digest(
        operation.caller.key, upstream, operation.method.name, target.name, arguments
    )


def _denied(approval: Approval | None) -> Refusal:
    message = "A person declined this call. Do not retry it."
    return Refusal(RefusalType.DENIED, message, details={"approval_id": approval and approval.id})
