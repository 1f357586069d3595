"""Finds the caller behind an access token of the authorization server."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from pratique.core.cache import Cache
from pratique.core.caller import CLIENT_ISSUER, Caller
from pratique.core.jsonrpc import without
from pratique.identity.access_tokens import AccessTokenClaims, read_access
from pratique.identity.challenges import invalid_token
from pratique.identity.claims import read_person
from pratique.identity.verifier import Verifier
from pratique.store.grants import Grants, HostGrant
from pratique.workspace.access import AuthSettings, IssuerSettings

REREAD_INTERVAL = 1
"""A token whose grant has ended works for at most this many seconds."""

_OF_THE_ID_TOKEN = ("azp", "appid", "cid", "scp", "nonce", "at_hash", "c_hash", "jti")


class AccessVerifier:
    def __init__(
        self,
        auth: AuthSettings,
        grants: Grants,
        verifier: Verifier,
        verify_any: Callable[[str, str], Awaitable[Caller]],
    ) -> None:
        """`verify_any` takes a token of any issuer, and a resource."""
        self._auth = auth
        self._grants = grants
        self._verifier = verifier
        self._verify_any = verify_any
        self._verified: Cache[tuple[str, str], Caller] = Cache(4096)

    async def verify(self, token: str, resource: str) -> Caller:
        if caller := self._verified.get((token, resource)):
            return caller
        now, access = time.time(), read_access(token, self._grants.proofs.keys)
        if access is None or access.expires_at <= now:
            raise invalid_token("it is unknown or has expired")
        if access.resource != resource:
            raise invalid_token(f"its audience is not {resource}")
        found = await self.caller_for(access)
        caller = replace(
            found,
            scopes=tuple(scope for scope in access.scopes if scope in found.scopes),
            expires_at=access.expires_at,
            token=token,
            is_token_ours=True,
            provider_token=found.subject_token,
        )
        self._verified.put((token, resource), caller, min(access.expires_at, now + REREAD_INTERVAL))
        return caller

    async def caller_for(self, access: AccessTokenClaims) -> Caller:
        """Verify the grounds of a token, and return the caller with all the scopes they allow."""
        if access.grant:
            grant, issuer = await self._grants.get(access.grant), self._auth.behind_server
            if grant is None or issuer is None or issuer.issuer != grant.session.issuer:
                raise invalid_token("its sign-in has ended")
            return person_in(grant, issuer)
        workload = await self._workload(access)
        if access.acts_for is None:
            return workload
        person = await self._verify_any(access.acts_for, access.resource)
        actor = {"iss": workload.issuer, "sub": workload.subject}
        ends = [each.expires_at for each in (person, workload) if each.expires_at]
        return replace(
            person,
            actor={**actor, "act": person.actor} if person.actor else actor,
            expires_at=min(ends, default=None),
        )

    async def _workload(self, access: AccessTokenClaims) -> Caller:
        if access.assertion:
            caller = await self._verifier.verify(access.assertion, access.server)
            if not any(
                each.workloads and each.issuer == caller.issuer for each in self._auth.issuers
            ):
                raise invalid_token("its issuer does not have workloads: true")
            return caller
        client = next((each for each in self._auth.clients if each.id == access.client), None)
        if client is None:
            raise invalid_token("its client is not one of auth.clients")
        return Caller(
            issuer=CLIENT_ISSUER,
            subject=client.id,
            tenant=client.tenant,
            client=client.id,
            scopes=client.scopes,
            groups=client.groups,
            roles=client.roles,
        )


def person_in(grant: HostGrant, issuer: IssuerSettings) -> Caller:
    """Return a grant's person, with the claims that an access token for the host would have."""
    scopes = [scope for scope in grant.scopes if scope in grant.session.scopes]
    claims = {
        **without(grant.session.claims, *_OF_THE_ID_TOKEN),
        "aud": grant.resource,
        "exp": int(grant.expires_at) + 1,
        "client_id": grant.client,
        "redirect_uri": grant.redirect_uri,
        "scope": " ".join(scopes),
    }
    is_current = grant.session.claims["exp"] > time.time() + REREAD_INTERVAL
    return replace(
        read_person(claims, issuer, grant.resource),
        token=grant.session.access_token,
        id_token=grant.session.id_token if is_current else None,
    )
