"""Each recipe, taken from the manual's own text."""

import re
import sys
from datetime import datetime
from pathlib import Path

import psycopg
import pytest
from ruamel.yaml import YAML

from pratique.manage.policy.trial import Trial, try_on_files
from pratique.workspace.load import load_release

ROOT = Path(__file__).parents[2]
BLOCKS = {
    part.partition("\n")[0]: dict(re.findall(r"```(\w+)\n(.*?)```", part, re.DOTALL))
    for part in (ROOT / "docs/recipes.md").read_text().split("\n## ")[2:]
}
HELD = "approval-pending"
CASES = {
    "Read-only contractors": [("echo", {}, None), ("create_event", {"title": "x"}, "denied")],
    "Files in one folder": [
        ("read_file", {"path": "/srv/app/a"}, None),
        ("read_file", {"path": "/srv/app/../a"}, "denied"),
        ("read_file", {}, "denied"),
    ],
    "Listed hosts": [
        ("fetch", {"url": "https://a.example.com/"}, None),
        ("fetch", {"url": 1}, "denied"),
    ],
    "Mail that leaves the company": [
        ("send_email", {"to": ["a@example.com"]}, None),
        ("send_email", {"to": ["a@example.com"], "cc": ["b@example.org"]}, HELD),
    ],
    "Large payments": [
        ("pay", {"amount": 500}, None),
        ("pay", {"amount": "500.01"}, HELD),
        ("pay", {}, HELD),
    ],
    "Each tenant's own records": [
        ("get_account", {"organisation": "north"}, None),
        ("get_account", {"organisation": "south"}, "denied"),
    ],
}


def test_every_recipe_has_a_test():
    assert BLOCKS.keys() - CASES.keys() == {
        "Working hours",
        "Data residency",
        "One SQL server as two upstreams",
    }


async def test_recipes_about_one_call(proxy, calendar, provider):
    for tool in {tool for cases in CASES.values() for tool, _, _ in cases} - calendar.tools.keys():
        calendar.tool(tool)(calendar.tool_handlers["echo"])
    await proxy.policy("\n".join(BLOCKS[title]["rego"] for title in CASES))
    await proxy.trust(provider, tenant_claim="org")
    await proxy.approve("calendar")
    await proxy.approve("calendar", "send_email", "pay", effect="read")  # For the contractor.
    host = await proxy.host(
        "calendar", token=await proxy.token("calendar", org="north", groups=["contractors"])
    )

    for title, cases in CASES.items():
        assert [(await host.call(tool, **given)).refusal for tool, given, _ in cases] == [
            c[2] for c in cases
        ], title


async def test_working_hours(proxy, calendar):
    await proxy.policy(BLOCKS["Working hours"]["rego"])
    await proxy.approve("calendar")

    for moment, verdict in (("2026-03-02T07:00Z", "allow"), ("2026-03-02T17:00Z", "deny")):
        trial = Trial(
            "calendar", "create_event", {"title": "x"}, time=datetime.fromisoformat(moment)
        )
        tried = await try_on_files(await proxy.services(), load_release(proxy.workspace), trial)
        assert tried["verdict"] == verdict


async def test_data_residency(proxy, start_upstream):
    await proxy.policy(BLOCKS["Data residency"]["rego"])
    for name, settings in YAML(typ="safe").load(BLOCKS["Data residency"]["yaml"]).items():
        await proxy.add(name, await start_upstream(), labels=settings.get("labels"), approve=True)

    refusals = [
        (await proxy.call(name, "echo")).refusal for name in ("notes", "crm", "notes", "crm")
    ]

    assert refusals == [None, None, "denied", None]


@pytest.mark.slow
async def test_one_sql_server_as_two_upstreams(proxy, provider, postgresql, monkeypatch):
    recipe, url = BLOCKS["One SQL server as two upstreams"], postgresql.new_database()
    with psycopg.connect(url) as connection:
        connection.execute(
            "CREATE TABLE t (n int); CREATE ROLE reader LOGIN; GRANT SELECT ON t TO reader"
        )
    monkeypatch.setenv("WRITER_URL", url)
    monkeypatch.setenv("READER_URL", url.replace("pratique@", "reader@"))
    await proxy.policy(recipe["rego"])
    await proxy.trust(provider)
    for name, settings in YAML(typ="safe").load(recipe["yaml"]).items():
        await proxy.add(
            name, **{**settings, "command": [sys.executable, str(ROOT / "fixtures/sql_server.py")]}
        )
        await proxy.approve(name, effect=name.removeprefix("sql-"))
    dba = await proxy.host(
        "sql-write", token=await proxy.token("sql-write", "dana", groups=["dba"])
    )

    assert (await proxy.call("sql-read", "query", sql="SELECT * FROM t")).text == "SELECT 0"
    assert "permission denied" in (await proxy.call("sql-read", "query", sql="DELETE FROM t")).text
    assert (await proxy.call("sql-write", "query", sql="DELETE FROM t")).refusal == "denied"
    assert (await dba.call("query", sql="DELETE FROM t")).text == "DELETE 0"
