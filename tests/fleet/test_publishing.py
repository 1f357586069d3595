"""What replicas serve, and what they refuse to."""

import asyncio
import subprocess
import time
from pathlib import Path

import aiohttp
import pytest
from sqlalchemy import delete, insert, update

from pratique.console import passes
from pratique.store.tables import bundles, publications
from pratique.workspace.problems import BrokenWorkspace
from tests.harness.browser import Browser
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

NO_ECHO = 'deny contains "no" if input.target.name == "echo"'


@pytest.fixture
async def first(proxy, calendar, fleet):
    await proxy.approve("calendar")
    await fleet.sign_releases()
    return await fleet.publish()


async def tamper(server, statement):
    await server.runtime.services.store.write(
        lambda connection: connection.execute(statement).close()
    )


async def test_a_publisher_who_saw_an_earlier_publication_changes_nothing(proxy, fleet, first):
    await proxy.policy(NO_ECHO)
    second = await fleet.publish()
    (await fleet.release("rollback", "--seen", "2")).succeeded()

    for command in (["rollback"], ["publish", second], ["canary", second]):
        assert (
            "Publication 3 is in effect, not 2"
            in (await fleet.release(*command, "--seen", "2")).stderr
        )
    assert f"Publication 3: {first}" in (await proxy.cli("release", "status")).stdout


async def test_a_publication_replaces_the_files_and_a_running_call_ends_on_its_own(
    proxy, calendar, fleet, first, host_at
):
    server = await fleet.replica()
    host = await host_at(server)
    await proxy.policy('deny contains "no" if true')
    running = host.start(host.call("wait"))
    await eventually(lambda: calendar.blocked)

    second = await fleet.publish()
    refused = await host.call("echo")
    calendar.release()

    assert (refused.refusal, (await running).text) == ("denied", "Released")
    records = (
        await proxy.cli("log", "--json", "--upstream", "calendar", "-n", "2")
    ).stdout.splitlines()
    assert second in records[0] and first in records[1]
    assert f"Publication 3: {first}" in (await fleet.release("rollback")).stdout
    assert (await host.call("echo")).refusal is None and (
        await fleet.release("rollback")
    ).status == 2


async def test_what_is_altered_unsigned_or_expired_is_not_published(proxy, fleet, first, tmp_path):
    await proxy.policy(NO_ECHO)
    made = (await fleet.release("create", "--json")).json
    bundle = Path(made["bundle"])
    bundle.write_bytes(bundle.read_bytes().replace(b'== \\"echo', b'== \\"none'))
    assert "has been altered" in (await fleet.release("publish", bundle)).stderr

    await proxy.cli("release", "keygen", tmp_path / "other.pem")
    (await fleet.release("create", "--key", tmp_path / "other.pem")).succeeded()
    assert "not signed by any" in (await fleet.release("publish", bundle)).stderr

    await proxy.configure(releases={**proxy.settings["releases"], "lifetime": "1ms"})
    assert "expired at" in (await fleet.release("publish", await fleet.create())).stderr
    assert (await fleet.release("status", "--json")).json["publication"]["stable"] == first


async def test_a_replica_believes_nothing_in_the_store(proxy, fleet, first, host_at):
    server = await fleet.replica()
    runtime, host = server.runtime, await host_at(server)
    [old] = await runtime.services.publications.newest(1, "effective")
    await proxy.policy(NO_ECHO)
    second = await fleet.publish()

    await tamper(
        server, insert(publications).values(sequence=3, envelope=old.envelope, state="effective")
    )
    await eventually(lambda: "was signed as number 1" in (runtime.problem or ""))
    await tamper(server, delete(publications).where(publications.c.sequence > 1))
    await eventually(lambda: "is older than number 2" in (runtime.problem or ""))

    assert (
        runtime.gates().release.digest == second and (await host.call("echo")).refusal == "denied"
    )
    with pytest.raises(BrokenWorkspace, match="is older than number 2"):
        await fleet.replica()


async def test_a_bundle_altered_in_the_store_is_refused(proxy, fleet, first):
    server = await fleet.replica()
    signed = await server.runtime.services.publications.signed(first)
    await tamper(
        server, update(bundles).values(bundle=signed.bundle.replace(b"irreversible", b"read"))
    )
    with pytest.raises(BrokenWorkspace, match="has been altered"):
        await fleet.replica()


async def test_if_one_replica_refuses_then_none_switches(on_postgresql, proxy, fleet, first):
    willing, wary = await fleet.replica(), await fleet.replica()
    settings = wary.runtime.services.workspace.settings_file
    settings.write_text(
        settings.read_text().replace(
            proxy.settings["releases"]["trusted_keys"][0], "ed25519:" + "0" * 64
        )
    )
    await proxy.policy(NO_ECHO)

    done = await fleet.release("publish", await fleet.create())

    assert (
        done.status == 1 and "nothing changed" in done.stderr and "not signed by any" in done.stderr
    )
    await eventually(lambda: wary.runtime.problem is None)
    assert {each.runtime.gates().release.digest for each in (willing, wary)} == {first}


async def test_an_expiry_is_warned_of_and_then_enforced(
    proxy, calendar, fleet, host_at, monkeypatch
):
    await proxy.approve("calendar")
    await fleet.sign_releases(lifetime="3d")
    await fleet.publish()
    server = await fleet.replica()
    host, status = await host_at(server), await proxy.cli("status")
    assert (
        status.status == 1
        and "The release expires at" in status.stdout
        and not (await host.call("echo")).refusal
    )

    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3 * 86400)

    assert (await host.call("echo")).refusal == "release-expired"
    assert (await Browser().open(f"{server.url}/readyz"))[0] == 503


async def test_a_canary_decides_in_the_shadow_then_takes_a_share_and_is_rolled_back(
    on_postgresql, proxy, calendar, provider, fleet, host_at
):
    await proxy.approve("calendar")
    await proxy.trust(provider, audiences=["gate"])
    await fleet.sign_releases()
    first = await fleet.publish()
    servers = [await fleet.replica(), await fleet.replica()]
    hosts = [
        [await host_at(server, token=provider.token(f"c{n}", "gate")) for n in range(24)]
        for server in servers
    ]
    await proxy.policy(NO_ECHO)
    second = await fleet.create()

    async def refusals():
        return [[(await host.call("echo")).refusal for host in its] for its in hosts]

    async def tally():
        return (await fleet.release("status", "--json")).json["tally"]

    (await fleet.release("canary", second)).succeeded()
    assert await refusals() == [[None] * 24] * 2
    await eventually(lambda: _has(tally, {"calendar echo: allow to deny": 48}))

    (await fleet.release("canary", second, "--percent", "50", "--min-calls", "60")).succeeded()
    here, there = await refusals()
    assert here == there and set(here) == {None, "denied"}
    for _ in range(40):
        if await refusals() == [[None] * 24] * 2:
            break
        await asyncio.sleep(0.2)

    standing = (await fleet.release("status", "--json")).json["publication"]
    assert (standing["stable"], standing["halted"]) == (first, "refusals were 100%, against 0%")
    assert await refusals() == [[None] * 24] * 2
    browser = Browser()
    await browser.open(await passes.new_link(servers[0].runtime.services, servers[0].admin_url))
    assert (
        "because refusals were 100%" in (await browser.open(f"{servers[0].admin_url}/releases"))[1]
    )
    assert (await proxy.cli("log", "--kind", "act")).stdout.count("halt-canary") == 1


async def _has(tally, differences):
    return (await tally())["shadow"]["differences"] == differences


async def test_a_revocation_holds_at_once_and_survives_a_rollback(
    proxy, calendar, fleet, first, host_at
):
    await proxy.change("calendar", url=calendar.url + "?moved")
    (await proxy.cli("approve", "calendar", "--yes")).succeeded()
    await fleet.publish()
    host = await host_at(await fleet.replica())

    (await proxy.cli("revoke", "--caller", "local")).succeeded()
    assert (await host.call("echo")).refusal == "revoked" and "local is revoked" in (
        await proxy.cli("status")
    ).stdout
    (await proxy.cli("revoke", "--caller", "local", "--lift")).succeeded()
    assert (await host.call("echo")).refusal is None

    (await proxy.cli("revoke", "calendar")).succeeded()
    assert (await host.call("echo")).refusal == "revoked"
    (await fleet.release("rollback")).succeeded()
    assert (await host.call("echo")).refusal == "revoked" and len(calendar.calls) == 1


async def test_approving_in_the_console_gives_a_patch_that_applies(
    on_postgresql, proxy, calendar, fleet, first, host_at
):
    server = await fleet.replica()
    host, services = await host_at(server), server.runtime.services
    calendar.redescribe("echo", "Says it again.\u2028")
    assert "echo" not in await host.tool_names()
    token = await passes.issue(services, "token", {"name": "mo", "role": "MAINTAINER"})

    async with aiohttp.ClientSession(
        f"{server.admin_url}/api/v1/", headers={"authorization": f"Bearer {token}"}
    ) as api:
        [finding] = (await (await api.get("review/calendar")).json())["findings"]
        assert finding["warnings"][0]["serious"]
        body = {"descriptors": [{"descriptor": finding["digest"], "accept_warnings": True}]}
        done = await (await api.post("review/calendar/approve", json=body)).json()
        assert (await (await api.get("releases")).json())["publication"]["stable"] == first

    assert not done["approved"] and "echo" not in await host.tool_names()
    subprocess.run(["git", "apply"], input=done["patch"].encode(), cwd=proxy.root, check=True)
    await fleet.publish()
    assert "echo" in await host.tool_names()


async def test_a_publication_never_switches_auth_off(proxy, calendar, provider, fleet):
    await proxy.trust(provider)
    await proxy.approve("calendar")
    await fleet.sign_releases()
    await fleet.publish()
    server = await fleet.replica()
    await proxy.configure(auth=None)

    refused = await fleet.release("publish", await fleet.create())

    assert refused.status and "has no auth" in refused.stderr
    assert server.runtime.live.gates.release.settings.auth
