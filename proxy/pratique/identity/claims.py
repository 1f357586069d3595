"""Checks the claims of a verified token, and makes a caller of them. It does no I/O.

A claim of an unexpected type is refused. If it were read as empty, the caller would slip past a
rule that denies a group.
"""

import math
import time
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pratique.core.caller import Caller
from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object
from pratique.identity.challenges import invalid_token
from pratique.workspace.access import IssuerSettings

CLOCK_SKEW = 60
"""How many seconds the issuer's clock may be ahead. Expiry gets no such allowance."""


def read_caller(
    token: str, claims: Object, issuer: IssuerSettings, resource: str, now: float
) -> Caller:
    audiences = (claims["aud"],) if isinstance(claims.get("aud"), str) else _texts(claims, "aud")
    if {resource, *issuer.audiences}.isdisjoint(audiences):
        raise invalid_token(
            f"its audience is neither {resource} nor one of the issuer's configured audiences"
        )
    expires_at = _time(claims, "exp")
    if expires_at <= now:
        raise invalid_token("it has expired")
    if any(_time(claims, name) > now + CLOCK_SKEW for name in ("nbf", "iat") if name in claims):
        raise invalid_token("it is not valid yet, or a clock is wrong")
    if "cnf" in claims:
        raise invalid_token("it is bound to a key (cnf), and only bearer tokens are supported")
    # Entra leaves the groups out if there are too many. Such a token would pass every rule that
    # denies a group.
    if claims.get("hasgroups") or any(
        name in member(claims, "_claim_names") for name in (issuer.groups_claim, issuer.roles_claim)
    ):
        raise invalid_token(
            "it has too many groups to list them; "
            "have the issuer send only those assigned to this application"
        )

    return Caller(
        issuer=issuer.issuer,
        subject=_text(claims, issuer.subject_claim),
        tenant=None if issuer.tenant_claim is None else _text(claims, issuer.tenant_claim),
        client=next(
            (
                _text(claims, name)
                for name in ("client_id", "azp", "appid", "cid")
                if name in claims
            ),
            None,
        ),
        actor=_actor(claims),
        scopes=_scopes(claims),
        groups=_texts(claims, issuer.groups_claim),
        roles=_texts(claims, issuer.roles_claim) if issuer.roles_claim else (),
        claims=claims,
        expires_at=expires_at,
        token=token,
    )


def read_person(claims: Object, issuer: IssuerSettings, audience: str) -> Caller:
    """Return the caller in an ID token's claims. The issuer's `audiences` don't apply to them."""
    subject_claim = (issuer.sign_in and issuer.sign_in.subject_claim) or issuer.subject_claim
    terms = issuer.model_copy(update={"audiences": (), "subject_claim": subject_claim})
    return replace(read_caller("", claims, terms, audience, time.time()), token=None)


def _scopes(claims: Object) -> tuple[str, ...]:
    """Return the scopes. RFC 9068 has a string in `scope`, but some send a list, or use `scp`."""
    name = "scope" if "scope" in claims else "scp"
    return (
        tuple(claims[name].split()) if isinstance(claims.get(name), str) else _texts(claims, name)
    )


def _actor(claims: Object) -> Object | None:
    actor = claims
    while "act" in actor:
        actor = actor["act"]
        if not isinstance(actor, dict):
            raise invalid_token(
                "its act claim must be an object, and so must each one nested in it"
            )
    return claims.get("act")


def _time(claims: Object, name: str) -> float:
    value = claims.get(name)
    if (
        isinstance(value, bool)
        or not isinstance(value, int | Decimal)
        or not math.isfinite(Decimal(value))
    ):
        raise invalid_token(f"its {name} claim must be a time in seconds")
    return float(value)


def _text(claims: Object, name: str) -> str:
    value = _claim(claims, name, None)
    if not isinstance(value, str) or not value:
        raise invalid_token(f"its {name} claim must be a string that is not empty")
    return value


def _texts(claims: Object, name: str) -> tuple[str, ...]:
    value = _claim(claims, name, [])
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise invalid_token(f"its {name} claim must be a list of strings")
    return tuple(value)


def _claim(claims: Object, name: str, absent: Any) -> Any:
    """Return a claim, or `absent` if the token lacks it.

    A name with dots is tried whole, as Auth0 needs, and then as a path, as Keycloak's roles need.
    """
    if name in claims or "." not in name:
        return claims.get(name, absent)
    outer, _, rest = name.partition(".")
    inner = claims.get(outer, {})
    return _claim(inner, rest, absent) if isinstance(inner, dict) else None
