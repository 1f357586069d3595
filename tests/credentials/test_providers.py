"""The named providers can't be run here, so this checks the requests that they document."""

import base64
import json
from urllib.parse import parse_qsl

import jwt
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from pratique.core.caller import Caller
from pratique.core.refusals import Refusal
from pratique.workspace.settings import UpstreamSettings

TYPE = "urn:ietf:params:oauth:token-type:access_token"
EXCHANGE = {
    "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
    "subject_token": "the-hosts-token",
    "subject_token_type": TYPE,
    "audience": "api://calendar",
    "scope": "read",
}
ON_BEHALF_OF = {
    "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
    "assertion": "the-hosts-token",
    "requested_token_use": "on_behalf_of",
    "scope": "api://calendar/read",
}
IN_FORM = {"client_id": "gate", "client_secret": "secret"}


@pytest.fixture
def ask(credentials, receiver, provider):
    """It gives the forms that were sent."""

    async def ask(issued_for="api://calendar", **settings):
        usual = {
            "type": "exchange",
            "token_url": f"{receiver.url}/oauth/token",
            "audience": "api://calendar",
        }
        upstream = UpstreamSettings(
            url="https://calendar.example.com",
            credential={**usual, **IN_FORM, "scopes": ["read"], **settings},
        )
        receiver.text = json.dumps(
            {"access_token": provider.token("alice", issued_for), "token_type": "Bearer"}
        )
        await credentials.issue(
            "calendar",
            upstream,
            Caller("https://idp.example.com", "alice", token="the-hosts-token"),
        )
        return [dict(parse_qsl(each.body.decode())) for each in receiver.deliveries]

    return ask


@pytest.mark.parametrize(
    ("profile", "form"),
    [
        ("keycloak", {**EXCHANGE, "requested_token_type": TYPE}),
        ("okta", EXCHANGE),
        ("auth0", {**EXCHANGE, "requested_token_type": TYPE, **IN_FORM}),
        ("entra", {**ON_BEHALF_OF, **IN_FORM}),
    ],
)
async def test_each_profile_sends_its_providers_form(ask, receiver, profile, form):
    assert await ask(profile=profile) == [form]
    assert ("authorization" in receiver.deliveries[0].headers) == ("client_secret" not in form)


async def test_audiences_as_entra_and_auth0_write_them_are_accepted_and_no_others(ask, receiver):
    await ask("calendar", profile="entra")
    await ask(["api://calendar", f"{receiver.url}/userinfo"], profile="auth0")
    with pytest.raises(Refusal, match="another audience"):
        await ask(["api://calendar", f"{receiver.url}/userinfo"], profile="okta")


@pytest.mark.parametrize(
    ("key_type", "algorithm"), [(trustme.KeyType.RSA, "PS256"), (trustme.KeyType.ECDSA, "ES256")]
)
async def test_private_key_jwt(ask, receiver, key_type, algorithm):
    issued = trustme.CA().issue_cert("gate", key_type=key_type)
    key, certificate = issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes().decode()

    [form] = await ask(
        client_secret=None, private_key=key.decode(), certificate=certificate, key_id="k"
    )

    public = serialization.load_pem_private_key(key, None).public_key()
    claims = jwt.decode(
        form["client_assertion"], public, [algorithm], audience=f"{receiver.url}/oauth/token"
    )
    header = jwt.get_unverified_header(form["client_assertion"])
    assert (
        claims["iss"] == claims["sub"] == "gate"
        and "authorization" not in receiver.deliveries[0].headers
    )
    assert header["kid"] == "k" and len(base64.urlsafe_b64decode(header["x5t#S256"] + "=")) == 32


async def test_actor_tokens(ask, receiver):
    [form] = await ask(actor_token="the-proxys-own")
    assert (form["actor_token"], form["actor_token_type"]) == ("the-proxys-own", TYPE)

    _, first, second = await ask(actor_token="client_credentials")
    assert first == {"grant_type": "client_credentials"}
    assert second["actor_token"] == json.loads(receiver.text)["access_token"]


async def test_scopes_are_narrowed_to_the_call(proxy, calendar, era):
    narrowed = {"read": ["r"], "write": ["w"], "tools": {"delete_event": ["d"]}}
    await proxy.change(
        "calendar", credential={"type": "mint", "scopes": ["list"], "scopes_for": narrowed}
    )
    await proxy.approve("calendar")
    await proxy.approve("calendar", "delete_event", effect="write")
    host = await proxy.host("calendar", era)

    (
        await host.call("echo", text="x"),
        await host.call("create_event", title="x"),
        await host.call("delete_event", title="x"),
    )

    def scope(request):
        return jwt.decode(request.token, options={"verify_signature": False})["scope"]

    assert list(map(scope, calendar.calls)) == ["r", "w", "d"]
    assert set(map(scope, calendar.received("tools/list"))) == {"list"}


async def test_entra_names_the_application_whatever_identifier_was_asked_for(ask):
    entra = {"profile": "entra", "audience": "https://calendar.example.com"}
    with pytest.raises(Refusal, match="set application_id"):
        await ask("6e74172b-be56", **entra)
    with pytest.raises(Refusal, match="another audience"):
        await ask("another-application", application_id="6e74172b-be56", **entra)

    forms = await ask("6e74172b-be56", application_id="6e74172b-be56", **entra)

    assert forms[-1]["scope"] == "https://calendar.example.com/read"
