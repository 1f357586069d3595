import time

import jwt
import pytest

from pratique.core.caller import LOCAL_CALLER, Caller
from pratique.core.refusals import Refusal
from pratique.credentials.wanted import audience
from pratique.workspace.settings import UpstreamSettings

URL = "https://calendar.example.com/mcp"


def minting(url=URL, **settings):
    return UpstreamSettings(url=url, credential={"type": "mint", **settings})


def verified(credentials, credential, audience=URL):
    """As an upstream would check it."""
    token = credential.headers["authorization"].removeprefix("Bearer ")
    key = jwt.PyJWKSet.from_dict(credentials.keyring.jwks("token"))[
        jwt.get_unverified_header(token)["kid"]
    ]
    return jwt.decode(token, key, ["ES256"], audience=audience, issuer="https://gate.example.com")


async def test_minted_token_names_the_caller_and_the_chain_of_actors(credentials):
    alice = Caller(
        "https://idp.example.com", "alice", "acme", "desktop", {"sub": "planner"}, scopes=("admin",)
    )

    claims = verified(
        credentials, await credentials.issue("calendar", minting(scopes=["read"]), alice)
    )

    assert claims.pop("exp") - claims.pop("iat") == 300
    assert claims.pop("jti")
    assert claims == {
        "iss": "https://gate.example.com",
        "aud": URL,
        "sub": "alice",
        "sub_id": {"format": "iss_sub", "iss": "https://idp.example.com", "sub": "alice"},
        "tenant": "acme",
        "client_id": "desktop",
        "act": {"sub": "pratique", "act": {"sub": "planner"}},
        "scope": "read",
    }


async def test_minted_token_does_not_outlast_the_hosts(credentials):
    alice = Caller("https://idp.example.com", "alice", expires_at=int(time.time()) + 100)
    assert (
        verified(credentials, await credentials.issue("calendar", minting(), alice))["exp"]
        == alice.expires_at
    )


async def test_one_subject_at_two_issuers_or_tenants_shares_no_token(credentials):
    for issuer, tenant in [("a", "x"), ("b", "x"), ("a", "y")]:
        claims = verified(
            credentials,
            await credentials.issue("calendar", minting(), Caller(issuer, "alice", tenant)),
        )
        assert (claims["sub_id"]["iss"], claims["tenant"]) == (issuer, tenant)


async def test_edited_url_gets_a_token_of_its_own(credentials):
    first = await credentials.issue("calendar", minting(), LOCAL_CALLER)
    assert await credentials.issue("calendar", minting(), LOCAL_CALLER) == first
    moved = await credentials.issue("calendar", minting(URL + "2"), LOCAL_CALLER)
    assert verified(credentials, moved, URL + "2")["sub"] == "local"


async def test_secret_in_the_url_never_becomes_an_audience(credentials, monkeypatch):
    monkeypatch.setenv("KEY", "s3cret")
    url = URL + "?key=${env:KEY}"
    assert "s3cret" not in audience(minting(url))
    with pytest.raises(Refusal, match=r"set upstreams\.calendar\.credential\.audience"):
        await credentials.issue("calendar", minting(url), LOCAL_CALLER)

    credential = await credentials.issue(
        "calendar", minting(url, audience="calendar"), LOCAL_CALLER
    )
    assert verified(credentials, credential, "calendar")["aud"] == credential.audience
    assert "s3cret" in credential.secrets


async def test_survey_is_made_in_the_proxys_own_name(credentials):
    assert (
        verified(credentials, await credentials.for_survey("calendar", minting()))["sub"]
        == "pratique:survey"
    )


async def test_published_key_has_no_private_half(credentials):
    assert [set(key) for key in credentials.keyring.jwks("token")["keys"]] == [
        {"kty", "crv", "x", "y", "kid", "use", "alg"}
    ]
