"""Begins, renews and ends grants, so that each code and refresh token is used once in a fleet."""

import asyncio
import hmac
import re
import secrets
import time
from dataclasses import dataclass
from functools import partial

from authlib.oauth2.rfc6749 import InvalidGrantError
from msgspec.structs import replace

from pratique.core.refusals import Refusal, RefusalType
from pratique.identity import access_tokens
from pratique.identity.access_verifier import person_in
from pratique.identity.signin import BrowserSignIn
from pratique.runtime.services import Services
from pratique.store.grants import LIFETIME, HostGrant, ProviderSession
from pratique.store.transactions import TxHook
from pratique.workspace.access import IssuerSettings

CODE_LIFETIME = 120
UNRENEWED_LIFETIME = 3600
"""The seconds that a grant lasts if the provider gives no refresh token with which to ask again."""
REPEAT_WINDOW = 60
"""Some hosts send one refresh twice. For this many seconds, that is not taken for a theft."""
RENEWAL_LEASE = 45
POLL_INTERVAL = 0.1

_TOKEN = re.compile(r"prqg_([0-9a-f]{32})_([0-9]{1,9})_[0-9a-f]+")


@dataclass(frozen=True)
class Presented:
    """An authentic code or refresh token, which may have been used. A code is generation 0."""

    grant: HostGrant
    generation: int


class Lifecycle:
    def __init__(self, services: Services, issuer: IssuerSettings, sign_in: BrowserSignIn) -> None:
        self.keyring = services.keyring
        self._services = services
        self._grants = services.grants
        self._issuer = issuer
        self._sign_in = sign_in

    def token_for(self, grant: HostGrant, generation: int) -> str:
        proof = self.keyring.blind(f"grant {grant.secret} {generation}")
        return f"prqg_{grant.id}_{generation}_{proof}"

    async def find(self, token: str) -> Presented | None:
        parts = _TOKEN.fullmatch(token)
        grant = parts and await self._grants.get(parts[1])
        if not parts or not grant or grant.session.issuer != self._issuer.issuer:
            return None
        is_authentic = hmac.compare_digest(token, self.token_for(grant, int(parts[2])))
        return Presented(grant, int(parts[2])) if is_authentic else None

    async def begin(self, grant: HostGrant) -> None:
        await self._services.revocations.require_not_barred(person_in(grant, self._issuer))
        await self._services.ledger.act(
            self._act("authorize", grant), partial(self._grants.add, grant)
        )

    async def redeem(self, grant: HostGrant) -> HostGrant:
        """Use up a grant's code. A second use ends the grant (RFC 6749 section 4.1.2)."""
        await self._require_not_revoked(grant)
        lifetime = LIFETIME if grant.session.refresh_token else UNRENEWED_LIFETIME
        redeemed = replace(_next_generation(grant), expires_at=grant.began_at + lifetime)
        if grant.generation or not await self._grants.swap(grant, redeemed):
            raise await self.withdraw(grant, "its code was used twice")
        return redeemed

    async def refresh(self, presented: Presented) -> HostGrant:
        """Use up a refresh token. A second use ends the grant (RFC 9700 section 4.14.2)."""
        grant: HostGrant | None = presented.grant
        await self._require_not_revoked(presented.grant)
        while grant:
            now = time.time()
            is_last = grant.generation == presented.generation + 1
            if is_last and now < grant.issued_at + REPEAT_WINDOW:
                return grant
            if grant.generation != presented.generation:
                raise await self.withdraw(grant, "a refresh token was used twice")
            leased = replace(grant, renewing_until=now + RENEWAL_LEASE)
            if grant.renewing_until <= now and await self._grants.swap(grant, leased):
                return await self._renew(leased)
            await asyncio.sleep(POLL_INTERVAL)
            grant = await self._grants.get(grant.id)
        raise InvalidGrantError("The sign-in has ended.")

    async def withdraw(self, grant: HostGrant, reason: str) -> InvalidGrantError:
        """End a grant so that it stays ended even if its row is put back."""
        return await self._end(grant, reason, partial(self._grants.withdraw, grant))

    async def _end(self, grant: HostGrant, reason: str, *hooks: TxHook) -> InvalidGrantError:
        """End a grant, and return the error that tells its host so.

        If the reason would end it again, it needs no entry in the signed list, which every process
        reads several times a second.
        """
        act = {**self._act("end-authorization", grant), "reason": reason}
        await self._services.ledger.act(act, partial(self._grants.remove, grant), *hooks)
        return InvalidGrantError(f"The sign-in has ended, because {reason}.")

    async def _renew(self, leased: HostGrant) -> HostGrant:
        """Ask the provider whether the person is still welcome. An outage ends nothing."""
        grant = replace(leased, renewing_until=0)

        def keep(session: ProviderSession) -> None:
            nonlocal grant
            grant = replace(grant, session=session)

        try:
            keep(await self._sign_in.refresh(grant.session, keep))
        except Refusal as refusal:
            if refusal.type is RefusalType.UNAUTHENTICATED:
                raise await self._end(grant, "the identity provider did not renew it") from None
            await self._grants.swap(leased, grant)
            raise
        await self._require_not_revoked(grant)
        renewed = _next_generation(grant)
        if not await self._grants.swap(leased, renewed):
            raise InvalidGrantError("The sign-in has ended.")
        return renewed

    async def _require_not_revoked(self, grant: HostGrant) -> None:
        person = person_in(grant, self._issuer)
        if await self._services.revocations.was_barred_since(person, grant.began_at):
            raise await self._end(grant, "the caller was revoked")

    def _act(self, act: str, grant: HostGrant) -> dict[str, str]:
        return {
            "act": act,
            "by": person_in(grant, self._issuer).subject,
            "grant": grant.id,
            "client": grant.client,
            "redirect_uri": grant.redirect_uri,
            "resource": grant.resource,
        }


def access_ends_at(grant: HostGrant) -> int:
    """Return when the newest access token expires.

    It does not outlast the provider's token, which a token exchange presents in its place.
    """
    renewal = grant.issued_at + access_tokens.LIFETIME if grant.session.refresh_token else None
    return int(min(filter(None, (renewal, grant.session.expires_at, grant.expires_at))))


def new_secret() -> str:
    return secrets.token_hex(16)


def _next_generation(grant: HostGrant) -> HostGrant:
    return replace(grant, generation=grant.generation + 1, issued_at=time.time())
