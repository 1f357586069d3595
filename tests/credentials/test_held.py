"""Every secret that the proxy holds is found in a message, whoever sends that message."""

import math

import pytest

from pratique.credentials.held import HeldSecrets, UpstreamTokens
from pratique.workspace.references import References
from pratique.workspace.settings import Settings

SECRET = "k3y-0f-s0me-0ther-s3rvice"
PROXY = "http://me:${env:X}@proxy.example:3128"
EXCHANGE = {"type": "exchange", "token_url": "https://idp.example", "audience": "a"}


def upstream(**fields):
    return {"upstreams": {"a": {"url": "https://a.example", **fields}}}


@pytest.mark.parametrize(
    "fields",
    [
        {"telemetry": {"headers": {"x-api-key": "${env:X}"}}},
        {"auth": {"issuers": [{"issuer": "https://idp.example", "proxy": PROXY}]}},
        upstream(proxy=PROXY),
        *(
            upstream(credential={**EXCHANGE, "client_id": "a", field: "${env:X}"})
            for field in ("client_secret", "private_key", "actor_token")
        ),
    ],
)
def test_a_secret_of_any_setting_is_found(fields, monkeypatch, tmp_path):
    monkeypatch.setenv("X", SECRET)
    held = HeldSecrets(Settings(version=1, **fields), References(tmp_path), UpstreamTokens())

    assert set(held.found_in(f'"it is {SECRET}"'.encode())) == {SECRET}
    assert held.found_in(b'"client_credentials at proxy.example"') == []


def test_tokens_that_begin_alike_are_told_apart():
    issued, account = UpstreamTokens(), "00D5e000000Abcd"
    tokens = [f"{account}!AQEAQ{letter * 40}" for letter in "ab"]
    for token in tokens:
        issued.add(token, math.inf)

    assert [set(issued.found_in(token.encode())) for token in tokens] == [{t} for t in tokens]
    assert issued.found_in(account.encode()) == []
