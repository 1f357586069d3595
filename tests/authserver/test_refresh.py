"""Refresh tokens rotate, and end when the provider, the host or a maintainer says so."""

import asyncio
import time

import pytest

from pratique.authserver import lifecycle
from pratique.core.cache import until_seen_everywhere
from pratique.identity import access_tokens, keyset, signin
from pratique.manage.access import rotation
from pratique.manage.review.withdrawal import revoke_caller
from pratique.store import grants
from tests.harness.oauth_host import OAuthHost, query_in
from tests.harness.sql import bytes_on_disk, saved, sql

pytestmark = pytest.mark.slow


async def test_a_refresh_rotates_and_brings_the_persons_new_groups(
    either_store, host, authorizer, seen
):
    first = await host.sign_in()
    authorizer.people["alice"] = {"groups": ["finance"]}

    second = await host.refresh(first)

    assert second["refresh_token"] != first["refresh_token"] and second["expires_in"] <= 600
    assert (await seen(second))["groups"] == ["finance"]


async def test_an_honest_repeat_gets_the_same_refresh_token_and_asks_the_provider_once(
    host, authorizer, seen
):
    first = await host.sign_in()
    authorizer.delay = 0.2

    answers = [*await asyncio.gather(*(host.refresh(first) for _ in range(3)))]
    answers.append(await host.refresh(first))

    assert len({each["refresh_token"] for each in answers}) == 1 and len(authorizer.grants) == 2
    assert [(await seen(each))["subject"] for each in answers] == ["alice"] * 4


@pytest.mark.parametrize("reuse", ["late", "two behind"])
async def test_a_reused_refresh_token_ends_its_whole_family(proxy, host, seen, monkeypatch, reuse):
    first, bystander = await host.sign_in(), await host.sign_in()
    newest = await host.refresh(first)
    if reuse == "late":
        monkeypatch.setattr(lifecycle, "REPEAT_WINDOW", 0)
    else:
        newest = await host.refresh(newest)

    assert (await host.refresh(first))["error"] == "invalid_grant"
    assert (await host.refresh(newest))["error"] == "invalid_grant"
    assert await seen(newest) == "unauthenticated"
    assert (await proxy.recorded(kind="act"))["reason"] == "a refresh token was used twice"
    assert (await host.refresh(bystander)).status == 200


async def test_a_forged_token_or_another_client_gets_nothing_and_ends_nothing(server, host, seen):
    tokens, other = await host.sign_in(), await OAuthHost(server).register()
    token = tokens["refresh_token"]

    for forged in (token.replace("_1_", "_2_"), token + "0", "é", tokens["access_token"]):
        assert (await host.refresh({"refresh_token": forged}))["error"] == "invalid_grant"
    assert (await other.refresh(tokens)).status == (await other.revoke(token)).status == 400
    for wrong in (token, tokens["access_token"][:-2], "prqa_" + host.client_id):
        assert await seen({"access_token": wrong}) == "unauthenticated"
    assert (await host.refresh(tokens)).status == 200


async def test_a_person_who_is_disabled_at_the_provider_is_not_renewed(host, authorizer, seen):
    tokens = await host.sign_in()
    authorizer.forget_grants()

    assert (await host.refresh(tokens))["error"] == "invalid_grant"
    assert await seen(tokens) == "unauthenticated"


async def test_a_grant_that_no_longer_fits_the_settings_makes_its_host_sign_in_again(
    proxy, host, seen, change_auth
):
    tokens = await host.sign_in()
    await change_auth(issuers=[proxy.settings["auth"]["issuers"][0] | {"tenant_claim": "org"}])

    assert await seen(tokens) == "unauthenticated"
    assert (await host.refresh(tokens))["error"] == "invalid_grant"


async def test_an_access_token_and_a_code_expire(host, seen, monkeypatch):
    monkeypatch.setattr(access_tokens, "LIFETIME", 0)
    assert await seen(await host.sign_in()) == "unauthenticated"

    monkeypatch.setattr("pratique.authserver.consent.CODE_LIFETIME", 0)
    assert (await host.sign_in())["error"] == "invalid_grant"


async def test_a_renewal_for_somebody_else_ends_the_grant(host, authorizer):
    tokens = await host.sign_in()
    authorizer.people["alice"] = {"sub": "root"}

    assert (await host.refresh(tokens))["error"] == "invalid_grant"


async def test_groups_that_the_provider_never_confirms_are_trusted_for_a_day(
    host, authorizer, monkeypatch
):
    tokens = await host.sign_in()
    authorizer.gives_id_tokens = False

    tokens = await host.refresh(tokens)
    assert tokens.status == 200
    monkeypatch.setattr(signin, "CLAIMS_LIFETIME", 0)
    assert (await host.refresh(tokens))["error"] == "invalid_grant"


async def test_an_outage_of_the_provider_or_of_its_keys_signs_nobody_out(
    host, authorizer, monkeypatch
):
    monkeypatch.setattr(keyset, "LIFETIME", 0)
    monkeypatch.setattr(keyset, "RETRY_INTERVAL", 0)
    tokens = await host.sign_in()

    authorizer.down = True
    assert (await host.refresh(tokens))["error"] == "temporarily_unavailable"
    authorizer.down, authorizer.jwks = False, {}
    assert (await host.refresh(tokens)).status == 503
    authorizer.jwks = None
    assert (await host.refresh(tokens)).status == 200


async def test_without_a_refresh_token_from_the_provider_access_lasts_an_hour(host, authorizer):
    authorizer.gives_refresh_tokens, authorizer.lifetime = False, 86400

    tokens = await host.sign_in()

    assert "refresh_token" not in tokens.json and 3000 < tokens["expires_in"] <= 3600


@pytest.mark.parametrize("name", ["alice", "Alice@example.com"])
async def test_revoking_a_caller_ends_their_refresh_tokens_even_if_it_is_lifted(
    proxy, host, authorizer, seen, name
):
    authorizer.people["alice"] = {"email": "alice@example.com"}
    used, unused, bobs = [await host.sign_in(each) for each in ("alice", "alice", "bob")]
    code, services = query_in(await host.authorize())["code"], await proxy.services()

    await revoke_caller(services, name)
    assert await seen(unused) == "revoked"
    assert (await host.refresh(used))["error"] == "invalid_grant"
    assert (await host.redeem(code))["error"] == "invalid_grant"
    with pytest.raises(AssertionError, match="has been revoked"):
        await host.authorize()
    await revoke_caller(services, name, lift=True)

    assert (await host.refresh(unused))["error"] == "invalid_grant"
    assert (await host.refresh(bobs)).status == 200
    assert (await host.refresh(await host.sign_in())).status == 200


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
async def test_a_grant_that_its_host_revoked_cannot_be_put_back(proxy, host, seen, kind):
    tokens = await host.sign_in()
    put_back = saved(proxy, "grants")

    assert (await host.revoke(tokens[kind])).status == (await host.revoke("other")).status == 200
    put_back()
    await until_seen_everywhere()

    assert await seen(tokens) == "unauthenticated"
    assert (await host.refresh(tokens))["error"] == "invalid_grant"


async def test_the_store_holds_no_token_and_an_edited_grant_grants_nothing(
    proxy, host, authorizer, seen
):
    authorizer.answer = {"access_token": "the-providers-own-token"}
    tokens = await host.sign_in()
    stored = bytes_on_disk(proxy.root / ".pratique")
    sql(proxy, "UPDATE grants SET expires_at = ?", time.time() + 1e9)

    for secret in (tokens["access_token"], tokens["refresh_token"], "the-providers-own-token"):
        assert secret.encode() not in stored
    assert await seen(tokens) == "unauthenticated"


async def test_one_person_can_fill_neither_the_table_nor_the_signed_list(proxy, host, monkeypatch):
    monkeypatch.setattr(grants, "MAX_GRANTS", 2)
    bobs, alices = await host.sign_in("bob"), [await host.sign_in() for _ in range(3)]

    assert [(await host.refresh(each)).status for each in (bobs, *alices)] == [200, 400, 200, 200]
    for _ in range(5):
        await host.revoke((await host.sign_in())["refresh_token"])
    [(entries,)] = sql(proxy, "SELECT entries FROM withdrawals")
    assert entries.count("sha256:") == 3


async def test_a_refresh_token_outlasts_the_retirement_of_the_sealing_key(proxy, host, seen):
    tokens, services = await host.sign_in(), await proxy.services()

    assert await rotation.rotate(services) and await rotation.retire(services, sealing=True)

    assert await seen(tokens) == "unauthenticated"
    assert (await seen(await host.refresh(tokens)))["subject"] == "alice"
