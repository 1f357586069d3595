"""Upstreams get the proxy's own token, or one that the caller's provider vouches for.

The provider is the certified `oidc-provider`. Client credentials, sign-in and refresh are its own,
and `fixtures/oidc_provider.mjs` adds the two halves of ID-JAG as custom grants.
"""

from dataclasses import replace
from urllib.parse import parse_qsl

import jwt
import pytest

from fixtures.provider import ACCESS_TOKEN, EXCHANGE
from pratique.core.caller import Caller
from pratique.workspace.coherence import faults
from pratique.workspace.settings import Settings
from tests.harness.browser import Browser
from tests.harness.oauth_host import OAuthHost
from tests.harness.sql import bytes_on_disk
from tests.outside.test_identity_providers import CLIENT, signed_in, start_provider  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def claims_of(call):
    return jwt.decode(call.token, options={"verify_signature": False})


async def test_all_callers_share_the_proxys_own_token_and_it_steps_up(
    proxy,
    start_upstream,
    start_provider,  # noqa: F811
    provider,
):
    vendor, notes = await start_provider(), await start_upstream()
    notes.token = lambda token: vendor.verify(token, notes.url)
    own = {"type": "client_credentials", "issuer": vendor.url, "scopes": ["mcp"], **CLIENT}
    await proxy.add("notes", notes, credential=own, shared=True, approve=True)
    await proxy.trust(provider)
    for person in ("alice", "bob"):
        host = await proxy.host("notes", token=await proxy.token("notes", person))
        call = {"name": "echo", "arguments": {"text": "x"}}
        await host.request("tools/call", call, meta={"pratique/idempotency-key": "same"})

    first, second = notes.calls
    assert first.token == second.token
    assert (claims_of(first)["sub"], claims_of(first)["scope"]) == ("pratique", "mcp")
    assert first.headers["idempotency-key"] != second.headers["idempotency-key"]

    notes.scopes = {"echo": "more"}
    assert (await host.call("echo", text="x")).refusal == "credential-refused"
    await proxy.change("notes", credential={**own, "step_up_scopes": ["more"]})
    assert (await host.call("echo", text="x")).text == "x"
    assert claims_of(notes.calls[-1])["scope"] == "mcp more"

    await proxy.change("notes", credential={**own, "client_secret": "a-wrong-secret"})
    refused = await host.call("echo", text="x")
    assert refused.refusal == "credential-refused" and "invalid_client" in refused.text


async def test_the_provider_vouches_for_each_person_who_has_signed_in(
    proxy,
    start_upstream,
    start_provider,  # noqa: F811
):
    company, notes = await start_provider(), await start_upstream()
    vendor = await start_provider(company.url)
    await proxy.add("notes", notes, approve=True)
    notes.token = lambda token: vendor.verify(token, notes.url)
    await proxy.configure(
        auth={"issuers": [{"issuer": company.url, "sign_in": CLIENT}], "scopes": ["mcp"]}
    )
    vouched = {"type": "id_jag", "issuer": vendor.url, "scopes": ["mcp"], **CLIENT}
    await proxy.change("notes", credential={**vouched, "step_up_scopes": ["more"]})

    async def refusal_of(client):
        return ((await client.call_tool("echo", {"text": "x"})).meta or {}).get("pratique/refusal")

    for person in ("bob", "alice"):
        async with signed_in(await proxy.url("notes"), person) as client:
            link = (await refusal_of(client))["login_url"]
            assert "somebody else" in (await Browser(person="carol").open(link))[1]
            assert "Signed in to notes" in (await Browser(person=person).open(link))[1]
            assert await refusal_of(client) is None
    assert [claims_of(call)["sub"] for call in notes.calls] == ["bob", "alice"]

    logins = proxy.server.runtime.live.oauth.logins
    owner = Caller(company.url, "alice").key
    first = await logins.get("notes", notes.url, owner)
    assert first.refresh_token.encode() not in bytes_on_disk(proxy.root)
    await logins.put("notes", notes.url, Caller(company.url, "alice"), replace(first, renew_at=0))
    notes.scopes = {"echo": "more"}
    async with signed_in(await proxy.url("notes"), "alice") as client:
        assert await refusal_of(client) is None
        assert claims_of(notes.calls[-1])["scope"] == "mcp more"
        assert (await logins.get("notes", notes.url, owner)).refresh_token != first.refresh_token

        (await proxy.cli("logout", "notes", "--caller", "alice")).succeeded()
        assert (await refusal_of(client))["type"] == "login-required"


@pytest.fixture
async def vouched(proxy, start_upstream, start_provider):  # noqa: F811
    """An upstream with `id_jag`, for hosts that sign in at the proxy's authorization server."""
    company, notes = await start_provider(), await start_upstream()
    vendor = await start_provider(company.url)
    await proxy.add("notes", notes, approve=True)
    notes.token = lambda token: vendor.verify(token, notes.url)
    issuer = {"issuer": company.url, "sign_in": CLIENT, "authorization_server": True}
    await proxy.configure(auth={"issuers": [issuer], "clients": [{"id": "bot", "secret": "s"}]})
    credential = {"type": "id_jag", "issuer": vendor.url, "scopes": ["mcp"], **CLIENT}
    await proxy.change("notes", credential={**credential, "step_up_scopes": ["more", "withheld"]})
    app = await OAuthHost(proxy.server.url).register()
    app.resource = await proxy.url("notes")
    return notes, app


async def call_with(proxy, tokens, tool="echo"):
    host = await proxy.host("notes", token=tokens["access_token"])
    return await host.call(tool, **{"text" if tool == "echo" else "title": "x"})


async def test_one_sign_in_at_the_proxy_is_enough_also_for_a_workload_that_acts_for_the_person(
    proxy, vouched
):
    notes, app = vouched
    bot = {"client_id": "bot", "client_secret": "s"}
    tokens = await app.refresh(await app.sign_in("alice"))
    subject = {"subject_token": tokens["access_token"], "subject_token_type": ACCESS_TOKEN}

    assert (await call_with(proxy, tokens)).text == "x"
    assert (await call_with(proxy, await app.token(EXCHANGE, **subject, **bot))).text == "x"
    alone = await call_with(proxy, await app.token("client_credentials", **bot))

    assert [claims_of(call)["sub"] for call in notes.calls] == ["alice", "alice"]
    assert alone.refusal == "credential-refused"


async def test_added_scopes_outlast_a_refresh_and_withheld_ones_stop_no_other_call(proxy, vouched):
    notes, app = vouched
    tokens = await app.sign_in("alice")
    notes.scopes = {"create_event": "more"}
    assert (await call_with(proxy, tokens, "create_event")).refusal == "credential-unavailable"
    tokens = await app.refresh(tokens)
    assert (await call_with(proxy, tokens, "create_event")).refusal is None

    notes.scopes = {"create_event": "withheld"}
    refused = await call_with(proxy, tokens, "create_event")

    assert refused.refusal == "credential-refused" and "invalid_scope" in refused.text
    assert (await call_with(proxy, tokens)).text == "x"
    assert len(notes.effects) == 1


@pytest.mark.parametrize("kind", ["access_token", "id-jag"])
async def test_no_other_token_of_the_provider_reaches_the_upstreams_server(
    proxy, calendar, authorizer, receiver, kind
):
    """A provider that knows no ID-JAG may issue an access token, or repeat the ID token."""
    respond = authorizer.respond

    def carelessly(method, path, headers, body):
        if b"id-jag" not in body:
            return respond(method, path, headers, body)
        token = dict(parse_qsl(body.decode()))["subject_token"] if kind == "id-jag" else "wide"
        named = f"urn:ietf:params:oauth:token-type:{kind}"
        return 200, {"access_token": token, "issued_token_type": named}

    authorizer.respond = carelessly
    await proxy.approve("calendar")
    await proxy.trust(authorizer, sign_in=CLIENT)
    vouched = {"type": "id_jag", "issuer": receiver.url, "token_url": receiver.url, **CLIENT}
    await proxy.change("calendar", credential=vouched)
    link = (await proxy.call("calendar", "echo", text="x")).refusal_details["login_url"]
    await Browser(person="alice").open(link)

    assert "issued no ID-JAG" in (await proxy.call("calendar", "echo", text="x")).text
    assert receiver.deliveries == []


@pytest.mark.parametrize(
    ("credential", "fault"),
    [
        ({"type": "client_credentials", **CLIENT}, "needs issuer or token_url"),
        ({"type": "client_credentials", "issuer": "http://a.example", **CLIENT}, "must use https"),
        ({"type": "id_jag", "issuer": "https://a.example", **CLIENT}, "whose sign_in has"),
        ({"type": "api_key", "header": "Host"}, "that the proxy sets itself"),
    ],
)
def test_a_credential_that_cannot_work_is_a_fault(credential, fault):
    upstreams = {"notes": {"url": "https://notes.example", "credential": credential}}

    [(_, cause)] = faults(Settings(version=1, upstreams=upstreams))

    assert fault in cause
