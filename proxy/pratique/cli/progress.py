"""Shows the progress of slow work on stderr, so that stdout holds only the result."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pratique.cli.output import say
from pratique.core.text import one_line


@contextmanager
def showing_progress() -> Iterator[Callable[[str, str], None]]:
    """Yield a function that shows an upstream's current step.

    A terminal gets a row for each upstream, which is cleared at the end. Any other stream gets a
    line for each step.
    """
    if not sys.stderr.isatty():
        yield lambda upstream, step: say(f"{upstream}: {one_line(step)}", err=True)
        return

    # Importing rich is slow, and most commands that import this module draw no progress.
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    console = Console(stderr=True)
    rows: dict[str, TaskID] = {}

    def show(upstream: str, step: str) -> None:
        if upstream not in rows:
            rows[upstream] = display.add_task(upstream, total=None)
        display.update(rows[upstream], description=one_line(f"{upstream}: {step}", 100))

    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        yield show


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the amount done and the total. Only a terminal shows the bar."""
    # Importing rich is slow, and most commands that import this module draw no progress.
    from rich.console import Console
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, of: bar.update(task, completed=done, total=of)
