"""Writes a release's policies to a temporary folder, and runs OPA's commands there."""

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
QUERY = "query.rego"
OWN_MODULES = {
    name: Path(__file__).with_name(name).read_text() for name in (QUERY, "containment.rego")
}
"""The Rego that is part of pratique, which is loaded beside a workspace's policies."""
COMMAND_TIMEOUT = 60


def data_document(policies: Policies) -> Object:
    own = {"digest": policies.digest, "containment": policies.containment}
    return {**policies.data, QUERY_PACKAGE: own}


@contextmanager
def bundle_folder(policies: Policies) -> Iterator[Path]:
    """Yield a folder with the policies. They keep their paths, which OPA's errors then name."""
    with tempfile.TemporaryDirectory(prefix="pratique-") as name:
        folder = Path(name)
        for path, source in {**policies.modules, **OWN_MODULES}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(source.encode())
        (folder / "data.json").write_bytes(dumps(data_document(policies)))
        yield folder


async def run_opa(
    opa: Path, folder: Path, *arguments: str, keeps_output: bool = False
) -> tuple[int, bytes]:
    """Run an OPA command in the folder, and return its exit status and its output.

    If the command fails, its error output is returned instead. Set `keeps_output` for a command
    that still prints its report when it fails.
    """
    try:
        process = await asyncio.create_subprocess_exec(
            opa, *arguments, cwd=folder, env={}, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
    except OSError as error:
        raise broken(f"{opa} can't be run: {error.strerror}") from None
    try:
        output, errors = await asyncio.wait_for(process.communicate(), COMMAND_TIMEOUT)
    except TimeoutError:
        raise broken(f"opa {arguments[0]} did not finish within {COMMAND_TIMEOUT} s") from None
    finally:
        if process.returncode is None:
            process.kill()
        status = await process.wait()
    if keeps_output:
        return status, output or errors
    return status, (errors or output) if status else output


def broken(cause: str) -> BrokenWorkspace:
    """Return the error for a problem that belongs to no single policy file."""
    return BrokenWorkspace(Problem("policies", None, cause))
