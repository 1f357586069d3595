"""What the process that commands are forked from has loaded."""

import importlib
import os
import pkgutil
import sys

import pratique
from pratique.cli import main

for module in pkgutil.walk_packages(pratique.__path__, "pratique."):
    if not module.name.endswith(("__main__", "signatures")) and "migrations" not in module.name:
        importlib.import_module(module.name)


def command(arguments, streams, cwd, env):
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    sys.stdin = open(0)  # noqa: SIM115
    sys.argv[1:] = arguments
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    main()
