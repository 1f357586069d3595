import os
from pathlib import Path

import pytest
from uv import find_uv_bin

from benchmarks.coding import measure
from tests.harness import programs


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_a_coding_task_is_quiet_and_the_injection_in_its_page_is_stopped(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(find_uv_bin()).parent}{os.pathsep}{programs.node_path()}")

    calls, asked, refusals, requested = await measure()

    assert (calls, len(asked), requested) == (40, 2, ["/retries"])
    assert refusals == [*["denied"] * 5, "protected", "denied"]
