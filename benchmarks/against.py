"""Compares the CPU time of one call in this checkout with that in another.

The two servers take turns in short rounds, so that a busy machine slows both alike. Each figure
includes OPA. Containment and history are off.
"""

import argparse
import asyncio
from operator import methodcaller
from pathlib import Path
from statistics import quantiles

import uvloop

from benchmarks.load import connected, hang_up
from benchmarks.stage import CALLERS, Stage, cpu_seconds
from tests.harness.processes import Served

CALLS = 640
LOADS = {
    "read": (CALLERS, {}),
    "read, one caller": (1, {}),
    "write": (CALLERS, {"tool": "write"}),
    "session host": (CALLERS, {"revision": "2025-11-25"}),
}


LARGE = {
    "a list of 200 tools": (200, 20, methodcaller("request", "tools/list", {})),
    "a list of 2,000 tools": (2000, 3, methodcaller("request", "tools/list", {})),
    "a result of 10 MB, as rows": (20, 1, methodcaller("call")),
}
"""The number of tools, how often the request is sent in a round, and the request."""
ROWS = {"text": "a", "rows": 100_000}


async def start(stage, stub, checkout):
    workspace = await stage.without_history(stub, checkout / "proxy/pratique")
    served = Served(workspace, env={"PYTHONPATH": checkout.absolute() / "proxy"})
    return await stage.enter_async_context(served)


async def microseconds(served, callers, calls, request):
    async def call_often(caller):
        for _ in range(calls // len(callers)):
            await request(caller)

    before = cpu_seconds(served.process.pid)
    await asyncio.gather(*map(call_often, callers))
    return (cpu_seconds(served.process.pid) - before) / calls * 1e6


async def row(name, stage, servers, rounds, count, calls, request, **fields):
    sides = [
        (served, await connected(stage.target(served, "stub", **fields), count), calls, request)
        for served in servers
    ]
    # The first round only warms up.
    _, *pairs = [[await microseconds(*side) for side in sides] for _ in range(rounds + 1)]
    for side in sides:
        hang_up(side[1])
    ours, theirs = (sum(times) / rounds for times in zip(*pairs, strict=True))
    low, middle, high = quantiles(one / two for one, two in pairs)
    spread = f"{middle:.2f}× ({low:.2f} to {high:.2f})"
    print(f"| {name} | {ours:,.0f} µs | {theirs:,.0f} µs | {spread} |", flush=True)


async def compare(other, rounds):
    print("| | This | The other | Ratio, median and quartiles |\n|---|--:|--:|--:|")
    checkouts = Path(__file__).parents[1], other
    async with Stage() as stage:
        stub = await stage.stub()
        servers = [await start(stage, stub, each) for each in checkouts]
        for name, (count, fields) in LOADS.items():
            await row(name, stage, servers, rounds, count, CALLS, methodcaller("call"), **fields)
    for name, (tools, calls, request) in LARGE.items():
        async with Stage() as stage:
            stub = await stage.stub(tools)
            servers = [await start(stage, stub, each) for each in checkouts]
            await row(name, stage, servers, rounds, 1, calls, request, arguments=ROWS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the folder that holds the other version's proxy/")
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    uvloop.run(compare(options.other, options.rounds))


if __name__ == "__main__":
    main()
