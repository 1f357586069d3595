import asyncio
import json
import signal
import sqlite3
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from pratique.cli.app import app
from pratique.evidence.ledger import Ledger
from pratique.keys.keyring import Keyring
from pratique.store.store import store_url
from pratique.workspace.folder import Workspace
from tests.stores import open_store

CALL = {"caller": {"subject": "alice"}, "upstream": "git", "target": {"name": "git_commit"}}


def write(root, *records):
    async def run():
        state = Workspace(root).state()
        store = await open_store(store_url(state))
        ledger = await Ledger.open(store, Keyring.open(state), "serve")
        await asyncio.gather(*(ledger.append(*record, sync=False) for record in records))
        await ledger.close()
        await store.close()

    asyncio.run(run())


@pytest.fixture
def log(tmp_path):
    (tmp_path / "pratique.yaml").write_text("version: 1\n")
    write(
        tmp_path,
        ("act", None, {"act": "approve", "by": "maintainer", "upstream": "git"}),
        ("intent", "op1", CALL),
        ("receipt", "op1", CALL | {"outcome": "ok", "timings": {"total_ms": 1.5}}),
        (
            "refusal",
            "op2",
            CALL | {"outcome": "refused", "refusal": "denied", "reason": "no\n\x1b[2J\u202e"},
        ),
    )
    return lambda *arguments: CliRunner().invoke(
        app, ["--workspace", str(tmp_path), "log", *arguments]
    )


def kinds(result):
    return [json.loads(line)["kind"] for line in result.stdout.splitlines()]


def test_each_record_is_one_line_whatever_it_holds(log):
    assert [line.split()[1:] for line in log().stdout.splitlines()] == [
        ["-", "approve", "maintainer", "git"],
        ["op1", "intent", "alice", "git", "git_commit"],
        ["op1", "ok", "alice", "git", "git_commit"],
        [
            "op2",
            "refused",
            "alice",
            "git",
            "git_commit",
            "denied:",
            "no<U+000A><U+001B>[2J<U+202E>",
        ],
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], ["act", "intent", "receipt", "refusal"]),
        (["-n", "2"], ["receipt", "refusal"]),
        (["-n", "0"], []),
        (["-n", "9", "--kind", "intent"], ["intent"]),
        (["--outcome", "refused", "--since", "1h"], ["refusal"]),
        (["--caller", "maintainer", "--upstream", "git"], ["act"]),
        (["--since", "2999-01-01"], []),
    ],
)
def test_json_is_one_record_a_line(log, arguments, expected):
    result = log("--json", *arguments)

    assert (result.exit_code, kinds(result)) == (0, expected)


def test_json_holds_every_record_and_the_table_the_newest(tmp_path, log):
    write(tmp_path, *[("refusal", f"more{number}", {}) for number in range(1200)])

    assert len(kinds(log("--json"))) == 1204
    assert [line.split()[1] for line in log().stdout.splitlines()] == [
        f"more{n}" for n in range(1150, 1200)
    ]


@pytest.mark.parametrize(
    "arguments", [["--since", "yesterday"], ["--since", "9" * 30 + "d"], ["show", "absent"]]
)
def test_mistake_is_explained(log, arguments):
    result = log(*arguments)

    assert (result.exit_code, result.stderr[:7]) == (2, "error: ")


def test_show_gives_the_whole_operation(log):
    assert ["timings.total_ms", "1.5"] in [
        line.split() for line in log("show", "op1").stdout.splitlines()
    ]
    for arguments in (["show", "op1", "--json"], ["--json", "show", "op1"]):
        assert [record["kind"] for record in json.loads(log(*arguments).stdout)["records"]] == [
            "intent",
            "receipt",
        ]


def test_verify_fails_and_names_an_edited_record(tmp_path, log):
    passed = log("verify")
    assert (passed.exit_code, passed.stdout.splitlines()[0]) == (
        0,
        "The evidence verifies: 4 records in 1 chain.",
    )

    with sqlite3.connect(tmp_path / ".pratique/store.db") as file:
        file.execute("UPDATE records SET body = 'gone' WHERE kind = 'refusal'")
    failed, report = log("verify"), json.loads(log("verify", "--json").stdout)

    assert failed.exit_code == 1
    assert "(operation op2) was edited" in failed.stdout
    assert (report["ok"], report["faults"][0]["sequence"]) == (False, 4)
    assert "is damaged" in log().stdout


def test_follow_prints_what_another_process_writes(tmp_path, log):
    command = [
        sys.executable,
        "-m",
        "pratique",
        "log",
        "--workspace",
        tmp_path,
        "--json",
        "--follow",
        "-n",
        "1",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        try:
            first = follower.stdout.readline()
            write(tmp_path, ("refusal", "op3", {}))
            second = follower.stdout.readline()
        finally:
            follower.send_signal(signal.SIGTERM)

    assert [json.loads(line)["operation_id"] for line in (first, second)] == ["op2", "op3"]
