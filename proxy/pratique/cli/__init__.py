"""The command line. `app.py` lists the commands, and `commands/` implements them."""

import gc
import io
import sys


def main() -> None:
    # Imports create many objects and no garbage, and a call creates thousands of short-lived
    # objects with almost no cycles, so frequent collections would only waste time.
    gc.set_threshold(100_000, 20, 20)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # This import comes after the threshold is set, because it is slower with the default one.
    from pratique.cli.app import app

    app(prog_name="pratique")
