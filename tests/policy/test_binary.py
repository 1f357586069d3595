import asyncio
import subprocess
import sys

import pytest

from pratique.policy import binary
from pratique.policy.binary import OPA_VERSION, MissingProgram, find_opa, install
from pratique.policy.engine import check_policy
from pratique.workspace.problems import BrokenWorkspace
from tests.policy.asking import policies


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("PRATIQUE_OPA", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


async def test_a_named_program_is_used(monkeypatch):
    monkeypatch.setenv("PRATIQUE_OPA", sys.executable)
    assert str(await find_opa()) == sys.executable


@pytest.mark.parametrize("named", ["/absent/opa", "true"])
async def test_a_named_program_that_is_absent_or_not_opa_is_an_error_and_not_replaced(
    monkeypatch, named
):
    monkeypatch.setenv("PRATIQUE_OPA", named)
    with pytest.raises(BrokenWorkspace, match="PRATIQUE_OPA"):
        await check_policy(policies(""))


async def test_a_failed_installation_says_why_and_is_tried_again_once_for_all(
    empty_cache, monkeypatch
):
    attempts = []

    async def download(spec, prefix):
        attempts.append(spec)
        prefix.mkdir(exist_ok=True)
        await asyncio.sleep(0)
        if len(attempts) == 1:
            raise OSError("no route")

    monkeypatch.setattr(binary, "_download", download)
    with pytest.raises(MissingProgram, match=r"no route.*PRATIQUE_OPA"):
        await find_opa()
    await asyncio.gather(*(install(f"opa=={OPA_VERSION}") for _ in range(3)))
    assert len(attempts) == 2


async def test_the_installers_complaint_is_passed_on(empty_cache):
    with pytest.raises(MissingProgram, match=r"Could not install opa==\[ .*: \w"):
        await install("opa==[")


@pytest.mark.slow
def test_several_processes_install_opa_at_once(empty_cache):
    code = (
        "import asyncio, sys; from pratique.policy.binary import find_opa; "
        "print(asyncio.run(find_opa()))"
    )
    code += "; sys.exit('rattler' in sys.modules)"
    processes = [
        subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)
        for _ in range(3)
    ]
    [path] = {process.communicate()[0].strip() for process in processes}
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert OPA_VERSION in subprocess.check_output([path, "version"], text=True)
