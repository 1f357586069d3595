"""Runs a server until a signal stops it, and formats its log."""

import asyncio
import gc
import json
import logging
import resource
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import uvloop

from pratique.cli.output import say_lines

OPEN_FILES = 10_240 if sys.platform == "darwin" else 65_536
"""The limit on open files that a server asks for. macOS may refuse more. It is not the hard limit,
because children inherit it, and some programs close every possible descriptor as they start.
"""
SWITCH_INTERVAL = 0.00005
"""The seconds for which a busy thread may keep the event loop waiting. A call waits for it about
twenty times, so Python's default of 5 ms would add up.
"""


class TextLog(logging.Handler):
    """Writes log records to stderr for a person to read."""

    def emit(self, record: logging.LogRecord) -> None:
        level = (
            f"{record.levelname.lower()}: ",
            "bold red" if record.levelno >= logging.ERROR else "bold yellow",
        )
        # If nobody reads the log any more, that is no reason to stop serving.
        with suppress(OSError):
            say_lines(
                self.format(record),
                margin=level if record.levelno >= logging.WARNING else "",
                err=True,
            )


class JsonLog(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes each log record to stderr as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat()
        return json.dumps(
            {
                "time": time,
                "level": record.levelname.lower(),
                "logger": record.name,
                "message": super().format(record),
            }
        )


def run_until_signalled(work: Coroutine[Any, Any, None], handler: logging.Handler) -> None:
    """Run `work` until it ends, or until SIGTERM, SIGINT or SIGHUP cancels it."""
    logging.basicConfig(level=logging.WARNING, format="%(message)s", handlers=[handler])
    logging.getLogger("pratique").setLevel(logging.INFO)

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))

    gc.freeze()  # Imported objects are never freed, so the collector need not scan them.
    # Ended connections and replaced releases are old by then, so full passes must come too.
    gc.set_threshold(20_000, 3, 1)
    sys.setswitchinterval(SWITCH_INTERVAL)

    async def run() -> None:
        task = asyncio.create_task(work)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(
                number, lambda: task.cancelling() or task.cancel()
            )
        with suppress(asyncio.CancelledError):
            await task

    uvloop.run(run())
