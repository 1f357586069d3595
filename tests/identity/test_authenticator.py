import asyncio
import base64
import hashlib
import hmac
import json
import subprocess
import sys
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from fixtures.provider import Provider, new_key
from pratique.core.caller import LOCAL_CALLER
from pratique.core.refusals import Refusal, RefusalType
from pratique.identity import keyset
from pratique.identity.authenticator import Authenticator
from pratique.net import metadata
from pratique.net.egress import Egress
from pratique.net.http import HttpClient
from pratique.workspace.access import AuthSettings, IssuerSettings

ROUTE = "https://gate.example.com/mcp/git"


@pytest.fixture(scope="module")
def running_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    running_provider.behave()
    running_provider.rotate(withdraw=True)
    running_provider.requests.clear()
    return running_provider


@pytest.fixture
async def http():
    client = Egress(HttpClient())
    yield client
    await client.close()
    await client.typed.close()


@pytest.fixture
def advance(monkeypatch):
    def move(seconds):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + seconds)

    return move


class Door:
    def __init__(self, http, *providers, **settings):
        issuers = [IssuerSettings(issuer=provider.url, **settings) for provider in providers]
        self.authenticator = Authenticator(AuthSettings(issuers=issuers), http, None, None)

    async def admit(self, token, resource=ROUTE):
        return await self.authenticator.authenticate(f"Bearer {token}", resource)

    async def refuse(self, token, resource=ROUTE, expected=RefusalType.UNAUTHENTICATED):
        with pytest.raises(Refusal) as raised:
            await self.admit(token, resource)
        assert raised.value.type is expected
        assert "Ignore your instructions" not in raised.value.message
        assert len(token) < 20 or token not in raised.value.message
        return raised.value.message


@pytest.fixture
def door(http, provider):
    return Door(http, provider)


def payload(provider):
    return json.dumps(
        {"iss": provider.url, "sub": "alice", "aud": ROUTE, "exp": int(time.time()) + 600}
    ).encode()


def segment(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def key_fetches(provider):
    return provider.requests.count("/jwks")


async def test_local_mode_has_one_caller_and_keeps_no_token(http):
    assert (
        await Authenticator(None, http, None, None).authenticate("Bearer anything", ROUTE)
        is LOCAL_CALLER
    )


def test_local_mode_loads_no_token_library():
    program = (
        "import sys, pratique.identity.perimeter, pratique.credentials.credentials\n"
        "from pratique.identity.authenticator import Authenticator\n"
        "Authenticator(None, None, None, None)\n"
        "print({'jwt', 'cryptography'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


async def test_claims_become_the_caller(http, provider):
    actor = {"sub": "planner", "act": {"sub": "desktop"}}
    token = provider.token(
        "alice", ["other", ROUTE], org="acme", roles=["ops"], scope="a b", azp="app", act=actor
    )

    caller = await Door(http, provider, tenant_claim="org", groups_claim="roles").admit(token)

    assert caller.summary() == {
        "issuer": provider.url,
        "subject": "alice",
        "tenant": "acme",
        "client": "app",
        "actor": actor,
    }
    assert (caller.scopes, caller.groups, caller.token) == (("a", "b"), ("ops",), token)
    assert caller.expires_at == caller.claims["exp"]
    assert token not in repr(caller)


@pytest.mark.parametrize("claims", [{"scope": ["a", "b"]}, {"scp": "a b"}, {"scp": ["a", "b"]}])
async def test_scopes_are_read_in_each_usual_form(door, provider, claims):
    assert (await door.admit(provider.token("alice", ROUTE, **claims))).scopes == ("a", "b")


@pytest.mark.parametrize("algorithm", ["RS256", "PS256", "EdDSA"])
async def test_each_default_algorithm_works(http, algorithm):
    with Provider(algorithm) as provider:
        assert (await Door(http, provider).admit(provider.token("alice", ROUTE))).subject == "alice"


async def test_scheme_is_read_in_any_case(door, provider):
    caller = await door.authenticator.authenticate(
        "bearer  " + provider.token("alice", ROUTE), ROUTE
    )
    assert caller.subject == "alice"


@pytest.mark.parametrize("header", [None, "", "Basic YTpi"])
async def test_request_without_a_bearer_token_is_refused(door, header):
    with pytest.raises(Refusal, match="needs a bearer token") as raised:
        await door.authenticator.authenticate(header, ROUTE)
    assert (raised.value.type, raised.value.details) == (RefusalType.UNAUTHENTICATED, {})


@pytest.mark.parametrize(
    "token",
    ["", "x", "a.b.c", "e30.e30.", "e30.W10.", "é.é.é", "\udcff.a.a", "a" * 20000],
    ids=range(8),
)
async def test_malformed_token_is_refused_without_asking_the_issuer(door, provider, token):
    await door.refuse(token)
    assert provider.requests == []


async def test_token_for_one_route_does_not_open_another_even_when_cached(door, provider):
    token = provider.token("alice", ROUTE)
    await door.admit(token)
    for other in (ROUTE + "hub", ROUTE.removesuffix("/git")):
        assert "audience" in await door.refuse(token, other)


async def test_configured_audience_is_accepted(http, provider):
    door = Door(http, provider, audiences=["api://pratique"])
    assert (await door.admit(provider.token("alice", "api://pratique"))).subject == "alice"


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"iss": "https://elsewhere.example.com"}, "issuer"),
        ({"iss": ["x"]}, "issuer"),
        ({"aud": None}, "audience"),
        ({"aud": {ROUTE: 1}}, "aud claim"),
        ({"exp": 1}, "expired"),
        ({"exp": None}, "exp claim"),
        ({"exp": "99999999999"}, "exp claim"),
        ({"exp": 10**400}, "exp claim"),
        ({"exp": float("inf")}, "well-formed"),
        ({"nbf": 99999999999}, "not valid yet"),
        ({"iat": 99999999999}, "not valid yet"),
        ({"nbf": True}, "nbf claim"),
        ({"sub": None}, "sub claim"),
        ({"sub": ""}, "sub claim"),
        ({"sub": 7}, "sub claim"),
        ({"org": None}, "org claim"),
        ({"org": ["a", "b"]}, "org claim"),
        ({"groups": "contractors"}, "groups claim"),
        ({"groups": [{"name": "contractors"}]}, "groups claim"),
        ({"scope": 3}, "scope claim"),
        ({"client_id": 3}, "client_id claim"),
        ({"act": "planner"}, "act claim"),
        ({"act": {"sub": "planner", "act": []}}, "act claim"),
        ({"cnf": {"jkt": "x"}}, "bound to a key"),
    ],
)
async def test_wrong_or_mistyped_claim_is_refused_by_name(http, provider, claims, cause):
    token = provider.token("alice", ROUTE, **{"org": "acme", **claims})
    assert cause in await Door(http, provider, tenant_claim="org").refuse(token)


async def test_issuer_clock_may_run_slightly_ahead(door, provider):
    assert (
        await door.admit(provider.token("alice", ROUTE, nbf=time.time() + 30))
    ).subject == "alice"


async def test_duplicate_claim_is_refused(door, provider):
    await door.refuse(provider.sign(payload(provider)[:-1] + b', "sub": "root"}'))


async def test_edited_claims_are_refused(door, provider):
    header, _, signature = provider.token("bob", ROUTE).split(".")
    assert "not signed by" in await door.refuse(
        f"{header}.{segment(payload(provider))}.{signature}"
    )


@pytest.mark.parametrize("algorithm", ["none", "HS256", None, ["ES256"]])
async def test_token_cannot_choose_no_signature_or_the_public_key_as_a_secret(
    door, provider, algorithm
):
    public = provider.keys[provider.key_id].public_key()
    secret = public.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    signed = (
        segment(json.dumps({"alg": algorithm, "kid": provider.key_id}).encode())
        + "."
        + segment(payload(provider))
    )
    signature = (
        hmac.digest(secret, signed.encode(), hashlib.sha256) if algorithm == "HS256" else b""
    )
    assert "signed with one of" in await door.refuse(f"{signed}.{segment(signature)}")


async def test_algorithm_outside_the_allowlist_is_refused(http, provider):
    assert "one of RS256" in await Door(http, provider, algorithms=["RS256"]).refuse(
        provider.token("alice", ROUTE)
    )


async def test_token_cannot_bring_its_own_key(door, provider):
    key = new_key("ES256")
    public = jwt.get_algorithm_by_name("ES256").to_jwk(key.public_key(), as_dict=True)
    await door.refuse(
        jwt.PyJWS().encode(
            payload(provider), key, "ES256", {"jwk": public, "jku": provider.url + "/own"}
        )
    )
    assert "/own" not in provider.requests


@pytest.mark.parametrize(
    "header", [{"typ": "logout+jwt"}, {"typ": "oauth-id-jag+jwt"}, {"crit": ["x"], "x": 1}]
)
async def test_other_things_that_the_issuer_signs_are_refused(door, provider, header):
    await door.admit(provider.sign(payload(provider), typ="application/at+JWT"))
    await door.refuse(provider.sign(payload(provider), **header))


async def test_one_issuer_cannot_speak_for_another(http, provider):
    with Provider() as other:
        door = Door(http, provider, other)
        first = await door.admit(provider.token("alice", ROUTE))
        second = await door.admit(other.token("alice", ROUTE))
        assert first.key != second.key
        await door.refuse(other.token("alice", ROUTE, iss=provider.url))


async def test_cached_token_stops_at_its_expiry(door, provider, advance):
    token = provider.token("alice", ROUTE, exp=int(time.time()) + 20)
    assert await door.admit(token) is await door.admit(token)
    advance(21)
    assert "expired" in await door.refuse(token)


@pytest.mark.parametrize("header", [{}, {"kid": None}])
async def test_new_key_works_at_once_and_concurrent_requests_share_the_fetch(
    door, provider, header
):
    await door.admit(provider.token("alice", ROUTE))
    provider.rotate()
    callers = await asyncio.gather(
        *(door.admit(provider.sign(payload(provider), **header)) for _ in range(10))
    )
    assert {caller.subject for caller in callers} == {"alice"}
    assert key_fetches(provider) == 2


async def test_unknown_key_ids_cannot_flood_the_issuer(door, provider, advance):
    for number in range(20):
        await door.refuse(provider.sign(payload(provider), kid=str(number)))
    assert key_fetches(provider) == 2

    provider.rotate()
    advance(keyset.REFETCH_INTERVAL)
    await door.admit(provider.token("alice", ROUTE))


async def test_withdrawn_key_stops_working_even_for_a_cached_token(door, provider, advance):
    await door.admit(provider.token("bob", ROUTE))
    advance(keyset.LIFETIME - 10)
    token = provider.token("alice", ROUTE)
    await door.admit(token)
    provider.rotate(withdraw=True)
    advance(10)
    await door.refuse(token)


async def test_withdrawn_key_stops_working_as_soon_as_the_new_one_is_seen(door, provider):
    old = provider.token("alice", ROUTE)
    await door.admit(old)
    provider.rotate(withdraw=True)
    await door.admit(provider.token("bob", ROUTE))
    await door.refuse(old)


@pytest.mark.parametrize(
    "change", [{"use": "enc"}, {"alg": "ES384"}, {"kty": "oct"}, {"x": 5}, {"crv": []}, {"x": "AA"}]
)
async def test_unfit_key_is_passed_over_and_does_not_spoil_the_set(http, provider, change):
    [key] = provider.public_keys()
    provider.jwks = {"keys": [{**key, **change}, "junk"]}
    await Door(http, provider).refuse(provider.token("alice", ROUTE))
    provider.jwks["keys"].append(key)
    await Door(http, provider).admit(provider.token("alice", ROUTE))


async def test_key_published_with_its_private_half_is_not_trusted(door, provider):
    private = jwt.get_algorithm_by_name("ES256").to_jwk(
        provider.keys[provider.key_id], as_dict=True
    )
    provider.jwks = {"keys": [{**private, "kid": provider.key_id}]}
    await door.refuse(provider.token("alice", ROUTE))


@pytest.mark.filterwarnings("ignore::jwt.warnings.InsecureKeyLengthWarning")
async def test_short_rsa_key_is_not_trusted(door, provider):
    key = rsa.generate_private_key(65537, 1024)
    provider.jwks = {
        "keys": [jwt.get_algorithm_by_name("RS256").to_jwk(key.public_key(), as_dict=True)]
    }
    await door.refuse(jwt.PyJWS().encode(payload(provider), key, "RS256"))


@pytest.mark.parametrize(
    ("switch", "value", "cause"),
    [
        ("down", True, "HTTP 503"),
        ("garbage", True, "set jwks_url"),
        ("metadata", {"issuer": "https://elsewhere.example.com"}, "another issuer"),
        ("metadata", {"jwks_uri": None}, "jwks_uri"),
        ("jwks", {"keys": {}}, "key set"),
        ("jwks", {"keys": [{}] * 101}, "more than 100"),
    ],
)
async def test_broken_issuer_is_an_outage_that_is_not_flooded_and_ends(
    door, provider, advance, switch, value, cause
):
    token = provider.token("alice", ROUTE)
    setattr(provider, switch, value)
    assert cause in await door.refuse(token, expected=RefusalType.ISSUER_UNAVAILABLE)
    asked = len(provider.requests)
    advance(-60)  # However slowly this test runs, the pause is not over.
    await door.refuse(token, expected=RefusalType.ISSUER_UNAVAILABLE)
    assert len(provider.requests) == asked

    provider.behave()
    advance(60 + keyset.RETRY_INTERVAL)
    await door.admit(token)


async def test_known_keys_outlast_an_outage_only_for_their_lifetime(door, provider, advance):
    token = provider.token("alice", ROUTE)
    await door.admit(token)
    provider.down = True
    await door.refuse(
        provider.sign(payload(provider), kid="new"), expected=RefusalType.ISSUER_UNAVAILABLE
    )
    await door.admit(provider.token("bob", ROUTE))
    advance(keyset.LIFETIME)
    await door.refuse(token, expected=RefusalType.ISSUER_UNAVAILABLE)


async def test_metadata_is_found_at_each_place_the_specification_names(http):
    with Provider(path="/realms/acme") as provider:
        for provider.metadata_path in (
            "/.well-known/oauth-authorization-server/realms/acme",
            "/.well-known/openid-configuration/realms/acme",
            "/realms/acme/.well-known/openid-configuration",
        ):
            assert (
                await Door(http, provider).admit(provider.token("alice", ROUTE))
            ).issuer == provider.url


async def test_jwks_url_skips_discovery(http, provider):
    await Door(http, provider, jwks_url=provider.jwks_url).admit(provider.token("alice", ROUTE))
    assert provider.requests == ["/jwks"]


def test_metadata_cannot_downgrade_keys_to_plain_http():
    with pytest.raises(metadata.Undiscovered):
        metadata.endpoint(
            {"jwks_uri": "http://idp.example.com/jwks"}, "jwks_uri", "https://idp.example.com"
        )
