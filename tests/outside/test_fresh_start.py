"""The demo, and the product as people install it."""

import subprocess
import sys
from pathlib import Path

import mcp
import pytest
from uv import find_uv_bin

from tests.harness import programs
from tests.harness.processes import Served, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]


async def test_the_demo_runs_to_its_end():
    done = (await run(ROOT / "scripts/demo")).succeeded()

    assert "exactly git_show and git_add, of 12, are hidden" in done.stdout
    assert "$ pratique log verify" in done.stdout


def wheel(folder):
    subprocess.run(
        [find_uv_bin(), "build", "--quiet", "--python", sys.executable, "-o", folder, ROOT],
        check=True,
    )
    return str(next(folder.glob("*.whl")))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
async def test_an_installed_copy_serves_a_real_server(tmp_path, source):
    programs.install_python(tmp_path / "installed", source(tmp_path / "dist"))
    pratique, workspace = tmp_path / "installed/bin/pratique", tmp_path / "gate"
    server = programs.pypi("mcp-server-time==2026.10.19") / "mcp-server-time"

    (await run(pratique, "init", workspace, cwd=tmp_path)).succeeded()
    (await run(pratique, "add", "time", "--", server, cwd=workspace)).succeeded()
    (await run(pratique, "approve", "time", "--yes", cwd=workspace)).succeeded()
    async with (
        Served(workspace, program=[pratique]) as served,
        mcp.Client(f"{served.url}/mcp/time") as client,
    ):
        result = await client.call_tool("get_current_time", {"timezone": "Asia/Tokyo"})

    assert "+09:00" in result.content[0].text
    assert (workspace / "policies/main_test.rego").exists()


async def test_the_repository_is_a_working_workspace(tmp_path):
    for name in ("pratique.yaml", "policies", "registry"):
        subprocess.run(["cp", "-R", ROOT / name, tmp_path], check=True)
    (tmp_path / ".venv").symlink_to(ROOT / ".venv")

    async with Served(tmp_path) as served, mcp.Client(f"{served.url}/mcp/time") as client:
        assert not (await client.call_tool("get_current_time", {"timezone": "UTC"})).is_error
    (await run(ROOT / ".venv/bin/pratique", "check", cwd=tmp_path)).succeeded()
