"""What upstreams are doing while a person waits for them. It goes to stderr, so that stdout stays a clean report."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pratique.cli.output import say
from pratique.core.text import one_line


@contextmanager
def showing_progress() -> Iterator[Callable[[str, str], None]]:
    """In a terminal, a row for each upstream that is cleared at the end. Anywhere else, a line for each step."""
    if not sys.stderr.isatty():
        yield lambda upstream, step: say(f"{upstream}: {one_line(step)}", err=True)
        return

    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    rows: dict[str, TaskID] = {}

    def show(upstream: str, step: str) -> None:
        if upstream not in rows:
            rows[upstream] = display.add_task(upstream, total=None)
        display.update(rows[upstream], description=one_line(f"{upstream}: {step}", 100))

    with display:
        yield show


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """It is told how much is done, and of how much. Only a terminal shows it."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, of: bar.update(task, completed=done, total=of)
