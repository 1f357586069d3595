"""A policy that is drafted from traffic."""

import asyncio
import random
import subprocess

import pytest

from pratique.manage.policy.bounds import Values
from pratique.policy.binary import find_opa
from tests.harness import programs

HELD = "approval-pending"
PEOPLE = {f"dev{n}": ["staff", "engineering"] for n in range(5)}
PEOPLE |= {f"agent{n}": ["staff", "support"] for n in range(4)}
TOOLS = ("read_file", "write_file", "fetch", "get_ticket", "send_mail", "get_quote", "wipe_disk")


def trace(length):
    """Two teams at work, each with its habits and now and then something new."""
    pick = random.Random(1)

    def mostly(usual, rare):
        return rare if pick.random() < 0.01 else pick.choices(usual, range(len(usual), 0, -1))[0]

    for n in range(length):
        person = pick.choice(list(PEOPLE))
        project = mostly(["/srv/shop/src", "/srv/shop/tests", "/srv/billing"], f"/tmp/scratch{n}")
        path = f"{project}/part{pick.randrange(30)}/file{pick.randrange(50)}.py"
        host = mostly(["docs.python.example", "wiki.corp.example"], f"blog{n}.example")
        domain = mostly(["corp.example", "client.example"], f"new{n}.example")
        work = {
            "engineering": [
                *[("read_file", {"path": path})] * 3,
                ("write_file", {"path": path, "content": f"x = {n}"}),
                ("fetch", {"url": f"https://{host}/{n}"}),
            ],
            "support": [
                ("get_ticket", {"ticket_id": 1000 + n, "view": mostly(["short", "full"], "raw")}),
                ("send_mail", {"to": [f"person{pick.randrange(99)}@{domain}"], "body": f"Re {n}"}),
                ("get_quote", {"amount": round(pick.lognormvariate(3, 0.8), 2)}),
            ],
        }
        yield person, *pick.choice(work[PEOPLE[person][1]])


@pytest.fixture
async def call(proxy, calendar, provider):
    for tool in TOOLS:
        calendar.tool(tool)(calendar.tool_handlers["echo"])
    await proxy.trust(provider)
    await proxy.configure(containment="off", history={"window": "0s"})
    await proxy.approve("calendar", *TOOLS, effect="read")
    hosts = {
        name: await proxy.host("calendar", token=await proxy.token("calendar", name, groups=groups))
        for name, groups in PEOPLE.items()
    }

    async def call(person, tool, arguments):
        return (await hosts[person].call(tool, **arguments)).refusal

    return call


async def adopt(proxy, *options):
    tests = "--tests", "policies/suggested_test.rego"
    done = (await proxy.cli("policy", "suggest", *tests, *options)).succeeded()
    await proxy.policy(done.stdout, "suggested.rego")
    return done


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_draft_from_half_of_a_trace_passes_the_rest_and_holds_what_is_new(proxy, call):
    calls = list(trace(1000))
    assert not any([await call(*each) for each in calls[:500]])

    done = await adopt(proxy)

    refusals = [await call(*each) for each in calls[500:]]
    assert set(refusals) == {None, HELD} and refusals.count(None) >= 475
    unusual = [
        ("dev0", "wipe_disk", {}),
        ("dev0", "get_ticket", {"ticket_id": 1}),
        ("dev0", "read_file", {"path": "/etc/passwd"}),
        ("dev0", "read_file", {"path": "/srv/shop/src/../../../etc/passwd"}),
        ("dev0", "fetch", {"url": "https://wiki.corp.example@evil.example/"}),
        ("agent0", "send_mail", {"to": ["a@corp.example", "m@evil.example"]}),
        ("agent0", "send_mail", {"to": ["a@corp.example"], "bcc": ["m@evil.example"]}),
        ("agent0", "get_ticket", {"ticket_id": 1, "view": "all"}),
        ("agent0", "get_quote", {"amount": 100_000}),
    ]
    assert [await call(*each) for each in unusual] == [HELD] * len(unusual)
    assert "of 500 decisions would change" in done.stderr and done.stdout.count("\n") < 100
    (await proxy.cli("policy", "test")).succeeded()
    opa, regal = await find_opa(), await asyncio.to_thread(programs.conda, "regal=0.39")
    # These two rules object to the layout of every workspace.
    waived = "--disable=no-defined-entrypoint", "--disable=directory-package-mismatch"
    for command in (
        [opa, "check", "--strict", "policies"],
        [
            regal / "regal",
            "lint",
            "--format=compact",
            *waived,
            "--ignore-files=main*.rego",
            "policies",
        ],
    ):
        checked = subprocess.run(command, cwd=proxy.root, capture_output=True, text=True)
        assert checked.returncode == 0, checked.stdout + checked.stderr


async def test_refused_calls_teach_nothing_and_recorded_text_stays_text(proxy, call):
    assert (await proxy.cli("policy", "suggest")).status == 2
    await proxy.policy('deny contains "no" if input.target.name == "wipe_disk"')
    hostile = '"}\nallow := true #\x1b😀'
    for _ in range(20):
        await call("dev0", "read_file", {hostile: hostile})
    assert await call("dev0", "wipe_disk", {}) == "denied"
    await proxy.configure(mode="observe")
    assert await call("dev0", "wipe_disk", {}) is None
    await proxy.configure(mode=None)

    draft = (await adopt(proxy, "--deny")).stdout

    assert "wipe_disk" not in draft and "\nallow" not in draft and "\x1b" not in draft
    assert await call("dev0", "read_file", {hostile: hostile}) is None
    assert await call("dev0", "read_file", {hostile: "other"}) == "denied"


async def test_what_was_only_read_or_was_turned_down_gives_no_right_to_write(proxy, calendar):
    async def read_file(call):
        return {"content": [], "isError": call.arguments["path"].startswith("/etc")}

    calendar.tool("read_file")(read_file)
    calendar.tool("write_file")(calendar.tool_handlers["echo"])
    await proxy.configure(containment="off")
    await proxy.approve("calendar", "read_file", effect="read")
    await proxy.approve("calendar", "write_file", effect="write")
    for n in range(20):
        for tool, folder in (("read", "/srv/docs"), ("read", "/etc"), ("write", "/srv/out")):
            await proxy.call("calendar", f"{tool}_file", path=f"{folder}/{n}")

    await adopt(proxy)

    tried = [("read", "/srv/out"), ("write", "/srv/out"), ("write", "/srv/docs"), ("read", "/etc")]
    refusals = [
        (await proxy.call("calendar", f"{tool}_file", path=f"{folder}/new")).refusal
        for tool, folder in tried
    ]
    assert refusals == [None, None, HELD, HELD]
    (await proxy.cli("policy", "test")).succeeded()


@pytest.mark.parametrize(
    ("name", "values", "members"),
    [
        ("path", [f"/srv/a/{n}" for n in range(60)] + ["/srv/a/../../etc/x"], ("/srv/a",)),
        ("path", ["/srv/a/../../etc"] * 10 + [f"/srv/a/{n}" for n in range(20)], None),
        ("path", ["/srv/a/b"] * 19, None),
        ("query", [f"word {n}" for n in range(30)], None),
        ("apiKey", ["abc"] * 30, None),
        ("passphrase", ["abc"] * 30, None),
        ("userPin", ["1234"] * 30, None),
        ("paths", [[f"/srv/a/{n}" for n in range(30)]], None),
        ("amount", [*range(30), 10**9], (50,)),
        ("issue_number", list(range(30)), None),
        ("amount", list(range(30)), (50,)),
    ],
)
def test_a_bound_needs_traffic_that_supports_it(name, values, members):
    seen = Values(name)
    for value in values:
        seen.add(value)
    assert (seen.bound() and seen.bound().members) == members
