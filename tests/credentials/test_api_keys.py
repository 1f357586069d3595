"""Each person enters their own key for a service with no OAuth, and no model ever sees it."""

import re

import pytest

from pratique.credentials import credentials
from tests.harness.browser import Browser
from tests.harness.sql import bytes_on_disk

KEYS = {"alice": "key-of-alice-4f2a9c", "bob": "key-of-bob-77d01e"}


@pytest.fixture(autouse=True)
def no_delay(monkeypatch):
    monkeypatch.setattr(credentials, "LOGOUT_DELAY", 0)


@pytest.fixture
async def team(proxy, calendar, authorizer):
    await proxy.approve("calendar")
    await proxy.trust(authorizer, sign_in={"client_id": "pratique"})
    await proxy.change("calendar", credential={"type": "api_key", "help": "See <b>Settings</b>."})
    calendar.token = lambda token: token in KEYS.values()
    return {
        person: await proxy.host("calendar", token=await proxy.token("calendar", person))
        for person in KEYS
    }


async def link_for(host):
    reply = await host.call("echo", text="x")
    assert reply.refusal == "login-required", reply.text
    return reply.refusal_details["login_url"]


async def form_at(link, browser):
    """The URL to which the page posts, and its hidden field."""
    _, page = await browser.open(link)
    assert "See &lt;b&gt;Settings" in page
    action, form = re.search(
        r'action="([^"]+)".*?name="form"[^>]*value="([^"]+)"', page, re.S
    ).groups()
    return link.partition("/login/")[0] + action, {"form": form}


async def enter(link, person, key):
    browser = Browser(person=person)
    url, hidden = await form_at(link, browser)
    return await browser.open(url, {**hidden, "key": key})


async def test_each_caller_reaches_the_upstream_with_their_own_key(proxy, calendar, team):
    assert "echo" in await team["alice"].tool_names()
    for person, host in team.items():
        assert (await enter(await link_for(host), person, f" {KEYS[person]}\n"))[0] == 200
        assert KEYS[person] not in (await host.call("echo", text=KEYS[person])).text

    assert [call.token for call in calendar.calls] == list(KEYS.values())
    assert not any(key.encode() in bytes_on_disk(proxy.root) for key in KEYS.values())


async def test_a_key_is_taken_only_from_its_person_on_the_page_they_were_given(proxy, team):
    link, alice = await link_for(team["alice"]), Browser(person="alice")
    url, hidden = await form_at(link, alice)
    key = {"key": KEYS["bob"]}

    assert "somebody else" in (await Browser(person="bob").open(link))[1]
    assert (await Browser(person="bob").open(url, hidden | key))[0] == 403
    assert (await alice.open(url, {"form": "guessed", **key}))[0] == 403
    assert (await alice.open(url, {**hidden, "key": "two\r\nlines: here"}))[0] == 400
    await proxy.change("calendar", url=proxy.settings["upstreams"]["calendar"]["url"] + "?moved")
    assert (await alice.open(url, hidden | key))[0] == 403
    assert not await proxy.records(subject="alice", kind="act")


async def test_a_key_that_the_upstream_refuses_can_be_replaced(team):
    alice = team["alice"]
    await enter(await link_for(alice), "alice", "a-mistyped-key")
    refused = await alice.call("echo", text="x")
    assert refused.refusal == "credential-refused" and "another API key" in refused.text

    await enter(await link_for(alice), "alice", KEYS["alice"])

    assert (await alice.call("echo", text="x")).text == "x"


async def test_a_key_is_not_sent_once_the_credential_has_another_type(proxy, calendar, team):
    await enter(await link_for(team["alice"]), "alice", KEYS["alice"])
    await proxy.change("calendar", credential={"type": "oauth"})

    assert await link_for(team["alice"])
    assert calendar.calls == []


@pytest.mark.slow
async def test_the_local_user_enters_a_key_on_the_command_line(proxy, calendar):
    await proxy.change("calendar", credential={"type": "api_key", "header": "X-Api-Key"})
    assert (await proxy.cli("login", "calendar", input="short\n")).status == 1

    done = (await proxy.cli("login", "calendar", input=KEYS["alice"] + "\n")).succeeded()
    await proxy.approve("calendar")
    await proxy.call("calendar", "echo", text="x")

    headers = calendar.calls[-1].headers
    assert headers["x-api-key"] == KEYS["alice"] not in done.stdout
    assert "authorization" not in headers
    (await proxy.cli("logout", "calendar")).succeeded()
    assert "pratique login calendar" in (await proxy.call("calendar", "echo", text="x")).text
