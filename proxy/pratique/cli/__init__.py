"""The command line. Each command imports what it needs when it runs, so that the others start quickly."""

import gc
import io
import sys


def main() -> None:
    # Imports make many objects and no garbage, and a call makes thousands of short-lived ones with almost no cycles.
    gc.set_threshold(100_000, 20, 20)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    from pratique.cli.app import app

    app(prog_name="pratique")
