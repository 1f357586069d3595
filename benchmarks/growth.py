"""Measures how costs grow with messages, tools, upstreams, open streams and policy data.

Each measurement uses a fresh server.
"""

import asyncio
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import median

import psutil
import uvloop

from benchmarks.load import Caller, connected, hang_up
from benchmarks.stage import Stage, rss_mb


async def timed(work, times):
    """The median, in milliseconds, after one run to warm up."""
    taken = []
    for _ in range(times + 1):
        began = time.perf_counter()
        await work()
        taken.append(time.perf_counter() - began)
    return median(taken[1:]) * 1e3


async def row(stage, served, what, own, route="stub", **fields):
    [caller] = await connected(stage.target(served, route, **fields), 1)
    call = await timed(caller.call, 200)
    print(f"| {what} | {own} | {call:.1f} ms | {rss_mb(served.process.pid):.0f} MB |", flush=True)
    hang_up([caller])
    await served.stop()


async def served_stub(stage, tools=20, **options):
    return await stage.serve(
        await stage.workspace({"stub": stage.exchanged(await stage.stub(tools))}, **options)
    )


async def large_calls(shape, stage, size):
    served = await served_stub(stage)
    wanted = {
        "Result, as text": {"size": size},
        "Result, as rows": {"rows": size // 100},
        "Arguments, as text": {"text": "x" * size, "size": 1000},
    }[shape]
    [large] = await connected(stage.target(served, "stub", arguments={"text": "", **wanted}), 1)
    own = f"a call {await timed(large.call, 9):.1f} ms"
    if size >= 10**6:
        [small] = await connected(stage.target(served, "stub"), 1)
        # In a process of its own, or reading the large answers would hold up the small caller.
        with ProcessPoolExecutor(1, get_context("spawn")) as apart:
            await asyncio.wrap_future(apart.submit(call_for, large.target, 0))
            calling = asyncio.wrap_future(apart.submit(call_for, large.target, 5))
            _, beside = await asyncio.gather(calling, small.keep_calling(5))
        own += (
            f"; small ones beside them {median(beside) * 1e3:.0f} ms, "
            f"at worst {max(beside) * 1e3:.0f} ms"
        )
    await row(stage, served, f"{shape}: {size // 1000:,} KB", own)


def call_for(target, seconds):
    async def call():
        await (await Caller.connect(target)).keep_calling(seconds)

    uvloop.run(call())


async def tools(stage, count):
    served = await served_stub(stage, count)
    [caller] = await connected(stage.target(served, "stub"), 1)
    await row(
        stage,
        served,
        f"{count:,} tools",
        f"a list {await timed(lambda: caller.request('tools/list', {}), 7):.0f} ms",
    )


async def upstreams(stage, count):
    stub = stage.exchanged(await stage.stub())
    served = await stage.serve(
        await stage.workspace({f"u{number}": stub for number in range(count)})
    )
    [caller] = await connected(stage.target(served, "", tool="u0_read"), 1)

    async def list_all():
        assert len((await caller.request("tools/list", {}))["tools"]) == 20 * count

    await row(
        stage,
        served,
        f"{count} upstreams",
        f"a list of all {await timed(list_all, 5):.0f} ms",
        "",
        tool="u0_read",
    )


async def streams(stage, count):
    served, opened = await served_stub(stage), []
    began = time.perf_counter()
    for number in range(count):
        opened.append(caller := await Caller.connect(stage.target(served, "stub"), number))
        caller.begin("subscriptions/listen", {"notifications": {"toolsListChanged": True}}).cancel()
        while b"acknowledged" not in b"".join(caller.body):
            assert time.perf_counter() < began + 300, caller.body
            await asyncio.sleep(0)
    assert psutil.Process(served.process.pid).num_fds() > count
    await row(
        stage,
        served,
        f"{count:,} open streams",
        f"opening one {(time.perf_counter() - began) / count * 1e3:.1f} ms",
    )
    hang_up(opened)


async def data(stage, count):
    await row(
        stage, await served_stub(stage, tenants=count), f"{count:,} entries of policy data", ""
    )


async def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print("| With | What it costs | Then a 1 KB call | RSS |\n|---|---|--:|--:|")
    sizes = {
        partial(large_calls, "Result, as text"): (10**3, 10**5, 10**6, 10**7),
        partial(large_calls, "Result, as rows"): (10**5, 10**6, 10**7),
        partial(large_calls, "Arguments, as text"): (10**5, 10**6, 10**7),
        tools: (20, 200, 2000),
        upstreams: (10, 200),
        streams: (100, 5000),
        data: (10, 100_000),
    }
    for scenario, counts in sizes.items():
        for count in counts:
            async with Stage() as stage:
                await scenario(stage, count)


if __name__ == "__main__":
    uvloop.run(main())
