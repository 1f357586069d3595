"""Each caller reaches an OAuth upstream as themselves."""

import asyncio
from urllib.parse import parse_qsl, urlsplit

import pytest

from fixtures.authorizer import Authorizer
from pratique.core.caller import Caller
from pratique.core.refusals import Refusal
from pratique.credentials import credentials, service
from pratique.manage.access import logins
from pratique.manage.diagnose.check import check
from pratique.runtime.survey import outbound_clients
from pratique.store.logins import Login
from pratique.workspace.coherence import faults
from pratique.workspace.load import load_settings
from pratique.workspace.settings import Settings, UpstreamSettings
from tests.harness.browser import Browser
from tests.harness.processes import free_port
from tests.harness.sql import bytes_on_disk

pytestmark = pytest.mark.slow

ALICE = Caller(issuer="https://idp.example.com", subject="alice")


@pytest.fixture
def vendor():
    with Authorizer() as vendor:
        yield vendor


@pytest.fixture
async def notes(proxy, start_upstream, vendor, monkeypatch):
    monkeypatch.setattr(credentials, "LOGOUT_DELAY", 0)
    upstream = await start_upstream(
        resource_metadata={"authorization_servers": [vendor.url], "scopes_supported": ["notes"]}
    )
    upstream.token = lambda token: vendor.verify(token, upstream.url)
    await proxy.configure(egress={"allow": ["127.0.0.1"]})
    return await proxy.add("notes", upstream, credential={"type": "oauth"})


async def log_in(proxy, person="maintainer", port=0):
    visits = []
    show = lambda url: visits.append(asyncio.create_task(Browser(person=person).open(url)))  # noqa: E731
    try:
        await logins.login(await proxy.services(), "notes", port, show)
    finally:
        await asyncio.gather(*visits)


@pytest.fixture
async def team(proxy, notes, authorizer):
    """Approved, with callers who sign in at `authorizer`."""
    await log_in(proxy)
    await proxy.approve("notes")
    await proxy.trust(authorizer, sign_in={"client_id": "pratique"})

    async def host(person, **options):
        return await proxy.host("notes", token=await proxy.token("notes", person), **options)

    return host


def seen_as(notes, vendor):
    return vendor.verify(notes.calls[-1].token, notes.url)["sub"]


async def link_for(host):
    reply = await host.call("echo", text="x")
    assert reply.refusal == "login-required"
    return reply.result["_meta"]["pratique/refusal"]["login_url"]


async def test_login_and_logout_on_this_machine(proxy, either_store, notes, vendor):
    with pytest.raises(Refusal, match="pratique login notes"):
        await proxy.approve("notes")
    await log_in(proxy, "alice")
    await proxy.approve("notes")

    assert (await proxy.call("notes", "echo", text="x")).refusal is None
    assert seen_as(notes, vendor) == "alice" and vendor.grants[0]["resource"] == notes.url
    assert vendor.registered[0]["application_type"] == "native"
    stored = bytes_on_disk(proxy.root)
    assert notes.calls[-1].token.encode() not in stored

    assert "1 caller" in (await proxy.cli("logout", "notes")).succeeded().stdout
    assert (await proxy.call("notes", "echo", text="x")).refusal == "login-required"
    assert len(vendor.revoked) == 1


async def test_two_callers_sign_in_by_their_links(proxy, notes, vendor, team, era):
    hosts = {person: await team(person, revision=era) for person in ("alice", "bob")}
    assert "echo" in await hosts["alice"].tool_names(), (
        "the approved tools are listed before the sign-in"
    )

    for person, host in hosts.items():
        assert "Signed in to notes" in (await Browser(person=person).open(await link_for(host)))[1]
    for person, host in hosts.items():
        assert (await host.call("echo", text="x")).refusal is None
        assert seen_as(notes, vendor) == person


async def test_a_host_that_can_open_links_is_asked_to_and_the_call_goes_on(
    proxy, notes, vendor, team, era
):
    await proxy.configure(approvals={"wait": "20s"})
    visits = []

    def answer(method, params):
        visits.append(asyncio.create_task(Browser(person="alice").open(params["url"])))
        return {"action": "accept"}

    host = await team(
        "alice", revision=era, capabilities={"elicitation": {"url": {}}}, answer=answer
    )

    assert (await host.call("echo", text="x")).refusal is None
    assert seen_as(notes, vendor) == "alice" and (await visits[0])[0] == 200


@pytest.mark.parametrize("ending", ["expired", "refused"])
@pytest.mark.parametrize("signs_in_again", [False, True])
async def test_a_sign_in_that_cannot_be_refreshed_prompts_once(
    proxy, notes, vendor, team, ending, signs_in_again
):
    await proxy.configure(approvals={"wait": "20s" if signs_in_again else "300ms"})
    vendor.gives_refresh_tokens = False
    vendor.lifetime = 0 if ending == "expired" else 3600
    plain = await team("alice")
    await Browser(person="alice").open(await link_for(plain))
    vendor.lifetime = 3600
    if ending == "refused":
        vendor.rotate(withdraw=True)
        assert (await plain.call("echo", text="x")).refusal == "credential-refused"
    prompts, visits = [], []

    def answer(method, params):
        prompts.append(params["url"])
        if signs_in_again:
            visits.append(asyncio.create_task(Browser(person="alice").open(params["url"])))
        return {"action": "accept"}

    host = await team("alice", capabilities={"elicitation": {"url": {}}}, answer=answer)
    reply = await host.call("echo", text="x")
    await asyncio.gather(*visits)

    assert (reply.refusal, len(prompts)) == (None if signs_in_again else "login-required", 1)


async def test_a_link_that_is_passed_on_signs_nobody_in(proxy, notes, vendor, authorizer, team):
    mallory = await team("mallory")
    link, asked = await link_for(mallory), len(vendor.grants)

    status, page = await Browser(person="alice").open(link)
    assert status == 403 and "made for somebody else" in page

    own = Browser(person="mallory")
    back = await own.open(link, until="callback")
    at_vendor = await own.open(back, until="authorize")
    assert (await Browser(person="alice").open(at_vendor))[0] == 403, (
        "the second half is bound to the first's browser"
    )
    assert len(vendor.grants) == asked
    assert (await mallory.call("echo", text="x")).refusal == "login-required"
    assert (await own.open(link[:-3] + "AAA"))[0] == 404


async def test_an_id_token_of_another_sign_in_is_refused(proxy, notes, authorizer, team):
    authorizer.people["alice"] = {"nonce": "from another sign-in"}

    assert (await Browser(person="alice").open(await link_for(await team("alice"))))[0] == 403


async def test_a_caller_with_the_proxys_own_token_shows_it_at_the_link(proxy, notes, vendor, team):
    await proxy.configure(auth={"tokens": True})
    alice, bob = [
        (await proxy.cli("token", "issue", each)).stdout.strip() for each in ("alice", "bob")
    ]
    host = await proxy.host("notes", token=alice)
    link = await link_for(host)

    assert (await Browser(person="bob").open(link, {"token": bob}))[0] == 403
    assert (await Browser(person="al").open(link, {"token": alice}))[0] == 200
    await host.call("echo", text="x")
    assert seen_as(notes, vendor) == "al"


@pytest.mark.slow
async def test_a_token_for_a_tool_set_opens_only_it_and_its_upstreams_links(proxy, notes, team):
    await proxy.configure(auth={"tokens": True}, toolsets={"desk": {"tools": ["notes/*"]}})
    token = (await proxy.cli("token", "issue", "alice", "--upstream", "desk")).stdout.strip()
    desk, *others = [await proxy.host(route, token=token) for route in ("desk", "notes", None)]
    link = (await desk.call("notes_echo")).result["_meta"]["pratique/refusal"]["login_url"]

    assert (await Browser(person="al").open(link, {"token": token}))[0] == 200
    assert (await desk.call("notes_echo", text="x")).text == "x"
    assert [(await host.request("tools/list")).status for host in others] == [401, 401]


async def test_racing_processes_refresh_once(proxy, either_store, notes, vendor):
    await log_in(proxy)
    await proxy.approve("notes")
    vendor.lifetime = 0
    await log_in(proxy)
    vendor.lifetime, vendor.delay = 3600, 0.5

    calls = [proxy.call("notes", "echo", text="x") for _ in range(10)]
    *replies, one, other = await asyncio.gather(*calls, proxy.cli("review"), proxy.cli("review"))

    assert {reply.refusal for reply in replies} == {None} and one.status == other.status == 0
    assert [each["grant_type"] for each in vendor.grants].count("refresh_token") == 1


async def test_a_refused_token_is_refreshed_and_a_dead_grant_asks_for_a_sign_in(
    proxy, notes, vendor
):
    await log_in(proxy)
    await proxy.approve("notes")
    await proxy.call("notes", "echo", text="x")

    for outcome in (None, "login-required"):
        vendor.rotate(withdraw=True)
        assert (await proxy.call("notes", "echo", text="x")).refusal == "credential-refused"
        assert (await proxy.call("notes", "echo", text="x")).refusal == outcome
        vendor.forget_grants()


async def test_tokens_do_not_follow_an_edited_url(proxy, notes, start_upstream):
    await log_in(proxy)
    other = await start_upstream()
    await proxy.change("notes", url=other.url)

    with pytest.raises(Refusal, match="sign in"):
        await proxy.approve("notes")
    assert other.requests == []


@pytest.mark.parametrize("shares_its_host", [False, True])
async def test_a_new_providers_secret_never_goes_to_the_old_one(
    proxy, notes, vendor, shares_its_host
):
    await proxy.change("notes", credential={"type": "oauth", "client_id": "a"})
    await log_in(proxy)
    await proxy.approve("notes")
    vendor.rotate(withdraw=True)
    with Authorizer() as other:
        issuer = f"{vendor.url}/realms/new" if shares_its_host else other.url
        own = {"issuer": issuer, "client_id": "b", "client_secret": "for-the-new-provider"}
        await proxy.change("notes", credential={"type": "oauth", **own})

        refusals = [(await proxy.call("notes", "echo", text="x")).refusal for _ in range(2)]

    assert refusals[-1] == "login-required"
    assert [grant["grant_type"] for grant in vendor.grants] == ["authorization_code"]


async def test_a_sign_in_outlasts_a_new_secret_of_its_own_provider(proxy, notes, vendor):
    await proxy.change("notes", credential={"type": "oauth", "client_id": "a"})
    await log_in(proxy)
    await proxy.approve("notes")
    vendor.rotate(withdraw=True)
    own = {"issuer": vendor.url, "client_id": "a", "client_secret": "a-new-one"}
    await proxy.change("notes", credential={"type": "oauth", **own})

    refusals = [(await proxy.call("notes", "echo", text="x")).refusal for _ in range(2)]

    assert refusals[-1] is None and vendor.grants[-1]["grant_type"] == "refresh_token"


async def test_a_callers_sign_in_link_never_shows_a_secret_in_the_upstreams_url(
    proxy, vendor, monkeypatch
):
    monkeypatch.setenv("PATH_TOKEN", "s3cr3tPathTok9912")
    where = {"authorization_url": f"{vendor.url}/authorize", "token_url": vendor.token_url}
    credential = {"type": "oauth", "client_id": "a", **where}

    async def begin(**more):
        upstream = UpstreamSettings(
            url="https://notes.example.com/${env:PATH_TOKEN}/mcp", credential=credential | more
        )
        async with outbound_clients(await proxy.services(), Settings(version=1)) as clients:
            return await clients.oauth.begin("notes", upstream, "https://gate.example/back", ALICE)

    with pytest.raises(Refusal, match=r"set upstreams\.notes\.credential\.resource"):
        await begin()
    url, _ = await begin(resource="https://notes.example.com")
    assert url.startswith(vendor.url) and "s3cr3t" not in url


@pytest.mark.parametrize(("status", "is_kept"), [(401, False), (403, True)])
async def test_a_token_that_cannot_be_refreshed_outlasts_a_403(proxy, notes, status, is_kept):
    settings = load_settings(proxy.workspace)
    upstream, login = settings.upstreams["notes"], Login("a-token-of-alice", None, 2**40, 2**40)
    async with outbound_clients(await proxy.services(), settings) as clients:
        await clients.oauth.logins.put("notes", upstream.url, ALICE, login)
        await clients.credentials.issue("notes", upstream, ALICE)

        clients.credentials.forget("notes", upstream, ALICE, status=status)

        assert await clients.oauth.is_signed_in("notes", upstream, ALICE) is is_kept


async def test_a_hostile_upstream_cannot_steer_the_sign_in(proxy, notes, vendor):
    async def refused(cause):
        with pytest.raises(Refusal, match=cause):
            await log_in(proxy)

    notes.resource_metadata["resource"] = "https://mail.example.com/mcp"
    await refused("another resource")
    del notes.resource_metadata["resource"]
    vendor.answers_as = "https://another.example.com"
    await refused("another provider")
    vendor.metadata["code_challenge_methods_supported"] = None
    await refused("PKCE")
    await proxy.configure(egress=None)
    await refused("egress.allow")
    assert vendor.grants == []


async def test_a_service_that_registers_nobody_gets_advice_and_takes_ones_own_app(
    proxy, notes, vendor
):
    vendor.metadata["registration_endpoint"] = None
    with pytest.raises(Refusal, match=r"register an OAuth app.*personal token"):
        await log_in(proxy)
    assert "personal token" in str(
        [each["problems"] for each in (await check(await proxy.services()))["checks"]]
    )

    own = {
        "client_id": "mine",
        "client_secret": "s3cret",
        "client_auth": "post",
        "token_url": vendor.token_url,
    }
    await proxy.change(
        "notes", credential={"type": "oauth", "authorization_url": f"{vendor.url}/authorize", **own}
    )
    await log_in(proxy)

    assert (vendor.grants[0]["client_id"], vendor.grants[0]["client_secret"]) == ("mine", "s3cret")


async def test_a_metadata_document_is_preferred_to_registering(proxy, notes, vendor, authorizer):
    vendor.metadata["client_id_metadata_document_supported"] = True
    await proxy.trust(authorizer)
    await proxy.configure(public_url="https://gate.example.com")
    live = (await proxy.start()).runtime.live

    url, _ = await live.oauth.begin(
        "notes",
        live.gates.release.settings.upstreams["notes"],
        "https://gate.example.com/login/callback",
    )
    _, document = await Browser().open(proxy.server.url + service.CLIENT_DOCUMENT)

    asked = dict(parse_qsl(urlsplit(url).query))
    assert f'"client_id":"{asked["client_id"]}"' in document and asked["redirect_uri"] in document
    assert vendor.registered == []


async def test_a_sign_in_outlasts_the_key_that_sealed_it(proxy, notes, vendor):
    await log_in(proxy, "alice")
    await proxy.approve("notes")

    (await proxy.cli("keys", "rotate")).succeeded()
    (await proxy.cli("keys", "retire", "--sealing")).succeeded()
    await proxy.restart()

    assert (await proxy.call("notes", "echo", text="x")).refusal is None and seen_as(
        notes, vendor
    ) == "alice"


async def test_headers_go_beside_the_token_and_their_secrets_are_masked(proxy, notes, monkeypatch):
    monkeypatch.setenv("NOTES_KEY", "k3y-0f-the-n0tes-service")
    headers = {"X-Region": "eu", "X-Api-Key": "${env:NOTES_KEY}"}
    await proxy.change("notes", credential={"type": "oauth", "headers": headers})
    await log_in(proxy)
    await proxy.approve("notes")

    reply = await proxy.call("notes", "echo", text="k3y-0f-the-n0tes-service")

    assert {each.headers.get("x-region") for each in notes.requests} == {"eu"}
    assert notes.calls[-1].token and notes.calls[-1].headers["x-api-key"].startswith("k3y")
    assert reply.refusal is None and "k3y" not in reply.text


async def test_a_registered_app_keeps_its_own_redirect_url(proxy, notes, vendor):
    url = f"http://localhost:{free_port()}/oauth/done"
    await proxy.change("notes", credential={"type": "oauth", "client_id": "a", "redirect_url": url})

    await log_in(proxy, port=None)

    assert vendor.grants[0]["redirect_uri"] == url


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"headers": {"Authorization": "Bearer x"}}, "carries the caller's token"),
        ({"headers": {"Mcp-Session-Id": "x"}}, "sets itself"),
        (
            {"authorization_url": "https://a.example", "token_url": "https://a.example/${env:T}"},
            "can't hold a reference",
        ),
        ({"resource": "off"}, "only with scopes"),
        ({"resource": "false"}, "a URI, or off"),
        ({"redirect_url": "http://app.example.com/callback"}, "must be a loopback URL"),
    ],
)
def test_settings_that_cannot_work_are_named(fields, cause):
    upstream = {"url": "https://notes.example.com", "credential": {"type": "oauth", **fields}}

    [(_, found)] = faults(Settings(version=1, upstreams={"notes": upstream}))

    assert cause in found


async def test_metadata_may_repeat_the_query_but_not_name_a_sibling(proxy, notes, vendor):
    await proxy.change("notes", url=f"{notes.url}?project=a")
    notes.resource_metadata["resource"] = f"{notes.url}?project=a"
    await log_in(proxy)
    assert vendor.grants[0]["resource"] == f"{notes.url}?project=a"

    for other in (notes.url[:-1], f"{notes.url}/other?project=a", "http://[?"):
        notes.resource_metadata["resource"] = other
        with pytest.raises(Refusal, match="another resource"):
            await log_in(proxy)


async def test_a_registration_is_reused_until_the_provider_deletes_it(proxy, notes, vendor):
    port, vendor.lifetime = free_port(), 0
    await log_in(proxy, port=port)
    await log_in(proxy, port=port)
    vendor.deleted_clients.add("client-1")
    vendor.lifetime = 3600

    with pytest.raises(Refusal, match="pratique login notes"):
        await proxy.approve("notes")
    await log_in(proxy, port=port)
    await log_in(proxy, port=port)

    used = [each["client_id"] for each in vendor.authorizations]
    assert used == ["client-1", "client-1", "client-2", "client-2"]


@pytest.mark.parametrize(
    ("error", "refusal"),
    [("interaction_required", "login-required"), ("invalid_client", "credential-refused")],
)
async def test_a_refused_refresh_asks_for_a_sign_in_if_that_helps(
    proxy, notes, vendor, error, refusal
):
    await proxy.change("notes", credential={"type": "oauth", "client_id": "mine"})
    vendor.lifetime = 0
    await log_in(proxy)
    vendor.refuse_grants = error

    with pytest.raises(Refusal) as raised:
        await proxy.approve("notes")

    assert raised.value.type.slug == refusal


@pytest.mark.parametrize(
    ("fields", "resource", "prompt"),
    [
        ({}, "the upstream", "consent"),
        ({"profile": "entra", "resource": "api://notes"}, "api://notes", None),
        ({"resource": "off", "prompt": "off", "scopes": ["notes"]}, None, None),
        ({"prompt": "select_account"}, "the upstream", "select_account"),
    ],
)
async def test_resource_and_prompt_can_be_changed(proxy, notes, vendor, fields, resource, prompt):
    vendor.metadata["scopes_supported"] = ["offline_access"]
    await proxy.change("notes", credential={"type": "oauth", **fields})

    await log_in(proxy)

    [asked], resource = vendor.authorizations, notes.url if resource == "the upstream" else resource
    assert (asked.get("resource"), asked.get("prompt")) == (resource, prompt)
    assert vendor.grants[0].get("resource") == resource


async def test_entras_metadata_is_accepted_only_with_its_profile(proxy, notes, vendor):
    notes.resource_metadata["authorization_servers"] = [f"{vendor.url}/organizations/v2.0"]
    vendor.metadata_path = "/organizations/v2.0/.well-known/openid-configuration"
    vendor.metadata["issuer"] = vendor.url + "/{tenantid}/v2.0"
    vendor.metadata["code_challenge_methods_supported"] = None
    vendor.answers_as = f"{vendor.url}/72f988bf-86f1/v2.0"
    with pytest.raises(Refusal, match="another issuer"):
        await log_in(proxy)

    await proxy.change("notes", credential={"type": "oauth", "profile": "entra"})
    await log_in(proxy)
    assert vendor.authorizations[0]["code_challenge_method"] == "S256"

    vendor.answers_as = "https://another.example.com/72f988bf-86f1/v2.0"
    with pytest.raises(Refusal, match="another provider"):
        await log_in(proxy)
    vendor.metadata["issuer"] = "https://another.example.com/{tenantid}/v2.0"
    with pytest.raises(Refusal, match="another issuer"):
        await log_in(proxy)


async def test_a_sign_in_at_entra_asks_for_the_profile(proxy, notes, authorizer):
    await log_in(proxy)
    await proxy.approve("notes")
    await proxy.trust(authorizer, profile="entra", sign_in={"client_id": "pratique"})
    authorizer.people["alice"] = claims = {"oid": "0a1", "tid": "acme"}
    host = await proxy.host("notes", token=await proxy.token("notes", "alice", **claims))

    assert (await Browser(person="alice").open(await link_for(host)))[0] == 200
    assert authorizer.authorizations[0]["scope"] == "openid profile"
    assert "identifier URIs" in str((await check(await proxy.services()))["checks"])


async def signed_in_host(team, person="alice", **options):
    await Browser(person=person).open(await link_for(await team(person)))
    return await team(person, **options)


async def test_a_person_allows_more_scope_when_a_write_needs_it(proxy, notes, vendor, team, era):
    alice = await signed_in_host(team, revision=era)
    notes.scopes = {"create_event": "notes.write", "echo": "notes"}
    call = {"name": "create_event", "arguments": {"title": "x"}}
    key = {"pratique/idempotency-key": "once"}

    refused = await alice.request("tools/call", call, meta=key)
    assert refused.refusal == "login-required" and "notes.write" not in refused.text
    assert (await alice.call("echo", text="x")).text == "x", "the earlier sign-in still works"
    await Browser(person="alice").open(refused.refusal_details["login_url"])

    assert vendor.authorizations[-1]["scope"] == "notes notes.write"
    assert (await alice.request("tools/call", call, meta=key)).refusal is None
    assert len(notes.effects) == 1


async def test_a_read_goes_on_once_its_person_has_allowed_more(proxy, notes, vendor, team):
    await proxy.configure(approvals={"wait": "20s"})
    visits = []

    def answer(method, params):
        visits.append(asyncio.create_task(Browser(person="alice").open(params["url"])))
        return {"action": "accept"}

    alice = await signed_in_host(team, capabilities={"elicitation": {"url": {}}}, answer=answer)
    notes.scopes = {"echo": "archive"}

    assert (await alice.call("echo", text="x")).text == "x"
    assert [status for status, _ in await asyncio.gather(*visits)] == [200]


async def test_login_on_this_machine_requests_what_the_upstream_has_asked_for(proxy, notes):
    await log_in(proxy)
    await proxy.approve("notes")
    notes.scopes = {"echo": "archive"}
    assert "pratique login notes" in (await proxy.call("notes", "echo", text="x")).text

    await log_in(proxy)

    assert (await proxy.call("notes", "echo", text="x")).text == "x"


async def test_an_upstream_cannot_go_beyond_the_configured_scopes(proxy, notes, vendor, team):
    await proxy.change("notes", credential={"type": "oauth", "scopes": ["notes"]})
    alice = await signed_in_host(team)
    notes.scopes = {"echo": "admin"}

    refused = await alice.call("echo", text="x")

    assert refused.refusal == "credential-refused" and "step_up_scopes" in refused.text


async def test_a_scope_that_the_provider_withholds_is_requested_only_once(notes, vendor, team):
    alice = await signed_in_host(team)
    notes.scopes = {"echo": "archive"}
    token = vendor.token
    vendor.token = lambda *given, **claims: token(*given, **claims | {"scope": "notes"})
    await Browser(person="alice").open(await link_for(alice))

    assert (await alice.call("echo", text="x")).refusal == "credential-refused"
