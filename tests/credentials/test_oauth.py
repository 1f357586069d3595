"""Each caller reaches an OAuth upstream as themselves."""

import asyncio
from urllib.parse import parse_qsl, urlsplit

import pytest

from fixtures.authorizer import Authorizer
from pratique.core.refusals import Refusal
from pratique.credentials import credentials, service
from pratique.manage import logins
from pratique.manage.check import check
from tests.harness.browser import Browser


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


async def log_in(proxy, person="maintainer"):
    visits = []
    show = lambda url: visits.append(asyncio.create_task(Browser(person=person).open(url)))  # noqa: E731
    try:
        await logins.login(await proxy.services(), "notes", 0, show)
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
    stored = b"".join(file.read_bytes() for file in proxy.root.rglob("*") if file.is_file())
    assert notes.calls[-1].token.encode() not in stored

    assert "1 caller" in (await proxy.cli("logout", "notes")).succeeded().stdout
    assert (await proxy.call("notes", "echo", text="x")).refusal == "login-required"
    assert len(vendor.revoked) == 1


async def test_two_callers_sign_in_by_their_links(proxy, notes, vendor, team, era):
    hosts = {person: await team(person, revision=era) for person in ("alice", "bob")}
    assert "echo" in await hosts["alice"].tool_names(), "the approved tools are listed before the sign-in"

    for person, host in hosts.items():
        assert "Signed in to notes" in (await Browser(person=person).open(await link_for(host)))[1]
    for person, host in hosts.items():
        assert (await host.call("echo", text="x")).refusal is None
        assert seen_as(notes, vendor) == person


async def test_a_host_that_can_open_links_is_asked_to_and_the_call_goes_on(proxy, notes, vendor, team, era):
    await proxy.configure(approvals={"wait": "20s"})
    visits = []

    def answer(method, params):
        visits.append(asyncio.create_task(Browser(person="alice").open(params["url"])))
        return {"action": "accept"}

    host = await team("alice", revision=era, capabilities={"elicitation": {"url": {}}}, answer=answer)

    assert (await host.call("echo", text="x")).refusal is None
    assert seen_as(notes, vendor) == "alice" and (await visits[0])[0] == 200


async def test_a_link_that_is_passed_on_signs_nobody_in(proxy, notes, vendor, authorizer, team):
    mallory = await team("mallory")
    link, asked = await link_for(mallory), len(vendor.grants)

    status, page = await Browser(person="alice").open(link)
    assert status == 403 and "made for somebody else" in page

    own = Browser(person="mallory")
    back = await own.open(link, until="callback")
    at_vendor = await own.open(back, until="authorize")
    assert (await Browser(person="alice").open(at_vendor))[0] == 403, "the second half is bound to the first's browser"
    assert len(vendor.grants) == asked
    assert (await mallory.call("echo", text="x")).refusal == "login-required"
    assert (await own.open(link[:-3] + "AAA"))[0] == 404


async def test_an_id_token_of_another_sign_in_is_refused(proxy, notes, authorizer, team):
    authorizer.people["alice"] = {"nonce": "from another sign-in"}

    assert (await Browser(person="alice").open(await link_for(await team("alice"))))[0] == 403


async def test_a_caller_with_the_proxys_own_token_shows_it_at_the_link(proxy, notes, vendor, team):
    await proxy.configure(auth={"tokens": True})
    alice, bob = [(await proxy.cli("token", "issue", each)).stdout.strip() for each in ("alice", "bob")]
    host = await proxy.host("notes", token=alice)
    link = await link_for(host)

    assert (await Browser(person="bob").open(link, {"token": bob}))[0] == 403
    assert (await Browser(person="al").open(link, {"token": alice}))[0] == 200
    await host.call("echo", text="x")
    assert seen_as(notes, vendor) == "al"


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


async def test_a_refused_token_is_refreshed_and_a_dead_grant_asks_for_a_sign_in(proxy, notes, vendor):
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


async def test_a_service_that_registers_nobody_gets_advice_and_takes_ones_own_app(proxy, notes, vendor):
    vendor.metadata["registration_endpoint"] = None
    with pytest.raises(Refusal, match=r"register an OAuth app.*personal token"):
        await log_in(proxy)
    assert "personal token" in str([each.problems for each in (await check(await proxy.services())).checks])

    own = {"client_id": "mine", "client_secret": "s3cret", "client_auth": "post", "token_url": vendor.token_url}
    await proxy.change("notes", credential={"type": "oauth", "authorization_url": f"{vendor.url}/authorize", **own})
    await log_in(proxy)

    assert (vendor.grants[0]["client_id"], vendor.grants[0]["client_secret"]) == ("mine", "s3cret")


async def test_a_metadata_document_is_preferred_to_registering(proxy, notes, vendor, authorizer):
    vendor.metadata["client_id_metadata_document_supported"] = True
    await proxy.trust(authorizer)
    await proxy.configure(public_url="https://gate.example.com")
    live = (await proxy.start()).runtime.live

    url, _ = await live.oauth.begin(
        "notes", live.gates.release.settings.upstreams["notes"], "https://gate.example.com/login/callback"
    )
    _, document = await Browser().open(proxy.server.url + service.CLIENT_DOCUMENT)

    asked = dict(parse_qsl(urlsplit(url).query))
    assert f'"client_id":"{asked["client_id"]}"' in document and asked["redirect_uri"] in document
    assert vendor.registered == []
