"""Who gets into the console, and what its API does."""

import csv
import io
import json
import re

import aiohttp
import pytest

from pratique.console import passes
from pratique.console.api import ENDPOINTS
from tests.harness.browser import Browser

pytestmark = pytest.mark.slow

PATHS = [(each.method, re.sub("NAME|ID", "calendar", each.path)) for each in ENDPOINTS] + [
    ("GET", "/export.csv")
]


async def csrf_of(browser, url):
    return re.search(r'name="csrf" value="(\w+)"', (await browser.open(url))[1])[1]


async def test_nothing_is_served_to_a_stranger_or_for_a_hosts_token(proxy, calendar, provider):
    await proxy.configure(
        auth={"tokens": True, "issuers": [{"issuer": provider.url, "audiences": ["gate"]}]}
    )
    url = (await proxy.start()).admin_url
    own = (await proxy.cli("token", "issue", "alice")).stdout.strip()
    link = (await proxy.console_link()).rpartition("=")[2]

    async with aiohttp.ClientSession() as http:
        for token in (None, own, provider.token("alice", ["gate", url]), link):
            for method, path in PATHS:
                for prefix in ("", "/api/v1"):
                    headers = {"authorization": f"Bearer {token}"} if token else {}
                    async with http.request(method, url + prefix + path, headers=headers) as answer:
                        assert answer.status == 401, (token, prefix + path)
        async with http.get(f"{proxy.server.url}/api/v1/overview") as answer:
            assert answer.status == 404


async def test_the_link_that_serve_prints_works_once_and_signing_out_ends_the_session(
    either_store, proxy
):
    served = await proxy.serve()
    link = (await proxy.cli("console")).stdout.strip()
    printed, browser = re.search(r"http\S+/enter\S+", served.output)[0], Browser()
    url = link.partition("/enter")[0]

    assert [(await each.open(printed))[0] for each in (browser, Browser())] == [200, 403]
    thief = Browser(**{cookie.key: cookie.value for cookie in browser.jar})
    thief.tokens |= browser.tokens
    assert "Sign out" in (await thief.open(url))[1]
    await browser.open(f"{url}/sign-out", {"csrf": await csrf_of(browser, url)})
    assert [(await thief.open(url))[0], (await thief.open(link))[0]] == [401, 200]
    (await proxy.cli("console", "--sign-out-all")).succeeded()
    assert (await thief.open(url))[0] == 401


async def test_unknown_routes_and_failures_are_refused_with_the_security_headers(
    proxy, monkeypatch
):
    url = (await proxy.start()).admin_url
    token = await passes.issue(await proxy.services(), "token", {"name": "al", "role": "VIEWER"})
    signed_in = {"authorization": f"Bearer {token}"}

    def fail(*_):
        raise RuntimeError("a secret detail")

    monkeypatch.setattr("pratique.console.overview.traffic", fail)
    for method, path, headers, status in (
        ("GET", "/nothing", {}, 401),
        ("GET", "/api/v1/nothing", {}, 401),
        ("GET", "/nothing", signed_in, 404),
        ("GET", "/approvals/", signed_in, 404),
        ("GET", "/api/v1/approvals/x/grant", signed_in, 404),
        ("PUT", "/api/v1/policy", signed_in, 404),
        ("GET", "/static/%2e%2e%2fapp.py", signed_in, 404),
        ("GET", "/overview", signed_in, 500),
        ("GET", "/api/v1/overview", signed_in, 500),
    ):
        async with aiohttp.request(method, url + path, headers=headers) as answer:
            assert answer.status == status, path
            assert "default-src 'none'" in answer.headers["content-security-policy"]
            assert "a secret detail" not in await answer.text()
    for path in ("/policy", "/api/v1/policy"):
        large = {"text": "x" * (1 << 20)}
        async with aiohttp.request("POST", url + path, headers=signed_in, json=large) as answer:
            assert answer.status == 413


async def test_a_preview_of_a_link_does_not_use_it_up(proxy):
    link = await proxy.console_link()

    async with aiohttp.request("HEAD", link) as answer:
        assert "set-cookie" not in answer.headers
    assert (await Browser().open(link))[0] == 200


async def test_another_page_can_not_act_in_a_session(proxy, calendar):
    await proxy.approve("calendar")
    approval = (await proxy.call("calendar", "delete_event", title="x")).refusal_details[
        "approval_id"
    ]
    url, browser = proxy.server.admin_url, Browser()
    await browser.open(await proxy.console_link())
    grant, csrf = f"/approvals/{approval}/grant", await csrf_of(browser, url)

    async with aiohttp.ClientSession(cookie_jar=browser.jar) as http:
        for path, form, origin in (
            (grant, "é", url),
            (grant, csrf, "http://127.0.0.1:1"),
            (f"/api/v1{grant}", "", url),
        ):
            async with http.post(
                url + path, data={"csrf": form}, headers={"origin": origin}
            ) as answer:
                assert answer.status == 403
        async with http.get(url) as answer:
            assert "default-src 'none'" in answer.headers["content-security-policy"]

    assert await proxy.pending() == approval
    assert "Granted." in (await browser.open(url + grant, {"csrf": csrf}))[1]


@pytest.mark.parametrize(
    ("origin", "status"),
    [
        ("https://console.example.com", 200),
        ("https://localhost:8751", 401),
        ("https://127.0.0.1:8751", 401),
    ],
)
async def test_the_cookie_alone_reads_only_at_a_name_of_its_own(proxy, authorizer, origin, status):
    await proxy.trust(authorizer, sign_in={"client_id": "pratique"})
    await proxy.configure(console={"url": origin, "issuer": authorizer.url})
    link, headers = await proxy.console_link(), {"host": origin.removeprefix("https://")}

    async with aiohttp.request("GET", link, headers=headers, allow_redirects=False) as answer:
        headers["cookie"] = answer.headers["set-cookie"].partition(";")[0]
    async with aiohttp.request(
        "GET", f"{proxy.server.admin_url}/api/v1/approvals", headers=headers
    ) as answer:
        assert answer.status == status


async def test_each_role_may_do_only_its_part(proxy, calendar):
    for role, expected in (("VIEWER", 8), ("APPROVER", 4), ("MAINTAINER", 0)):
        posts = [
            (await proxy.api(path, {}, role=role))[0] for method, path in PATHS if method == "POST"
        ]
        assert posts.count(403) == expected and 500 not in posts


async def test_a_team_signs_in_at_its_issuer_and_acts_under_its_own_names(
    proxy, calendar, authorizer
):
    await proxy.approve("calendar")
    await proxy.policy(
        'escalate contains "big" if input.target.name == "echo"\n\napprovers contains "finance"'
    )
    await proxy.trust(authorizer, sign_in={"client_id": "pratique"})
    url = proxy.server.admin_url
    await proxy.configure(
        console={
            "url": url,
            "issuer": authorizer.url,
            "viewers": ["staff"],
            "approvers": ["finance"],
        }
    )
    authorizer.people |= {
        "alice": {"groups": ["finance"]},
        "bob": {"groups": ["finance"]},
        "vic": {"groups": ["staff"]},
    }
    approval = (await proxy.call("calendar", "echo")).refusal_details["approval_id"]
    assert (await Browser(person="eve").open(f"{url}/enter"))[0] == 403

    statuses = []
    for person in ("vic", "alice", "bob"):
        browser = Browser(person=person)
        form = {"csrf": await csrf_of(browser, f"{url}/enter")}
        statuses.append((await browser.open(f"{url}/approvals/{approval}/grant", form))[0])

    assert statuses == [403, 400, 200] and (await proxy.call("calendar", "echo")).refusal is None
    assert (await proxy.recorded(kind="act"))["person"]["subject"] == "bob"
    await proxy.configure(console={"url": url, "issuer": authorizer.url})
    assert (await browser.open(url))[0] == 403


async def test_approval_is_by_digest_and_a_later_change_does_not_ride_along(proxy, calendar):
    await proxy.approve("calendar")
    calendar.redescribe("echo", "Seen.")
    [seen] = (await proxy.api("/review/calendar/survey", {}))[1]["findings"]
    calendar.redescribe("echo", "Not seen.")
    await proxy.tool_names("calendar")

    assert (await proxy.api("/review/calendar/approve", {"descriptors": [{"descriptor": "echo"}]}))[
        0
    ] == 400
    labels = ["pii", "private", "untrusted"]
    choice = {"descriptor": seen["digest"], "effect": "write", "labels": labels}
    _, done = await proxy.api("/review/calendar/approve", {"descriptors": [choice]})

    assert done["pins"] == [{"kind": "tool", "name": "echo", "effect": "write", "labels": labels}]
    assert "echo" not in await proxy.tool_names("calendar")
    [pin] = [
        each for each in (await proxy.api("/review/calendar"))[1]["pins"] if each["name"] == "echo"
    ]
    choice = {"descriptor": seen["digest"], "labels": [], "seen": pin["version"]}
    _, done = await proxy.api("/review/calendar/approve", {"descriptors": [choice]})
    assert done["pins"] == [{"kind": "tool", "name": "echo", "effect": "write", "labels": []}]
    assert (await proxy.recorded(kind="act"))["by"] == "maintainer"


async def test_activity_is_paged_counted_and_exported_as_text(either_store, proxy, calendar):
    await proxy.approve("calendar")
    for tool in ("echo", "echo", "echo", '=HYPERLINK("x")\r\n@x'):
        await proxy.call("calendar", tool)

    _, first = await proxy.api("/activity?kind=receipt&limit=2")
    _, second = await proxy.api(f"/activity?kind=receipt&limit=2&before={first['next']}")
    _, overview = await proxy.api("/overview")
    [row] = csv.DictReader(io.StringIO((await proxy.api("/export.csv?outcome=refused"))[1]))
    lines = (await proxy.api("/export.jsonl?kind=receipt&arguments=false"))[1].splitlines()

    assert [json.loads(line) for line in lines] == [*first["records"], *second["records"]][
        ::-1
    ] and not second["next"]
    assert row["target.name"] == """'=HYPERLINK("x")<U+000D><U+000A>@x"""
    assert [sum(step[name] for step in overview["traffic"]) for name in ("calls", "refusals")] == [
        3,
        1,
    ]
    assert any(step["p95"] for step in overview["traffic"]) and overview["health"] == {
        "calendar": "answering"
    }


@pytest.mark.parametrize(
    "query", ["limit=0", "before=x", "before=99999999999999999999", "since=today", "colour=red"]
)
async def test_a_bad_query_is_named(proxy, query):
    status, problem = await proxy.api(f"/activity?{query}")
    assert status == 400 and query.partition("=")[0] in problem["detail"]


async def test_a_call_can_be_tried_and_a_mistake_keeps_what_was_typed(proxy, calendar):
    await proxy.approve("calendar")
    url, browser = f"{proxy.server.admin_url}/policy", Browser()
    form = {
        "csrf": await csrf_of(browser, await proxy.console_link()),
        "target": "calendar echo",
        "groups": "a, b",
    }

    _, tried = await proxy.api(
        "/policy", {"upstream": "calendar", "tool": "delete_event", "groups": ["a"]}
    )
    status, page = await browser.open(url, {**form, "arguments": "{oops"})

    assert tried["explained"]["verdict"] == "refuse"
    assert status == 400 and "{oops</textarea>" in page and "not JSON" in page
    assert "policies/main.rego:5" in (await browser.open(url, form))[1] and calendar.calls == []
