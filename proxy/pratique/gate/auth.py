"""How the proxy proves itself, or a caller, to one upstream, and keeps that proof from hosts."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TypeVar

from pratique.approvals.prompt import ELICIT, ask
from pratique.core.exchange import (
    ClientContext,
    Credential,
    Host,
    Operation,
    Question,
    Target,
    Unanswered,
)
from pratique.core.jsonrpc import member
from pratique.core.masking import ends_within, scrub
from pratique.core.refusals import Refusal, RefusalType, ScopeWanted
from pratique.core.steps import Wait, WaitKind
from pratique.credentials.credentials import Credentials
from pratique.credentials.held import HeldSecrets
from pratique.credentials.step_up import step_up
from pratique.gate.state import CallState
from pratique.workspace.access import AuthSettings
from pratique.workspace.settings import UpstreamSettings

T = TypeVar("T")

SIGN_IN_POLL = 0.25
KEPT_CREDENTIALS = 32
"""A client that listens for long gets one token after another. This many are still masked."""


@dataclass(frozen=True)
class UpstreamCredentials:
    """Where one upstream's credentials come from."""

    name: str
    settings: UpstreamSettings
    issuer: Credentials
    secrets: HeldSecrets
    sign_in_wait: float
    """The seconds for which a call waits while its person signs in."""
    auth: AuthSettings | None

    async def step_up(
        self, call: CallState, sent: Credential, asked: ScopeWanted, host: Host
    ) -> Wait:
        """Get the scopes that the upstream has asked for.

        A call with an intent is never sent twice, so it is refused, and its host may repeat it.
        """
        operation, delivery = call.operation, call.delivery
        refusal = await step_up(
            self.issuer,
            self.name,
            self.settings,
            self.auth,
            operation.caller,
            call.target,
            sent,
            asked,
        )
        if delivery.has_intent or delivery.has_spoken:
            raise refusal
        if refusal.type is RefusalType.CREDENTIAL_UNAVAILABLE:
            return Wait(WaitKind.RETRY, refusal)
        return self.wait_for_sign_in(refusal, operation, host)

    def wait_for_sign_in(self, refusal: Refusal, operation: Operation, host: Host) -> Wait:
        """Ask a host that can open links to send its person to the upstream's sign-in page."""
        url = refusal.details.get("login_url")
        if url is None or "url" not in member(operation.client.capabilities, "elicitation"):
            raise refusal
        params = {"mode": "url", "url": url, "elicitationId": secrets.token_hex(16)}
        question = Question(ELICIT, {**params, "message": f"Sign in to {self.name}."})

        async def until_signed_in() -> None:
            try:
                answer = await ask(host, question)
            except Unanswered:
                answer = {}
            if answer.get("action") != "accept":
                raise replace(refusal)
            give_up_at = time.monotonic() + self.sign_in_wait
            while not await self.issuer.oauth.is_signed_in(
                self.name, self.settings, operation.caller
            ):
                if time.monotonic() >= give_up_at:
                    raise replace(refusal)
                await asyncio.sleep(SIGN_IN_POLL)

        return Wait(WaitKind.SIGN_IN, refusal, until_signed_in)


class CallerAuth:
    """One client's credentials at the upstream. It remembers their secrets, to mask them."""

    def __init__(
        self, source: UpstreamCredentials, client: ClientContext, revisions: Collection[str]
    ) -> None:
        self.client = client
        self.revisions = revisions
        self._source = source
        self._last_target: Target | None = None
        self._issued: deque[tuple[str, ...]] = deque(maxlen=KEPT_CREDENTIALS)

    async def credential(self, target: Target | None = None) -> Credential:
        """Return the credential for a call of `target`, or else for discovery and connecting."""
        source, self._last_target = self._source, target
        issued = await source.issuer.issue(
            source.name, source.settings, self.client.caller, target, source.auth
        )
        if issued.secrets not in self._issued:
            self._issued.append(issued.secrets)
        return issued

    def credential_failed(self, status: int) -> str | None:
        source = self._source
        return source.issuer.forget(
            source.name, source.settings, self.client.caller, self._last_target, status
        )

    def may_begin_secret(self, text: str) -> bool:
        """Return whether the end of a text could be the start of one of this client's secrets."""
        return any(ends_within(text, secret) for secret in self._secrets())

    def scrub(self, value: T, encoded: bytes = b"") -> T:
        """Mask this client's secrets, and any other that the proxy holds or has issued."""
        return scrub(value, self._secrets(), self._source.secrets.found_in, encoded)

    def _secrets(self) -> set[str]:
        token = self.client.caller.token
        return set[str]().union([token] if token else (), *self._issued)
