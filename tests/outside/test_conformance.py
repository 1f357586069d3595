"""The official conformance suite, against the SDK's own example server: directly, and through the
proxy.
"""

import asyncio
import json
import re
import socket
import subprocess
import sys
from collections import Counter

import pytest

from pratique.core.support import Level
from pratique.mcp.features import statement
from tests.harness import programs
from tests.harness.host import ASKABLE
from tests.harness.processes import free_port, run
from tests.harness.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

SUITE = "@modelcontextprotocol/conformance@0.2.0-alpha.12"
SDK = ("mcp==2.4.1", "9617ceb4193b1f6600c38749a71a5ec707fbc1201f8ae5bff2d951252eb5030d")
SCORED = {"2025-11-25": 30, "2026-07-28": 37}
CHECKS = {"2025-11-25": 84, "2026-07-28": 169}
"""How many checks pass directly, in scored and unscored scenarios together."""
UNSCORED = {
    "2025-11-25": ["json-schema-2020-12"],
    "2026-07-28": [
        "json-schema-2020-12",
        "http-header-validation",
        "http-custom-header-server-validation",
    ],
}


def _tool(name, **arguments):
    return "tools/call", {"name": f"test_{name}", "arguments": arguments}


ERA_BOUND = {
    "2025-11-25": {
        "tools-call-sampling": _tool("sampling", prompt="x"),
        "tools-call-elicitation": _tool("elicitation", message="x"),
        "elicitation-sep1034-defaults": _tool("elicitation_sep1034_defaults"),
        "elicitation-sep1330-enums": _tool("elicitation_sep1330_enums"),
    },
    "2026-07-28": {
        "input-required-result-basic-elicitation": _tool("input_required_result_elicitation"),
        "input-required-result-result-type": _tool("input_required_result_elicitation"),
        "input-required-result-basic-sampling": _tool("input_required_result_sampling"),
        "input-required-result-basic-list-roots": _tool("input_required_result_list_roots"),
        "input-required-result-request-state": _tool("input_required_result_request_state"),
        "input-required-result-multiple-input-requests": _tool(
            "input_required_result_multiple_inputs"
        ),
        "input-required-result-multi-round": _tool("input_required_result_multi_round"),
        "input-required-result-tampered-state": _tool("input_required_result_tampered_state"),
        "input-required-result-capability-check": _tool("input_required_result_capabilities"),
        "input-required-result-non-tool-request": (
            "prompts/get",
            {"name": "test_input_required_result_prompt"},
        ),
    },
}
"""Scenarios whose handler the example server can run only in the suite's own era, and the request
for each.
"""


@pytest.fixture
async def example():
    server = (
        programs.source(*SDK) / "examples/servers/everything-server/mcp_everything_server/server.py"
    )
    port = free_port()

    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = await asyncio.create_subprocess_exec(
        sys.executable, server, "--port", str(port), **quiet
    )
    try:
        await eventually(accepts, patience=60)
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        process.kill()
        await process.wait()


async def conformance(url, folder, revision):
    """Return each scenario's failed checks, the unscored scenarios, and the checks that passed."""
    program = programs.npm(SUITE) / ".bin/conformance"
    options = ["--url", url, "--requirements", revision, "-o", folder]
    done = await run(program, "server", *options, env={"PATH": programs.node_path()})
    failures, passed = {}, Counter()
    for file in folder.glob("*/checks.json"):
        scenario = re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]
        checks = json.loads(file.read_text())
        failures[scenario] = [
            f"{one['id']}: {one.get('errorMessage')}"
            for one in checks
            if one["status"] == "FAILURE"
        ]
        passed.update((scenario, one["id"]) for one in checks if one["status"] == "SUCCESS")
    unscored = set(re.findall(r"[✓✗] (\S+) \(", done.stdout.partition("Not scored")[2]))
    return failures, unscored, passed


def failing(results):
    return {scenario for scenario, failures in results.items() if failures}


@pytest.mark.parametrize("revision", SCORED)
async def test_every_check_that_passes_directly_passes_through_the_proxy(
    proxy, example, tmp_path, revision
):
    await proxy.add("example", url=example)
    await proxy.approve("example", effect="read")

    direct, _, passed_directly = await conformance(example, tmp_path / "direct", revision)
    proxied, unscored, passed = await conformance(
        await proxy.url("example"), tmp_path / "proxied", revision
    )

    scored = {
        scenario: failures for scenario, failures in proxied.items() if scenario not in unscored
    }
    assert len(scored) == SCORED[revision]
    assert {scenario: failures for scenario, failures in scored.items() if failures} == {}
    assert {scenario: proxied[scenario] for scenario in UNSCORED[revision]} == {
        one: [] for one in UNSCORED[revision]
    }
    assert failing(proxied) <= failing(direct)
    assert passed_directly - passed == Counter()
    assert passed_directly.total() == CHECKS[revision]


@pytest.mark.parametrize("revision", SCORED)
async def test_with_the_upstream_in_the_other_era_only_era_bound_handlers_miss(
    proxy, example, start_host, tmp_path, revision
):
    [other] = SCORED.keys() - {revision}
    await proxy.add("example", url=example, revisions=[other])
    await proxy.approve("example", effect="read")

    direct, *_ = await conformance(example, tmp_path / "direct", revision)
    proxied, *_ = await conformance(await proxy.url("example"), tmp_path / "proxied", revision)

    assert failing(proxied) - failing(direct) == ERA_BOUND[revision].keys()
    assert statement(revision, other)["era-bound-handlers"].level is Level.UNSUPPORTED
    host = await start_host(example, other, capabilities=ASKABLE)
    for method, params in ERA_BOUND[revision].values():
        reply = await host.request(method, params)
        assert "unknown" not in reply.text.lower(), reply.text
        assert reply.error or reply.result.get("isError") or "error" in reply.text.lower(), params
    assert host.questions == []
