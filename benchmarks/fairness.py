"""Measures how much one caller's or one upstream's excess delays a bystander's small calls.

Each row has a fresh server. The bystander's p99 beside the excess is compared with its quiet value.
"""

import argparse
import asyncio
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from statistics import quantiles

import uvloop

from benchmarks.load import Caller, connected
from benchmarks.stage import STUB, Stage, family

SESSION = "2025-11-25"
SLOW_RULE = """
deny contains "never" if {
    input.arguments.path == "/srv/app/slow"
    some a in numbers.range(1, 200)
    some b in numbers.range(1, 100)
    a + b < 0
}
"""
EXCESSES = {
    "80 sessions of one caller, with a child each": ("child", 80, SESSION, {}),
    "20 calls of 1 MB to a stopped child": (
        "child",
        20,
        None,
        {"fault": "stop", "text": "x" * 10**6},
    ),
    "A flood of SSE comments": ("other", 1, None, {"fault": "flood"}),
    "A flood on stderr": ("child", 1, None, {"fault": "flood"}),
    "`redact secrets` on results of 10 MB": ("other", 1, None, {"size": 10**7}),
    "100 slow decisions at once": ("other", 100, None, {"path": "/srv/app/slow"}),
}
"""The upstream, the number of connections, their revision, and the arguments of their calls."""


def misbehave(target, count, seconds):
    """This runs in a process of its own, so that its own work does not delay the bystander."""

    async def keep_calling():
        caller = None
        while True:
            try:
                caller = caller or await Caller.connect(target)
                await caller.call()
            except AssertionError:  # It was refused.
                await asyncio.sleep(0.1)
            if target.revision == SESSION:
                await asyncio.sleep(1)

    async def run():
        calling = asyncio.gather(*(keep_calling() for _ in range(count)))
        with suppress(TimeoutError):
            await asyncio.wait_for(calling, seconds)

    uvloop.run(run())


async def p99(caller, seconds):
    return quantiles(await caller.keep_calling(seconds), n=100, method="inclusive")[-1] * 1e3


async def measure(name, seconds):
    upstream, count, revision, arguments = EXCESSES[name]
    async with Stage() as stage:
        root = await stage.workspace(
            {
                "stub": stage.exchanged(await stage.stub()),
                "other": stage.exchanged(await stage.stub()),
                "child": {"command": [*STUB, "stdio"], "deadline": "2s"},
            }
        )
        with (root / "policies/main.rego").open("a") as policy:
            policy.write(SLOW_RULE)
        served = await stage.serve(root)
        # Beside a child's trouble, the bystander has a child of the same upstream.
        own = stage.target(served, "child" if upstream == "child" else "stub")
        own.tokens = own.tokens[1:]
        [bystander] = await connected(own, 1)
        target = stage.target(served, upstream, arguments={"text": "a", **arguments})
        target.revision = revision or target.revision
        with ProcessPoolExecutor(1, get_context("spawn")) as apart:
            await asyncio.wrap_future(apart.submit(misbehave, target, 0, 0))
            quiet = await p99(bystander, seconds)
            excess = asyncio.wrap_future(apart.submit(misbehave, target, count, seconds))
            beside, _ = await asyncio.gather(p99(bystander, seconds), excess)
        memory = family(served.process.pid)[0].memory_info().rss / 1e6
    print(
        f"| {name} | {quiet:.1f} ms | {beside:.1f} ms | {beside / quiet:.1f}× | {memory:.0f} MB |",
        flush=True,
    )


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--only", default="", help="a word in the rows to run")
    options = parser.parse_args()
    print("| Beside | Quiet p99 | p99 | Ratio | pratique's RSS |\n|---|--:|--:|--:|--:|")
    for name in (name for name in EXCESSES if options.only in name):
        await measure(name, options.seconds)


if __name__ == "__main__":
    uvloop.run(main())
