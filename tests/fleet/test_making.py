"""What goes into a release, what stays out, and how one is compared."""

import base64
import hashlib
import json
import shutil
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

from pratique.manage.setup.literal_secrets import written_secrets
from pratique.workspace.load import load_release, release_in

pytestmark = pytest.mark.slow


async def test_a_bundle_is_named_by_its_content_and_its_statement_verifies_elsewhere(
    proxy, calendar, fleet, tmp_path
):
    await proxy.approve("calendar")
    await fleet.sign_releases(owners=["platform"], known_gaps=["no budget"])
    made = (await fleet.release("create", "--json")).succeeded().json
    bundle, envelope = (
        Path(made["bundle"]).read_bytes(),
        json.loads(Path(made["statement"]).read_text()),
    )
    statement = json.loads(base64.b64decode(envelope["payload"]))

    copy = shutil.copytree(
        proxy.root, tmp_path / "copy", ignore=shutil.ignore_patterns(".pratique")
    )
    for file in (copy / "pratique.yaml", copy / "policies/data.yaml"):
        file.write_bytes(b"\xef\xbb\xbf# A comment\r\n" + file.read_bytes().replace(b"\n", b"\r\n"))
    again = await proxy.cli("release", "create", "--key", fleet.key, cwd=copy)

    assert made["release"] == again.stdout.strip() == f"sha256:{hashlib.sha256(bundle).hexdigest()}"
    assert release_in(bundle) == load_release(proxy.workspace)
    public = load_pem_private_key(fleet.key.read_bytes(), None).public_key()
    assert Envelope.from_dict(envelope).verify(
        [SSlibKey.from_crypto(public, proxy.settings["releases"]["trusted_keys"][0])], 1
    )
    assert statement["subject"][0]["digest"] == {"sha256": hashlib.sha256(bundle).hexdigest()}
    said = statement["predicate"]
    assert (said["owners"], said["known_gaps"]) == (["platform"], ["no budget"]) and said[
        "policy_tests"
    ]["passed"] > 20
    assert said["upstreams"]["calendar"]["revisions"] == ["2025-11-25", "2026-07-28"]
    components = {each["name"] for each in said["sbom"]["components"]}
    assert {"pratique", "yarl", "psycopg-binary"} <= components and "pytest" not in components


async def test_a_secret_an_alias_or_a_failing_test_stops_a_release(proxy, fleet):
    await fleet.sign_releases()
    await proxy.add("notes", command=["npx", "notes@latest"], env={"API_KEY": "hunter2hunter2"})
    proxy.write("policies/my_test.rego", "package my_test\n\ntest_wrong if 1 == 2\n")

    done = await fleet.release("create")

    assert (
        done.status == 1
        and "hunter2" not in done.output
        and not (proxy.root / ".pratique/releases").exists()
    )
    for cause in (
        "env.API_KEY seems to be a secret",
        "notes@latest",
        "does not approve its origin",
        "test_wrong fails",
    ):
        assert cause in done.stderr


@pytest.mark.parametrize(
    ("written", "is_secret"),
    [
        ({"store": {"url": "postgresql://gate:pw@db/gate"}}, True),
        ({"store": {"url": "postgresql://gate:${env:PW}@db/gate"}}, False),
        ({"url": "https://a.example/mcp?api_key=abc"}, True),
        ({"url": "https://a.example/mcp?api_key=${env:K}"}, False),
        ({"command": ["x", "--token", "abc"]}, True),
        ({"command": ["x", "--password=abc"]}, True),
        ({"command": ["x", "--key-file", "/etc/key", "--no-auth", "--port", 80]}, False),
        ({"credential": {"headers": {"Authorization": "Bearer abc"}}}, True),
        ({"credential": {"headers": {"Authorization": "Bearer ${file:t}"}}}, False),
        ({"credential": {"client_secret": 123456, "token_url": "https://a.example"}}, True),
        ({"credential": {"actor_token": "client_credentials", "key_id": "k1"}}, False),
        ({"env": {"ANYTHING": "ghp_" + "a" * 36}}, True),
    ],
)
def test_what_counts_as_a_written_secret(written, is_secret):
    assert bool(list(written_secrets(written))) is is_secret


async def test_diff_says_what_changes(proxy, calendar, fleet):
    await proxy.approve("calendar")
    await fleet.sign_releases()
    await fleet.publish()
    assert (await fleet.release("diff")).stdout == "Nothing changes.\n"
    calendar.redescribe("echo", "Says it again.")
    (
        await proxy.cli(
            "approve", "calendar", "echo", "--effect", "write", "--yes", env={"LOGNAME": "mo"}
        )
    ).succeeded()
    await proxy.change("calendar", deadline="5s")
    await proxy.policy('deny contains "no" if false')

    assert (await fleet.release("diff")).stdout.splitlines() == [
        "calendar: the tool echo has a new form, approved by mo, which differs in description.",
        "calendar: the tool echo goes from read to write.",
        'The setting upstreams.calendar.deadline is set to "5s".',
        "The policy policies/extra.rego is added:",
        "  + package pratique",
        '  + deny contains "no" if false',
    ]


async def test_check_rejects_an_upstream_that_breaks_its_contract(proxy, calendar):
    await proxy.change(
        "calendar", requires=["cancellation", "resources.subscribe"], credential={"type": "mint"}
    )
    await proxy.approve("calendar")
    (await proxy.cli("check")).succeeded()
    calendar.revisions = ("2025-11-25",)
    calendar.capabilities["resources"]["subscribe"] = False
    calendar.tools["echo"]["inputSchema"]["required"] = ["text"]
    calendar.token, calendar.resource_metadata = bool, {"resource": "https://other.example"}

    done = await proxy.cli("check")

    assert done.status == 1 and done.stdout.count("calendar: rejected (") == 4
    assert "calendar: rejected (mcp.protocol: expected 2026-07-28, got 2025-11-25)" in done.stdout
    for term in (
        "echo.inputSchema: expected sha256:",
        "resources.subscribe: expected it",
        "got https://other.example",
    ):
        assert term in done.stdout
