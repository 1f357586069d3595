"""The command line. `app.py` lists the commands, and `commands/` implements them."""

import gc
import io
import os
import sys


def main() -> None:
    # Imports create many objects and no garbage, and a call creates thousands of short-lived
    # objects with almost no cycles, so frequent collections would only waste time.
    gc.set_threshold(100_000, 20, 20)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # These imports come after the threshold is set, and a relay is spared the slow one.
    if plain := _plain_stdio(sys.argv[1:]):
        from pratique.relay.stdio import relay

        sys.exit(relay(*plain))
    from pratique.cli.app import app

    app(prog_name="pratique")


def _plain_stdio(words: list[str]) -> tuple[str, str | None] | None:
    """Return the workspace and upstream of `stdio [NAME] [--workspace DIR]`, if all is in order.

    Any other spelling, and every mistake, is left to the full command line.
    """
    folder = os.environ.get("PRATIQUE_WORKSPACE")
    if words[-2:-1] == ["--workspace"]:
        words, folder = words[:-2], words[-1]
    if not folder or words[:1] != ["stdio"] or len(words) > 2 or words[-1].startswith("-"):
        return None
    root = os.path.realpath(os.path.expanduser(folder))
    name = words[1] if words[1:] else None
    return (root, name) if os.path.exists(f"{root}/pratique.yaml") else None
