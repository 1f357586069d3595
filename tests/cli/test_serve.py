"""The `serve` command as a process."""

import sys

import psutil
import pytest

from tests.harness.processes import PRATIQUE, Served


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads another process's limits")
async def test_the_limit_on_open_files_is_raised_as_far_as_allowed(proxy):
    limited = ["prlimit", "--nofile=256:2000", *PRATIQUE]

    async with Served(proxy.root, program=limited) as served:
        assert psutil.Process(served.process.pid).rlimit(psutil.RLIMIT_NOFILE) == (2000, 2000)
