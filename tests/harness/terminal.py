"""Runs a command in a terminal, as a person who types an answer at each question."""

import asyncio
import contextlib
import os
import pty
import re

from tests.harness.processes import PRATIQUE, environment


async def in_terminal(*arguments, answers=(), cwd=None, env=None):
    """Return the exit status and the text shown. The answers are typed ahead."""
    ours, theirs = pty.openpty()
    env = environment({"COLUMNS": "200", "TERM": "dumb", **(env or {})})
    process = await asyncio.create_subprocess_exec(
        *PRATIQUE,
        *map(str, arguments),
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=cwd,
        env=env,
    )
    os.close(theirs)
    os.write(ours, "".join(f"{answer}\n" for answer in answers).encode())

    def read():
        shown = b""
        with contextlib.suppress(OSError):  # Linux ends a terminal with an error.
            while piece := os.read(ours, 65536):
                shown += piece
        return re.sub(r"\x1b\[[\d;]*m|\r", "", shown.decode())

    try:
        text = await asyncio.to_thread(read)
        return await process.wait(), text
    finally:
        if process.returncode is None:
            process.kill()
        os.close(ours)
