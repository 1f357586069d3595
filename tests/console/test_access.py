"""Each person sees and decides only the calls that are theirs."""

import html
import re

import pytest

from pratique.console.api import ENDPOINTS
from pratique.evidence import queries
from pratique.workspace.problems import BrokenWorkspace
from tests.harness.browser import Browser
from tests.harness.oauth_host import OAuthHost

pytestmark = pytest.mark.slow


async def everything_read_by(member, approvals, operations):
    """Return the text of every page, API route and export, for each of these ids."""
    names = {"approvals": approvals, "review": ["calendar", "payments"]}
    paths = {
        re.sub("NAME|ID", name, each.path)
        for each in ENDPOINTS
        if each.method == "GET"
        for name in names.get(each.section, operations)
    }
    answers = [await member.get(prefix + path) for path in paths for prefix in ("", "/api/v1")]
    for path in ("/export.csv", "/export.jsonl"):
        answers += [await member.get(f"/api/v1{path}"), await member.post(path)]
    answers.append(await member.get("/"))
    assert all(status < 500 for status, _ in answers)
    return "".join(text for _, text in answers)


async def test_each_person_reads_only_their_own_part(proxy, team):
    calls = {
        "ann": ("calendar", "finance", "acme"),
        "ben": ("payments", "legal", "acme"),
        "cat": ("payments", "finance", "globex"),
    }
    held = [
        await team.hold(upstream, f"{group} text-of-{who}", f"caller-{who}", tenant)
        for who, (upstream, group, tenant) in calls.items()
    ]
    await proxy.api(f"/approvals/{held[1]}/deny", {})
    allowed = await team.hold("calendar", "text-of-dan", "caller-dan", "globex", "delete_event")
    await proxy.grant(allowed, 600)
    operations = [each["operation_id"] for each in await proxy.records(kind="refusal")]

    for groups, expected in (
        (["finance"], {"ann"}),
        (["legal"], {"ben"}),
        (["acme-audit"], {"ann", "ben"}),
        (["payments-team"], {"ben", "cat"}),
        (["acme-payments"], {"ben"}),
        (["acme-payments", "finance"], {"ann", "ben"}),
        (["security"], {"ann", "ben", "cat", "dan"}),
    ):
        member = await team.sign_in("reader", *groups)
        read = await everything_read_by(member, [*held, allowed], operations)
        assert set(re.findall(r"text-of-(\w+)", read)) == expected, groups
        assert set(re.findall(r"caller-(\w+)", read)) == expected, groups
        waiting = re.findall(r'id="waiting"[^>]*>(\d*)<', read)
        assert {int(each or 0) for each in waiting} == {len(expected & {"ann", "cat"})}, groups


async def test_a_limited_viewer_counts_only_their_records_and_gets_no_draft(team):
    for tenant in ("acme", "globex", "globex"):
        await team.call("calendar", "x", tenant=tenant, tool="create_event")
    limited, full = await team.sign_in("vic", "acme-audit"), await team.sign_in("sam", "security")

    counts = [(await each.json("/activity?kind=receipt"))["count"] for each in (limited, full)]
    assert counts == [1, 3]
    assert [(await each.get("/policy/draft"))[0] for each in (limited, full)] == [403, 200]


async def test_an_approver_decides_nothing_of_another_team(proxy, team):
    approval = await team.hold("calendar", "legal x")
    allowed = await team.hold("calendar", "x", tool="delete_event")
    await proxy.grant(allowed, 600)
    outsider = await team.sign_in("fay", "finance")
    onlooker = await team.sign_in("sam", "finance", "security")
    before = await onlooker.json("/approvals")

    for verb in ("grant", "deny", "lift", "end"):
        for each in (approval, allowed):
            status, page = await outsider.post(f"/approvals/{each}/{verb}")
            assert status == 400 and "There is no approval" in page
            assert (await onlooker.post(f"/approvals/{each}/{verb}"))[0] == 403

    assert await onlooker.json("/approvals") == before
    assert ">Deny<" not in (await onlooker.get("/approvals"))[1]
    assert (await outsider.post("/policy", target="calendar echo"))[0] == 403
    assert (await (await team.sign_in("lee", "legal")).post(f"/approvals/{approval}/deny"))[
        0
    ] == 200
    assert (await team.call("calendar", "legal x")).refusal == "denied"


async def test_a_limited_viewer_pages_through_all_their_records(team, monkeypatch):
    monkeypatch.setattr(queries, "MAX_PAGE", 2)
    monkeypatch.setattr("pratique.console.search.MAX_SEARCHED_PAGES", 2)
    for number, tenant in enumerate(["acme"] * 3 + ["globex"] * 5 + ["acme"] * 2):
        await team.call("calendar", "x", f"caller-{number}", tenant)
    viewer = await team.sign_in("vic", "acme-audit")

    found, page = [], {"next": ""}
    while page["next"] is not None:
        page = await viewer.json(f"/activity?limit=2&before={page['next']}")
        found += [each["caller"]["subject"] for each in page["records"]]

    assert found == [f"caller-{number}" for number in (9, 8, 2, 1, 0)]


async def test_the_link_to_an_approval_leads_there_after_signing_in(team):
    approval = await team.hold("calendar", "finance this one")
    await team.hold("calendar", "finance another")
    team.authorizer.people["fay"] = {"groups": ["finance"], "org": "acme"}
    browser = Browser(person="fay")

    status, page = await browser.open(f"{team.url}/approvals/{approval}")
    _, page = await browser.open(html.unescape(re.search(r'href="(\S+/enter\S*)"', page)[1]))

    assert status == 401 and "this one" in page and "another" not in page and ">Grant<" in page
    status, page = await Browser(person="fay").open(f"{team.url}/enter?page=//localhost:1/")
    assert status == 200 and "another" in page


@pytest.mark.parametrize(
    "view", [{"group": "a"}, {"group": "a", "tenants": []}, {"group": "security", "tenants": ["a"]}]
)
async def test_a_limit_that_would_limit_nothing_is_refused(proxy, team, view):
    with pytest.raises(BrokenWorkspace, match="limited_viewers"):
        await proxy.configure(console={**proxy.settings["console"], "limited_viewers": [view]})


async def test_a_person_grants_the_escalation_of_a_workload(proxy, team):
    [issuer] = proxy.settings["auth"]["issuers"]
    client = {"id": "nightly", "secret": "its-secret", "tenant": "acme"}
    await proxy.configure(
        auth={"issuers": [{**issuer, "authorization_server": True}], "clients": [client]}
    )
    agent = OAuthHost(proxy.server.url, "nightly")
    tokens = await agent.token("client_credentials", client_secret="its-secret")
    host = await proxy.host("calendar", token=tokens["access_token"])
    approval = (await host.call("echo", text="finance x")).refusal_details["approval_id"]

    for outsider in (("lee", "legal", "acme"), ("gil", "finance", "globex")):
        member = await team.sign_in(*outsider[:2], tenant=outsider[2])
        assert (await member.post(f"/approvals/{approval}/grant"))[0] == 400
    await (await team.sign_in("fay", "finance")).post(f"/approvals/{approval}/grant")

    assert (await host.call("echo", text="finance x")).text == "finance x"
