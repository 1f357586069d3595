"""Compares the CPU time of one call in this checkout with that in another.

The two servers take turns in short rounds, so that a busy machine slows both alike. Each figure is
for the Python process alone, without OPA. Containment and history are off.
"""

import argparse
import asyncio
from pathlib import Path
from statistics import quantiles

import psutil
import uvloop

from benchmarks.load import connected, hang_up
from benchmarks.stage import CALLERS, Stage
from tests.harness.processes import Served

CALLS = 640
LOADS = {
    "read": (CALLERS, {}),
    "read, one caller": (1, {}),
    "write": (CALLERS, {"tool": "write"}),
    "session host": (CALLERS, {"revision": "2025-11-25"}),
}


async def start(stage, stub, checkout):
    workspace = await stage.without_history(stub, checkout / "proxy/pratique")
    served = Served(workspace, env={"PYTHONPATH": checkout.absolute() / "proxy"})
    return await stage.enter_async_context(served)


async def microseconds(served, callers):
    async def call_often(caller):
        for _ in range(CALLS // len(callers)):
            await caller.call()

    process = psutil.Process(served.process.pid)
    before = sum(process.cpu_times()[:2])
    await asyncio.gather(*map(call_often, callers))
    return (sum(process.cpu_times()[:2]) - before) / CALLS * 1e6


async def compare(other, rounds):
    print("| | This | The other | Ratio, median and quartiles |\n|---|--:|--:|--:|")
    async with Stage() as stage:
        stub = await stage.stub()
        servers = [await start(stage, stub, each) for each in (Path(__file__).parents[1], other)]
        for name, (count, fields) in LOADS.items():
            sides = [
                (served, await connected(stage.target(served, "stub", **fields), count))
                for served in servers
            ]
            # The first round only warms up.
            _, *pairs = [[await microseconds(*side) for side in sides] for _ in range(rounds + 1)]
            for _, callers in sides:
                hang_up(callers)
            ours, theirs = (sum(times) / rounds for times in zip(*pairs, strict=True))
            low, middle, high = quantiles(one / two for one, two in pairs)
            spread = f"{middle:.2f}× ({low:.2f} to {high:.2f})"
            print(f"| {name} | {ours:,.0f} µs | {theirs:,.0f} µs | {spread} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the folder that holds the other version's proxy/")
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    uvloop.run(compare(options.other, options.rounds))


if __name__ == "__main__":
    main()
