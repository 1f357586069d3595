"""Measures calls per second, latency, CPU and memory.

It compares pratique with a direct connection and other proxies, in interleaved rounds.
"""

import argparse
import asyncio
import compileall
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import uvloop

import pratique
from benchmarks.load import Target, connected, hang_up
from benchmarks.peers import PEERS
from benchmarks.stage import CALLERS, STUB, Stage, cpu_seconds, rss_mb, settle


async def one_round(target, pid, seconds):
    callers = await connected(target, CALLERS)
    latency = median(await callers[0].keep_calling(seconds / 2))
    cpu, began = pid and cpu_seconds(pid), time.perf_counter()
    calls = sum(
        map(len, await asyncio.gather(*(caller.keep_calling(seconds) for caller in callers)))
    )
    elapsed = time.perf_counter() - began
    hang_up(callers)
    await settle()
    return {
        "p50": latency * 1e3,
        "rate": calls / elapsed,
        "cpu": (cpu_seconds(pid) - cpu) / calls * 1e6 if pid else 0,
    }


async def contestants(stage, peers):
    stub = await stage.stub()
    served = await stage.serve(await stage.workspace({"stub": stage.exchanged(stub)}))
    child = await stage.serve(
        await stage.workspace({"child": {"command": [*STUB, "stdio"], "shared": True}})
    )
    forgetful = await stage.serve(
        await stage.workspace({"stub": stage.exchanged(stub)}, history={"window": "0s"})
    )
    pid = served.process.pid
    return {
        "direct": (Target(stub), None),
        "pratique": (stage.target(served, "stub"), pid),
        "pratique, write": (stage.target(served, "stub", tool="write"), pid),
        "pratique, session host": (stage.target(served, "stub", revision="2025-11-25"), pid),
        "pratique, no history": (stage.target(forgetful, "stub"), forgetful.process.pid),
        "pratique, stdio upstream": (stage.target(child, "child"), child.process.pid),
        **{name: await PEERS[name](stage, stub) for name in peers},
    }


async def measure(rounds, seconds, peers):
    async with Stage() as stage:
        entries = await contestants(stage, peers)
        memory = {}
        for name, (target, pid) in entries.items():
            hang_up(await connected(target, 1))
            memory[name] = pid and rss_mb(pid)
        samples = defaultdict(list)
        for _ in range(rounds + 1):
            for name, (target, pid) in entries.items():
                samples[name].append(await one_round(target, pid, seconds))
    # The first round only warms up.
    medians = {
        name: {key: median(one[key] for one in its[1:]) for key in its[0]}
        for name, its in samples.items()
    }
    direct = medians["direct"]["p50"]
    return {
        name: {**its, "added": its["p50"] - direct, "rss": memory[name] or 0}
        for name, its in medians.items()
    }


def report(results):
    print(
        f"| | Calls/s at {CALLERS} | Added p50, one caller | CPU a call | RSS, idle |\n"
        "|---|--:|--:|--:|--:|"
    )
    for name, its in results.items():
        print(
            f"| {name} | {its['rate']:,.0f} | {its['added']:.2f} ms | {its['cpu']:,.0f} µs | "
            f"{its['rss']:.0f} MB |"
        )
    ours = results["pratique"]
    print(
        f"\nCalls/s of write against read: {results['pratique, write']['rate'] / ours['rate']:.2f}×"
    )
    for name in (name for name in PEERS if name in results):
        rate, added = (ours[key] / results[name][key] for key in ("rate", "added"))
        print(f"Against {name}: calls/s {rate:.2f}×, added p50 {added:.2f}×")


def chart(results):
    rates = {name: its["rate"] for name, its in results.items() if name not in ("direct", "nginx")}
    parts = [
        f'<rect width="680" height="{len(rates) * 28 + 56}" fill="#fff"/>',
        '<text x="16" y="26" font-weight="bold">',
    ]
    parts.append(f"Calls a second, with {CALLERS} callers</text>")
    for row, (name, rate) in enumerate(rates.items()):
        y, width, colour = (
            44 + row * 28,
            410 * rate / max(rates.values()),
            "#8a94a3" if name in PEERS else "#1d56c2",
        )
        parts.append(f'<text x="190" y="{y + 14}" text-anchor="end">{name}</text>')
        parts.append(
            f'<rect x="200" y="{y}" width="{width:.0f}" height="19" rx="3" fill="{colour}"/>'
        )
        parts.append(f'<text x="{208 + width:.0f}" y="{y + 14}">{rate:,.0f}</text>')
    size = f'width="680" height="{len(rates) * 28 + 56}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=2, help="of load in each round")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--chart", type=Path, help="where to write an SVG")
    options = parser.parse_args()
    compileall.compile_dir(Path(pratique.__file__).parent, quiet=1)  # As any installation does.
    results = uvloop.run(measure(options.rounds, options.seconds, options.peers))
    report(results)
    if options.chart:
        options.chart.write_text(chart(results))


if __name__ == "__main__":
    main()
