"""Prints to the terminal. Printed text can carry no markup, terminal escape or extra line."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import typer

from pratique.core import strictjson
from pratique.core.errors import UsageError
from pratique.core.refusals import Refusal
from pratique.core.text import visible
from pratique.manage import report
from pratique.relay.link import Unavailable
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import MissingSecret

NEEDS_ATTENTION = 1
WRONG_USAGE = 2

Part: TypeAlias = str | tuple[str, str]
"""A piece of a line: either text, or text and the name of a `rich` style."""

_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]+")


def say(*parts: Part, margin: Part = "", hanging: bool = False, err: bool = False) -> None:
    """Print one line. Where a terminal is too narrow for it, each row starts with `margin`.

    With `hanging`, the rows after the first are only indented as far.
    """
    stream = sys.stderr if err else sys.stdout
    start, *rest = (_safe(part) for part in (margin, *parts))
    if not stream.isatty():
        print("".join(text for text, _ in (start, *rest)).rstrip(), file=stream, flush=True)
        return

    # Importing rich is slow, and a pipe does not need it.
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream)
    lead = Text.assemble(start)
    for row in Text.assemble(*rest).wrap(console, max(console.width - lead.cell_len, 20)):
        console.print(lead + row, soft_wrap=True)
        if hanging:
            lead = Text(" " * lead.cell_len)


def say_lines(*texts: str, margin: Part = "", err: bool = False) -> None:
    """Print texts that may have several lines, with `margin` before each line."""
    for text in texts:
        for line in text.split("\n"):
            say(line, margin=margin, err=err)


def warn(message: str) -> None:
    say(("warning: ", "bold yellow"), message, err=True)


def print_json(value: Any, *, compact: bool = False) -> None:
    """Print JSON in ASCII, which is safe in a terminal. `compact` puts it on one line."""
    text = strictjson.dumps(value).decode() if compact else strictjson.pretty(value)
    print(_BEYOND_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text), flush=True)


def print_report(**fields: object) -> None:
    """Print the fields as a versioned JSON document."""
    print_json(report(**fields))


def exit_if(needs_attention: object) -> None:
    """End the command with exit status 1 if the condition holds."""
    if needs_attention:
        raise typer.Exit(NEEDS_ATTENTION)


def ask_person(question: str, done: str, *, shown: bool = True) -> bool:
    """Ask for a yes or no in a terminal.

    A piped `y` does not count, because only a person who can see what they agree to may answer.
    """
    if not (shown and sys.stdin.isatty() and sys.stdout.isatty()):
        say(
            f"Nothing was {done}, since there is no terminal to ask in. To go ahead, add --yes.",
            err=True,
        )
        return False
    agreed = typer.confirm(question)
    if not agreed:
        say(f"Nothing was {done}.")
    return agreed


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


@contextmanager
def explaining_failures() -> Iterator[None]:
    """Turn a failure that the user can fix into a message and an exit status, with no traceback."""
    try:
        yield
    except UsageError as error:
        raise _failure(str(error), WRONG_USAGE) from None
    except (BrokenWorkspace, Refusal, MissingSecret, Unavailable) as failure:
        raise _failure(str(failure), NEEDS_ATTENTION) from None
    except BrokenPipeError:
        raise  # The reader closed the pipe, and typer exits quietly.
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        raise _failure(cause, NEEDS_ATTENTION) from None


def _failure(message: str, status: int) -> typer.Exit:
    first, *rest = message.split("\n")
    say(("error: ", "bold red"), first, err=True)
    say_lines(*rest, margin=" " * len("error: "), err=True)
    return typer.Exit(status)


def _safe(part: Part) -> tuple[str, str]:
    text, style = (part, "") if isinstance(part, str) else part
    return visible(text).replace("\n", "<U+000A>"), style
