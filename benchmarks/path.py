"""Counts the files and functions of pratique that one call enters, and how deep it goes.

The call is a read, from a stateless HTTP host to a warm HTTP upstream. It is made several times,
and only what every one of them enters is counted, which leaves out the server's timers. To trace
another version, put its `proxy` folder in PYTHONPATH.
"""

import argparse
import json
import re
import runpy
import signal
import sys
import threading
from collections import defaultdict
from pathlib import Path

import uvloop

import pratique
from benchmarks.load import connected
from benchmarks.stage import Stage
from tests.harness.processes import Served
from tests.harness.waiting import eventually

SOURCE = f"{Path(pratique.__file__).parent}/"
CALLS = 20
TRACED = (sys.executable, "-c", "from benchmarks.path import run_traced; run_traced()")


def run_traced():
    """Run the command line. At each SIGUSR1, print what it has entered since the one before."""
    deepest = {}

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(SOURCE):
            stack = stack_of(frame)
            deepest[stack[-1]] = max(stack, deepest.get(stack[-1], []), key=len)

    def report(*_):
        print("\ntraced", json.dumps(deepest.copy()), flush=True)
        deepest.clear()
        sys.setprofile(note)

    threading.setprofile(note)
    signal.signal(signal.SIGUSR1, report)
    runpy.run_module("pratique", run_name="__main__")


def stack_of(frame):
    """Return pratique's own frames, outermost first, without the command that runs the loop."""
    stack = []
    while frame:
        file = frame.f_code.co_filename
        if file.startswith(SOURCE) and not file.startswith((f"{SOURCE}cli/", f"{SOURCE}__main__")):
            stack.insert(0, f"{file.removeprefix(SOURCE)} {frame.f_code.co_qualname}")
        frame = frame.f_back
    return stack or ["cli"]


async def trace(is_contained):
    """Return the deepest stack of each function that every call enters."""
    async with Stage() as stage:
        stub = await stage.stub()
        if is_contained:
            workspace = await stage.workspace({"stub": stage.exchanged(stub)})
        else:
            workspace = await stage.without_history(stub, Path(SOURCE))
        paths = {"PYTHONPATH": f"{Path(SOURCE).parent}:{Path(__file__).parents[1]}"}
        served = await stage.enter_async_context(Served(workspace, program=TRACED, env=paths))
        [caller] = await connected(stage.target(served, "stub"), 1)

        def reports():
            return re.findall(r"^traced (.*)\n", served.output, re.MULTILINE)

        for done in range(CALLS + 1):
            await caller.call()
            served.process.send_signal(signal.SIGUSR1)
            await eventually(lambda done=done: len(reports()) > done, "the trace")
    calls = [json.loads(report) for report in reports()[1:]]
    always = [name for name in calls[-1] if all(name in call for call in calls)]
    return {name: min((call[name] for call in calls), key=len) for name in always}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", action="store_true", help="name them, and the deepest stack")
    parser.add_argument("--containment", action="store_true", help="leave it and history on")
    options = parser.parse_args()
    stacks, files = uvloop.run(trace(options.containment)), defaultdict(list)
    for file, function in map(str.split, stacks):
        files[file].append(function)
    deepest = max(stacks.values(), key=len)
    if options.list:
        for file, functions in sorted(files.items()):
            print(f"{file}: {', '.join(functions)}")
        print("", *deepest, "", sep="\n")
    print(f"{len(files)} files, {len(stacks)} functions, {len(deepest)} frames deep")


if __name__ == "__main__":
    main()
