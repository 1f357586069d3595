"""A headless agent signs in as itself, or acts for a person, and policy sees which."""

import time

import aiohttp
import httpx2
import jwt
import mcp
import pytest
from cryptography.hazmat.primitives import serialization
from mcp.client.auth.extensions.client_credentials import (
    ClientCredentialsOAuthProvider,
    PrivateKeyJWTOAuthProvider,
    SignedJWTParameters,
)
from mcp.client.streamable_http import streamable_http_client

from fixtures.provider import ACCESS_TOKEN, EXCHANGE, new_key
from pratique.manage.review.withdrawal import revoke_caller
from tests.harness.oauth_host import OAuthHost, post

JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"
POD = "system:serviceaccount:reports:nightly"
SVID = "spiffe://example.org/reports"
KEY, RSA_KEY = new_key("ES256"), new_key("RS256")
PEM = serialization.Encoding.PEM


@pytest.fixture
async def agent(proxy, server, provider, change_auth):
    """`provider` is the platform. Some clients are configured as well."""
    ec, rsa = (
        key.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()
        for key in (KEY, RSA_KEY)
    )
    proxy.write("client.secret", "the-agents-secret")
    await change_auth(
        issuers=[*proxy.settings["auth"]["issuers"], {"issuer": provider.url, "workloads": True}],
        clients=[
            {
                "id": "nightly",
                "secret": "${file:client.secret}",
                "groups": ["bots"],
                "scopes": ["a", "b"],
            },
            {"id": "signer", "public_key": ec},
            {"id": "rsa", "public_key": rsa},
            {"id": "broken", "public_key": "no key"},
        ],
    )
    return OAuthHost(server)


def with_secret(agent, **changes):
    form = {"client_id": "nightly", "client_secret": "the-agents-secret", **changes}
    return agent.token("client_credentials", **form)


def acting_for(agent, token, **form):
    if "actor_token" in form:
        form["actor_token_type"] = "urn:ietf:params:oauth:token-type:jwt"
    return agent.token(EXCHANGE, subject_token=token, subject_token_type=ACCESS_TOKEN, **form)


class Memory:
    tokens = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return None


async def test_the_sdk_signs_in_by_a_secret_or_by_a_key(proxy, server, agent):
    url = agent.resource
    private = KEY.private_bytes(
        PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    signing = SignedJWTParameters(
        issuer="signer", subject="signer", signing_key=private.decode(), signing_algorithm="ES256"
    ).create_assertion_provider()

    for auth in (
        ClientCredentialsOAuthProvider(
            url, Memory(), "nightly", "the-agents-secret", issuer=server
        ),
        PrivateKeyJWTOAuthProvider(url, Memory(), "signer", signing, issuer=server),
    ):
        async with (
            httpx2.AsyncClient(auth=auth) as http,
            mcp.Client(streamable_http_client(url, http_client=http)) as client,
        ):
            assert (await client.call_tool("echo", {"text": "x"})).content[0].text == "x"

    receipts = await proxy.records(kind="receipt")
    assert [each["caller"]["subject"] for each in receipts] == ["nightly", "signer"]


async def test_a_client_has_what_the_settings_give_it_for_as_long_as_they_do(
    agent, seen, change_auth
):
    tokens = await with_secret(agent, scope="a admin")
    caller = await seen(tokens)

    assert (caller["issuer"], caller["client"]) == ("pratique:client", "nightly")
    assert (caller["groups"], caller["scopes"]) == (["bots"], ["a"])
    assert "refresh_token" not in tokens.json and await seen(tokens, None) == "unauthenticated"
    await change_auth(clients=[])
    assert await seen(tokens) == "unauthenticated"


async def test_a_client_that_does_not_prove_itself_gets_nothing(proxy, server, agent, host):
    def signed(key=KEY, algorithm="ES256", headers=None, **changes):
        claims = {"iss": "signer", "sub": "signer", "aud": server, "exp": int(time.time()) + 60}
        return {
            "client_id": None,
            "client_secret": None,
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "client_assertion": jwt.encode(claims | changes, key, algorithm, headers),
        }

    assert (await with_secret(agent, **signed())).status == 200
    assert (
        await with_secret(agent, **signed(RSA_KEY, "RS256", iss="rsa", sub="rsa"))
    ).status == 200
    assert (await with_secret(agent, **signed(iss="broken", sub="broken"))).status == 503
    for changes in (
        {"client_secret": "wrong é"},
        {"client_secret": None},
        {"client_id": "signer"},
        {"client_id": host.client_id, "client_secret": None},
        signed(new_key("ES256")),
        signed(RSA_KEY, "RS256"),
        signed(None, "none"),
        signed("k" * 32, "HS256"),
        signed(aud="https://other.example"),
        signed(exp=1),
        signed(exp=int(time.time()) + 86400),
        signed(exp='"é'),
        signed(headers={'"é': 1}),
        signed(iss="nightly", sub="nightly"),
        signed() | {"client_assertion": "é.é.é"},
        signed() | {"client_assertion": "x"},
    ):
        assert (await with_secret(agent, **changes))["error"] == "invalid_client", changes
    assert (await with_secret(agent, resource=f"{server}/approvals"))["error"] == "invalid_target"
    assert (await agent.token('pass"wörd'))["error"] == "unsupported_grant_type"
    assert (await post(f"{server}/oauth/token", data=b"\xff\x00")).status == 400
    await revoke_caller(await proxy.services(), "nightly")
    assert (await with_secret(agent))["error"] == "invalid_grant"


async def test_a_pod_trades_its_service_account_token_or_sends_one_as_it_is(
    server, agent, provider, seen
):
    pod = {"kubernetes.io": {"namespace": "reports"}}
    traded = await agent.token(JWT_BEARER, assertion=provider.token(POD, [server], **pod))
    direct = {"access_token": provider.token(POD, [agent.resource], **pod)}

    for caller in (await seen(traded), await seen(direct)):
        assert (caller["issuer"], caller["subject"]) == (provider.url, POD)
        assert caller["claims"]["kubernetes.io"]["namespace"] == "reports"
    url = f"{server}/.well-known/oauth-protected-resource/mcp"
    async with aiohttp.request("GET", url) as metadata:
        assert provider.url not in (await metadata.json())["authorization_servers"]


async def test_an_svid_is_verified_by_a_spiffe_bundle(server, agent, provider, seen):
    [key] = provider.public_keys()
    provider.jwks = {"keys": [key | {"use": "jwt-svid"}], "spiffe_refresh_hint": 300}
    svid = provider.token(SVID, [server], exp=int(time.time()) + 100)

    tokens = await agent.token(JWT_BEARER, assertion=svid)

    assert (await seen(tokens))["subject"] == SVID and tokens["expires_in"] <= 100


async def test_only_a_workload_issuers_jwt_for_this_server_is_traded(
    server, agent, provider, authorizer
):
    for assertion in (
        authorizer.token("alice", server),
        provider.token(POD, "https://kubernetes.default.svc"),
        provider.token(POD, server, exp=1),
        "é",
    ):
        assert (await agent.token(JWT_BEARER, assertion=assertion))["error"] == "invalid_grant"


async def test_policy_sees_the_person_and_each_workload_that_acts_for_them(
    proxy, server, agent, host, provider, authorizer, seen
):
    authorizer.people["alice"] = {"groups": ["ops"]}
    alices, pod = await host.sign_in(), provider.token(POD, server)
    once = await acting_for(agent, alices["access_token"], actor_token=pod)
    twice = await acting_for(
        agent, once["access_token"], client_id="nightly", client_secret="the-agents-secret"
    )

    caller = await seen(twice)
    assert (caller["subject"], caller["groups"], caller["scopes"]) == ("alice", ["ops"], [])
    assert caller["actors"] == ["nightly", POD] and caller["actor"]["act"]["iss"] == provider.url
    await revoke_caller(await proxy.services(), POD)
    assert await seen(twice) == "revoked" and (await seen(alices))["actors"] == []
    await host.revoke(alices["refresh_token"])
    assert await seen(once) == "unauthenticated"


async def test_acting_for_a_person_needs_both_tokens_and_reaches_no_other_route(
    server, agent, provider, authorizer, seen
):
    alices, pod = authorizer.token("alice", agent.resource), provider.token(POD, server)

    assert (await seen(await acting_for(agent, alices, actor_token=pod)))["actors"] == [POD]
    assert (await acting_for(agent, alices))["error"] == "invalid_client"
    for token, form in (
        (alices, {"actor_token": pod, "resource": f"{server}/mcp"}),
        (alices, {"actor_token": authorizer.token("mallory", server)}),
        (alices[:-4], {"actor_token": pod}),
    ):
        assert (await acting_for(agent, token, **form))["error"] == "invalid_request"


async def test_a_clients_token_is_never_sent_to_a_provider(proxy, agent, authorizer):
    credential = {"type": "exchange", "token_url": authorizer.token_url, "audience": "calendar"}
    secret = {"client_id": "pratique", "client_secret": authorizer.client_secret}
    await proxy.change("calendar", credential=credential | secret)
    caller = await proxy.host("calendar", token=(await with_secret(agent))["access_token"])

    assert (await caller.call("echo", text="x")).refusal == "credential-refused"
    assert authorizer.exchanges == []
