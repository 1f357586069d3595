"""The doctor, floating versions, the schema for editors and completion."""

import json
import sys

import jsonschema
import pytest
from ruamel.yaml import YAML

from pratique.runtime import launchers
from tests.harness.processes import PRATIQUE, run

pytestmark = pytest.mark.slow

DIGEST = "sha256:" + "ab" * 32


async def test_check_says_what_to_do_about_each_failure(proxy, calendar, provider):
    await proxy.approve("calendar")
    await proxy.stop()
    await proxy.trust(provider, audiences=["api://gate"])
    exchange = {
        "type": "exchange",
        "token_url": provider.token_url,
        "client_id": "pratique",
        "audience": "calendar",
    }
    survey = {"type": "static", "headers": {"x-key": "key"}}
    await proxy.change(
        "calendar",
        credential={**exchange, "client_secret": provider.client_secret},
        survey_credential=survey,
    )
    healthy = (await proxy.cli("check")).succeeded().stdout
    assert "audiences: api://gate" in healthy and "host_client_id" in healthy

    await proxy.change("calendar", credential={**exchange, "client_secret": "wrong"})
    await proxy.add(
        "floating", command=["/nowhere/npx", "-y", "server@latest"], env={"KEY": "${env:NOT_SET}"}
    )
    provider.metadata["issuer"] = "https://another.example.com"
    await proxy.configure(policy={"url": provider.url})
    done = await proxy.cli("check", "--json")

    problems = {each["subject"]: " ".join(each["problems"]) for each in done.json["checks"]}
    assert (
        done.status == 1
        and "pratique upgrade floating" in problems["versions"]
        and "NOT_SET" in problems["secrets"]
    )
    assert (
        "invalid_client" in problems["credential of calendar"]
        and "another issuer" in problems[f"issuer {provider.url}"]
    )
    assert problems["policy engine"]


@pytest.mark.parametrize(
    ("command", "floats", "pinned"),
    [
        ("npx -y @scope/server /srv", True, "npx -y @scope/server@V /srv"),
        (
            "npx --registry https://r.example.com server@^1.2 -y",
            True,
            "npx --registry https://r.example.com server@V -y",
        ),
        ("npx --package=server@1.2.3 run-it", False, "npx --package=server@V run-it"),
        (
            "/opt/bin/uvx --python 3.12 server[cli]@latest",
            True,
            "/opt/bin/uvx --python 3.12 server[cli]==V",
        ),
        ("uvx --from server>=1 run-it", True, "uvx --from server==V run-it"),
        ("uv tool run server==1.*", True, "uv tool run server==V"),
        ("pipx run server==2026.10.19", False, "pipx run server==V"),
        (
            "docker run -i --rm -e KEY -v /a:/b org/server:1 stdio",
            True,
            "docker run -i --rm -e KEY -v /a:/b org/server:1@V stdio",
        ),
        (f"podman run -it org/server@{DIGEST}", False, "podman run -it org/server@V"),
    ],
)
def test_the_package_is_found_among_the_options(command, floats, pinned):
    package = launchers.find(command.split())

    assert (package.floats, " ".join(package.at("V").command)) == (floats, pinned)


def test_what_is_local_is_no_package_and_a_branch_floats():
    assert [
        launchers.find(each.split())
        for each in ("node server.js", "npx ./server", "uvx --from /srv/a a")
    ] == [None] * 3
    assert launchers.find(["uvx", "--from", "git+https://example.com/a@main", "a"]).floats
    assert not launchers.find(
        ["uvx", "--from", f"git+https://example.com/a@{'a' * 40}", "a"]
    ).floats


async def test_a_container_is_pinned_to_the_digest_that_its_engine_reports(
    proxy, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    engine = tmp_path / "docker"
    engine.write_text(
        f'#!{sys.executable}\nprint(\'["other/image@sha256:00", "org/server@{DIGEST}"]\')\n'
    )
    engine.chmod(0o755)

    added = (
        await proxy.cli("add", "boxed", "--json", "--", engine, "run", "-i", "org/server:latest")
    ).json

    assert added["origin"]["command"][-1] == f"org/server:latest@{DIGEST}"


async def test_the_schema_accepts_what_the_proxy_does_and_catches_a_typo(proxy):
    validator = jsonschema.Draft202012Validator(
        json.loads((proxy.root / "pratique.schema.json").read_text())
    )
    starter = YAML(typ="safe").load(proxy.root / "pratique.yaml")
    good = {
        "command": ["server", 8080],
        "deadline": "5m",
        "env": None,
        "credential": {"type": "static", "env": {"A": "b"}},
    }

    assert validator.is_valid(starter) and validator.is_valid(
        {"version": 1, "upstreams": {"a": good}}
    )
    assert not validator.is_valid({"version": 1, "upstreams": {"a": {**good, "dedline": "5m"}}})


async def test_the_shell_completes_upstreams(proxy, calendar):
    env = {
        "_PRATIQUE_COMPLETE": "complete_bash",
        "COMP_WORDS": "pratique approve ca",
        "COMP_CWORD": "2",
    }

    assert (await proxy.cli(env=env)).stdout.split() == ["calendar"]


async def test_output_survives_a_terminal_that_has_only_ascii(proxy):
    await proxy.add("notes", command=["zoë"])
    done = await run(
        *PRATIQUE, "status", "--full", cwd=proxy.root, env={"PYTHONIOENCODING": "ascii"}
    )
    assert "zo\\xeb" in done.stdout


async def test_a_url_is_not_taken_for_a_command(proxy):
    done = await proxy.cli("add", "bank", "https://bank.example/mcp")

    assert done.status == 2 and "--url" in done.stderr
    assert "bank" not in proxy.workspace.settings_file.read_text()
