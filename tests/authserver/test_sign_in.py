"""A host that knows only a route's URL gets a token for that route, if the person agrees."""

import html
import re

import aiohttp
import pytest

from pratique.workspace.problems import BrokenWorkspace
from tests.harness.browser import Browser
from tests.harness.oauth_host import CALLBACK, OAuthHost, csrf_in, post, query_in, visit


async def get(url):
    async with aiohttp.request("GET", url) as answer:
        return await answer.json()


async def test_a_person_is_the_same_caller_as_with_the_providers_token(
    proxy, server, host, authorizer, seen
):
    authorizer.people["alice"] = {"groups": ["ops"], "email": "alice@example.com"}
    route = await get(f"{server}/.well-known/oauth-protected-resource/mcp/calendar")
    described = await get(f"{server}/.well-known/oauth-authorization-server")
    back = await host.authorize()
    tokens = await host.redeem(query_in(back)["code"])
    caller = await seen(tokens)

    assert route["authorization_servers"] == [server, authorizer.url]
    assert described["issuer"] == query_in(back)["iss"] == server
    assert back.startswith(f"{CALLBACK}?") and query_in(back)["state"] == "the host's state"
    assert tokens.headers["cache-control"] == "no-store"
    assert (caller["issuer"], caller["subject"]) == (authorizer.url, "alice")
    assert caller["groups"] == ["ops"] and caller["claims"]["redirect_uri"] == CALLBACK
    act = await proxy.recorded(kind="act")
    assert (act["act"], act["by"], act["client"]) == ("authorize", "alice", caller["client"])
    # Entra refuses a `resource`, and no provider needs to register a host.
    assert "resource" not in authorizer.authorizations[0] and authorizer.registered == []
    assert (await seen({"access_token": await proxy.token("calendar")}))["subject"] == "alice"


async def test_consent_for_one_client_does_not_serve_another(server, host, authorizer):
    """GHSA-c2jp-c369-7pvx. This provider never asks, like one that remembers the proxy's client."""
    browser = Browser(person="alice")
    await visit(browser, await browser.open(await host.consent(browser), until="/login/"))
    first_form = {"csrf": csrf_in((await visit(browser, host.link()))[2]), "answer": "allow"}
    other = await OAuthHost(server, redirect_uri="https://other.example/back").register()

    status, _, page = await visit(browser, other.link())

    assert status == 200 and "https://other.example/back" in page
    assert (await visit(browser, other.link(), first_form))[0] == 403
    assert len(authorizer.authorizations) == 1


async def test_a_token_is_good_only_for_the_resource_that_was_allowed(
    proxy, server, host, start_upstream, seen
):
    """CVE-2025-69196."""
    await proxy.add("mail", await start_upstream(), approve=True)
    code = query_in(await host.authorize(resource=f"{server.upper()}/mcp/calendar/"))["code"]

    assert (await host.redeem(code, resource=f"{server}/mcp/mail"))["error"] == "invalid_target"
    tokens = await host.redeem(code, resource=None)
    assert (await seen(tokens))["subject"] == "alice"
    assert await seen(tokens, "mail") == await seen(tokens, None) == "unauthenticated"
    assert (await host.refresh(tokens, resource=f"{server}/mcp"))["error"] == "invalid_target"


async def test_only_the_browser_that_consented_can_finish(server, host):
    """CVE-2026-27124. Mallory consents, and sends the provider's link to Alice."""
    link = await host.consent(Browser(person="mallory"))
    alice = Browser(person="alice")
    callback = await alice.open(link, until="/login/")

    status, headers, _ = await visit(alice, callback)
    assert status == 403 and "location" not in headers
    await (await OAuthHost(server).register()).consent(alice)
    status, headers, _ = await visit(alice, callback)
    assert status == 403 and "location" not in headers


async def test_a_callback_works_once(host):
    browser = Browser(person="alice")
    callback = await browser.open(await host.consent(browser), until="/login/")

    assert [(await visit(browser, callback))[0] for _ in range(2)] == [303, 403]


async def test_the_consent_form_cannot_be_forged_or_framed(server, authorizer):
    host = await OAuthHost(server).register(client_name="<script>x</script>\u202e")
    alice = Browser(person="alice")
    _, headers, page = await visit(alice, host.link())
    mallorys = csrf_in((await visit(Browser(), host.link()))[2])

    assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert "<script>" not in page and "\u202e" not in page and "program on this computer" in page
    for browser, csrf in ((alice, mallorys), (alice, "é"), (Browser(), csrf_in(page))):
        assert (await visit(browser, host.link(), {"csrf": csrf, "answer": "allow"}))[0] == 403
    assert authorizer.authorizations == []


async def test_a_denial_here_or_at_the_provider_reaches_the_host(server, host):
    browser = Browser(person="alice")
    here = await host.consent(browser, "deny")
    state = query_in(await host.consent(browser))["state"]
    there = await visit(browser, f"{server}/login/callback?error=access_denied&state={state}")

    for back in map(query_in, (here, there[1]["location"])):
        assert (back["error"], back["iss"]) == ("access_denied", server)
        assert back["state"] == "the host's state" and "code" not in back


async def test_a_bad_request_is_explained_and_redirects_nowhere(server, host):
    for changes, error in [
        ({"code_challenge": None, "code_challenge_method": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"response_type": 'tok"én'}, "unsupported_response_type"),
        ({"resource": None}, "invalid_target"),
        ({"resource": server}, "invalid_target"),
        ({"resource": f"{server}/approvals"}, "invalid_target"),
        ({"resource": "https://other.example/mcp/calendar"}, "invalid_target"),
    ]:
        status, headers, page = await visit(Browser(), host.link(**changes))
        back = query_in(html.unescape(re.search(r'<a href="(.*?)"', page)[1]))
        assert status == 400 and "location" not in headers
        assert (back["error"], back["iss"], back["state"]) == (error, server, "the host's state")
    for link in (
        host.link(client_id="unknown"),
        host.link(redirect_uri="https://other.example/back"),
        host.link(state="x" * 3000),
        host.link() + "&redirect_uri=https://other.example/back",
    ):
        status, headers, page = await visit(Browser(), link)
        assert status == 400 and "location" not in headers and "<a " not in page


async def test_a_code_needs_its_verifier_client_and_uri_and_works_once(server, host, seen):
    code, other = query_in(await host.authorize())["code"], await OAuthHost(server).register()
    for changes in (
        {"code_verifier": "x" * 50},
        {"code_verifier": None},
        {"client_id": other.client_id},
        {"redirect_uri": "http://127.0.0.1:10/back"},
    ):
        assert (await host.redeem(code, **changes)).status == 400
    assert (await host.refresh({"refresh_token": code}))["error"] == "invalid_grant"
    tokens = await host.redeem(code)
    assert (await host.redeem(tokens["refresh_token"]))["error"] == "invalid_grant"
    assert (await seen(tokens))["subject"] == "alice"

    assert (await host.redeem(code))["error"] == "invalid_grant"
    assert await seen(tokens) == "unauthenticated"


async def test_the_provider_decides_which_scopes_a_person_gets(
    proxy, host, authorizer, seen, change_auth
):
    await change_auth(scopes=["read"])
    await proxy.change(
        "calendar", require_scopes={"tools": {"count": ["write"], "wait": ["admin"]}}
    )
    authorizer.metadata["scopes_supported"] = ["openid", "offline_access"]
    authorizer.answer = {"scope": "openid read write"}

    usual, wider = await host.sign_in(), await host.sign_in(scope="write admin Mail.Send")

    asked = authorizer.authorizations[1]
    assert (asked["scope"], asked["prompt"]) == ("openid write admin offline_access", "consent")
    assert [(await seen(each))["scopes"] for each in (usual, wider)] == [["read"], ["write"]]
    assert (await host.refresh(usual, scope="read write"))["scope"] == "read"
    authorizer.answer = {"scope": "openid"}
    assert (await seen(await host.refresh(wider)))["scopes"] == []


async def test_an_exchange_presents_the_providers_token_and_never_the_hosts(
    proxy, calendar, host, authorizer
):
    credential = {"type": "exchange", "token_url": authorizer.token_url, "audience": "calendar"}
    secret = {"client_id": "pratique", "client_secret": authorizer.client_secret}
    await proxy.change("calendar", credential=credential | secret)
    tokens = await host.sign_in()

    reply = await (await proxy.host("calendar", token=tokens["access_token"])).call(
        "echo", text="x"
    )

    assert reply.text == "x"
    assert authorizer.verify(calendar.calls[0].token, "calendar")["sub"] == "alice"
    presented = authorizer.exchanges[0]["subject_token"]
    assert authorizer.verify(presented, None)["sub"] == "alice"
    assert presented not in str(tokens.json)


async def test_a_host_in_a_page_may_call_the_endpoints_only_from_an_allowed_origin(proxy, server):
    await proxy.configure(allowed_origins=["https://app.example"])
    url, metadata = f"{server}/oauth/register", {"redirect_uris": [CALLBACK]}

    allowed = await post(url, json=metadata, headers={"origin": "https://app.example"})
    other = await post(url, json=metadata, headers={"origin": "https://other.example"})

    assert allowed.headers["access-control-allow-origin"] == "https://app.example"
    assert other.status == 403


async def test_turning_the_server_off_ends_its_tokens_and_its_routes(
    server, host, authorizer, seen, change_auth
):
    tokens = await host.sign_in()
    await change_auth(issuers=[{"issuer": authorizer.url, "sign_in": {"client_id": "pratique"}}])

    assert await seen(tokens) == "unauthenticated"
    for url in (host.link(), f"{server}/.well-known/oauth-authorization-server"):
        assert (await visit(Browser(), url))[0] == 404


ISSUER = {
    "issuer": "https://idp.example",
    "sign_in": {"client_id": "pratique"},
    "authorization_server": True,
}


@pytest.mark.parametrize(
    ("auth", "public_url", "complaint"),
    [
        ({"issuers": [ISSUER | {"sign_in": None}]}, None, "needs sign_in"),
        ({"issuers": [ISSUER, ISSUER | {"issuer": "https://b.example"}]}, None, "two issuers"),
        ({"issuers": [ISSUER | {"host_client_id": "x"}]}, None, "must be removed"),
        ({"issuers": [ISSUER]}, "http://gate.example", "https"),
        ({"issuers": [ISSUER], "clients": [{"id": "a"}]}, None, "secret or public_key"),
        ({"tokens": True, "clients": [{"id": "a", "secret": "s"}]}, None, "needs an issuer"),
    ],
)
async def test_settings_that_cannot_work_are_refused(proxy, auth, public_url, complaint):
    with pytest.raises(BrokenWorkspace, match=complaint):
        await proxy.configure(auth=auth, public_url=public_url)


@pytest.mark.slow
async def test_a_token_for_a_tool_set_opens_only_that_set(proxy, server, host):
    await proxy.configure(toolsets={name: {"tools": ["calendar/echo"]} for name in ("a", "b")})
    host.resource = f"{server}/mcp/a"
    token = (await host.sign_in())["access_token"]

    hosts = [await proxy.host(route, token=token) for route in ("a", "b", "calendar", None)]

    assert [(await each.request("tools/list")).status for each in hosts] == [200, 401, 401, 401]
