"""A release's policies as a folder that OPA's commands read."""

import asyncio
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE

from pratique.core.strictjson import Object, dumps
from pratique.workspace.problems import BrokenWorkspace, Problem
from pratique.workspace.release import Policies

QUERY_PACKAGE = "pratique_query"
QUERY = Path(__file__).with_name("query.rego")
COMMAND_TIMEOUT = 60


def data_document(policies: Policies) -> Object:
    return {**policies.data, QUERY_PACKAGE: {"digest": policies.digest}}


@contextmanager
def bundle_folder(policies: Policies) -> Iterator[Path]:
    """Modules keep their paths, so that OPA's errors name the workspace's files."""
    with tempfile.TemporaryDirectory(prefix="pratique-") as name:
        folder = Path(name)
        for path, source in policies.modules.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(source.encode())
        (folder / QUERY.name).write_bytes(QUERY.read_bytes())
        (folder / "data.json").write_bytes(dumps(data_document(policies)))
        yield folder


async def run_opa(opa: Path, folder: Path, *arguments: str, keeps_output: bool = False) -> tuple[int, bytes]:
    """Run one command in the folder. Returns its status, and its output or, if it failed, its complaint.

    `keeps_output` is for a command that still reports when it fails.
    """
    try:
        process = await asyncio.create_subprocess_exec(
            opa, *arguments, cwd=folder, env={}, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
    except OSError as error:
        raise broken(f"{opa} can't be run: {error.strerror}") from None
    try:
        output, complaint = await asyncio.wait_for(process.communicate(), COMMAND_TIMEOUT)
    except TimeoutError:
        raise broken(f"opa {arguments[0]} did not finish within {COMMAND_TIMEOUT} s") from None
    finally:
        if process.returncode is None:
            process.kill()
        status = await process.wait()
    if keeps_output:
        return status, output or complaint
    return status, (complaint or output) if status else output


def broken(cause: str) -> BrokenWorkspace:
    """A problem of the policies as a whole."""
    return BrokenWorkspace(Problem("policies", None, cause))
