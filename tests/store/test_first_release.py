"""What the first release stored opens whole. Both sides are driven only by commands and HTTP."""

import contextlib
import json
from functools import partial
from types import SimpleNamespace

import aiohttp
import pytest

from fixtures.upstream import STATELESS
from tests.harness.host import Host
from tests.harness.processes import Served, forked, run
from tests.harness.sql import sql
from tests.harness.wires import HttpWire

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


class Folder:
    """A workspace, and the commands of both releases."""

    def __init__(self, root, first_release):
        self.root = root
        self.first_release = first_release
        self.settings = {"version": 1}
        self._env = {"PRATIQUE_RELEASE_KEY": root.parent / "release.pem"}

    def configure(self, **settings):
        self.settings |= settings
        (self.root / "pratique.yaml").write_text(json.dumps(self.settings))

    async def old(self, *words):
        return (await run(self.first_release, *words, cwd=self.root, env=self._env)).succeeded()

    async def new(self, *words):
        return await forked(*words, cwd=self.root, env=self._env)


async def call(served, token, tool, *, key=None, **arguments):
    host = await Host(HttpWire(f"{served.url}/mcp/calendar"), STATELESS, token=token).open()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(host.close)
        meta = {"pratique/idempotency-key": key} if key else {}
        return await host.request("tools/call", {"name": tool, "arguments": arguments}, meta=meta)


async def fill(folder):
    old, left = folder.old, SimpleNamespace()
    (folder.root / "policies/extra.rego").write_text(
        'package pratique\n\nconfirm contains "ask first" if input.target.name == "create_event"\n'
    )
    await old("approve", "calendar", "--yes")
    issued = {
        name: (await old("token", "issue", name, "--json")).json
        for name in ("alice", "barred", "ended")
    }
    left.tokens = {name: each["token"] for name, each in issued.items()}
    left.console = (await old("console", "--token")).stdout.strip()
    async with Served(folder.root, program=[folder.first_release]) as served:
        alice = partial(call, served, left.tokens["alice"])
        assert (await alice("echo", key="once", text="kept é")).text == "kept é"
        held = {
            title: await alice("delete_event", title=title)
            for title in ("pending", "granted", "denied")
        }
        held["allowed"] = await alice("create_event", title="allowed")
        left.approvals = {
            title: reply.refusal_details["approval_id"] for title, reply in held.items()
        }
    await old("approvals", "grant", left.approvals["granted"], "--yes")
    await old("approvals", "grant", left.approvals["allowed"], "--for", "1h", "--yes")
    await old("approvals", "deny", left.approvals["denied"])
    await old("token", "revoke", "ended")
    await old("revoke", "--caller", "barred")

    # The bundle still has the pin of `count`, so only the store says that it is revoked.
    folder.configure(
        releases={
            "trusted_keys": [(await old("release", "keygen", "../release.pem")).stdout.strip()]
        }
    )
    left.bundle = (await old("release", "create")).stdout.strip()
    await old("release", "publish", left.bundle)
    await old("revoke", "calendar", "count")
    left.records = (await old("log", "--json")).stdout.splitlines()
    await old("store", "export", "../export.gz")
    return left


async def assert_whole(folder, calendar, left):
    new = folder.new
    (await new("log", "verify")).succeeded()
    assert (await new("log", "--json")).stdout.splitlines()[: len(left.records)] == left.records
    echoed = next(each for each in map(json.loads, left.records) if each["kind"] == "intent")
    assert (await new("log", "show", echoed["operation_id"], "--json")).json["arguments"] == {
        "text": "kept é"
    }
    assert [each["sub"] for each in (await new("token", "list", "--json")).json["tokens"]] == [
        "alice",
        "barred",
    ]
    (await new("release", "diff", left.bundle)).succeeded()
    sent = len(calendar.calls)

    async with Served(folder.root) as served:
        alice = partial(call, served, left.tokens["alice"])
        assert (await alice("echo", key="once", text="kept é")).text == "kept é"
        # Containment now has a reason that the person who granted this call was never shown.
        assert "untrusted content" in (await alice("delete_event", title="granted")).text
        (await new("history", "clear", "--all")).succeeded()
        assert (await alice("count")).refusal == "revoked"
        assert (await call(served, left.tokens["barred"], "echo")).refusal == "revoked"
        assert (await call(served, left.tokens["ended"], "echo")).status == 401
        assert (await alice("delete_event", title="denied")).refusal == "denied"
        waiting = await alice("delete_event", title="pending")
        assert (waiting.refusal, waiting.refusal_details["approval_id"]) == (
            "approval-pending",
            left.approvals["pending"],
        )
        assert len(calendar.calls) == sent

        (await new("approvals", "grant", left.approvals["pending"], "--yes")).succeeded()
        for tool, title in (
            ("delete_event", "pending"),
            ("delete_event", "granted"),
            ("create_event", "another"),
        ):
            assert (await alice(tool, title=title)).refusal is None
            (await new("history", "clear", "--all")).succeeded()
        assert len(calendar.calls) == sent + 3
        assert (await alice("delete_event", title="granted")).refusal == "approval-pending"

        api = (await new("console")).stdout.partition("/enter")[0] + "/api/v1/approvals"
        async with aiohttp.request(
            "GET", api, headers={"authorization": f"Bearer {left.console}"}
        ) as answer:
            assert answer.status == 200
    (await new("log", "verify")).succeeded()


def set_back(folder):
    """What somebody with SQL access would do to have an edited token signed."""
    sql(folder, "UPDATE tokens SET claims = replace(claims, 'alice', 'root')")
    sql(folder, "UPDATE alembic_version SET version_num = '0001'")


async def test_workspace_store_export_and_bundle_open_whole(
    first_release, database, request, start_upstream, tmp_path
):
    calendar, on_postgresql = await start_upstream(), database.startswith("postgresql")
    (await run(first_release, "init", tmp_path / "workspace")).succeeded()
    folder = Folder(tmp_path / "workspace", first_release)
    folder.configure(
        upstreams={"calendar": calendar.settings}, auth={"tokens": True}, approvals={"wait": "0s"}
    )
    if on_postgresql:
        folder.configure(store={"url": database})
    left = await fill(folder)
    keys = folder.root / ".pratique/keys.json"
    keys.chmod(0o400)
    keys_before = keys.read_bytes()

    if on_postgresql:
        assert "pratique store upgrade" in (await folder.new("status")).stderr
        (await folder.new("store", "upgrade")).succeeded()
    await assert_whole(folder, calendar, left)
    assert keys.read_bytes() == keys_before

    set_back(folder)
    assert "set it back" in (await folder.new("token", "list")).stderr
    if on_postgresql:  # Nor does a new replica, which has never seen the store, sign anything.
        for note in keys.parent.glob("opened-*"):
            note.unlink()
        assert "set it back" in (await folder.new("token", "list")).stderr

    if on_postgresql:
        folder.configure(store={"url": request.getfixturevalue("postgresql").new_database()})
    for file in keys.parent.glob("store.db*"):
        file.unlink()
    (await folder.new("store", "restore", "../export.gz")).succeeded()
    await assert_whole(folder, calendar, left)
