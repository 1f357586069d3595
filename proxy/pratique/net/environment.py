"""The environment variables that apply to the running task.

The background proxy serves many hosts, and each has variables of its own. They are set in the task
that serves the host, and every task and thread that it starts inherits them.
"""

import os
import shutil
from collections.abc import Mapping
from contextvars import ContextVar

HOST_VARIABLES: ContextVar[Mapping[str, str]] = ContextVar("host variables")


def variables() -> Mapping[str, str]:
    """Return the variables of the host that is being served, or else those of this process."""
    return HOST_VARIABLES.get(os.environ)


def which(program: str) -> str | None:
    return shutil.which(program, path=variables().get("PATH", os.defpath))
