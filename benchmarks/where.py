"""Shows where a call's CPU time goes under load.

OPA's share comes from the kernel's counters, and Python's from py-spy's samples.
"""

import asyncio
import re
from collections import Counter

import uvloop

from benchmarks.load import connected
from benchmarks.stage import CALLERS, Stage, family
from tests.harness import programs
from tests.harness.processes import run

PARTS = {
    "Evidence: records, encryption, SQLite": (
        r"pratique/(evidence|store|keys|gate/recorder)|"
        r"\(sqlalchemy/"
    ),
    "Asking OPA": r"pratique/policy/",
    "Pins, schema, limits, containment, screening": (
        r"pratique/(gate|registry|limits|containment|idempotency|approvals)/"
    ),
    "Tokens in and out": r"pratique/(identity|credentials)/",
    "MCP downstream and upstream": r"pratique/mcp/",
    "HTTP from the host: uvicorn, routes": r"\(uvicorn/|pratique/server/routes",
}


def part_of(stack):
    """That of the innermost frame that has one."""
    found = (
        part
        for frame in reversed(stack)
        for part, pattern in PARTS.items()
        if re.search(pattern, frame)
    )
    return next(found, "The event loop")


async def main():
    spy = programs.pypi("py-spy==0.4.4") / "py-spy"
    async with Stage() as stage:
        served = await stage.serve(
            await stage.workspace({"stub": stage.exchanged(await stage.stub())})
        )
        callers, members = (
            await connected(stage.target(served, "stub"), CALLERS),
            family(served.process.pid),
        )
        options = [
            "--duration=20",
            "--rate=200",
            "--format=raw",
            "--gil",
            "--nonblocking",
            "--function",
        ]
        before = [sum(each.cpu_times()[:2]) for each in members]
        sampling = run(
            spy, "record", "--pid", members[0].pid, *options, "--output", stage.folder / "stacks"
        )
        (await asyncio.gather(sampling, *(caller.keep_calling(21) for caller in callers)))[
            0
        ].succeeded()
        python, *children = (
            sum(each.cpu_times()[:2]) - then for each, then in zip(members, before, strict=True)
        )
        parts, functions = Counter(), Counter()
        # Without pausing the process, py-spy now and then reads a name that is garbage.
        for stack, samples in re.findall(
            r"(?m)^(.*) (\d+)$", (stage.folder / "stacks").read_text(errors="replace")
        ):
            parts[part_of(stack.split(";"))] += int(samples)
            functions[stack.split(";")[-1]] += int(samples)
    share = python / (python + sum(children))
    print(f"| Part | Of a call's CPU |\n|---|--:|\n| OPA | {1 - share:.0%} |")
    for part, samples in parts.most_common():
        print(f"| {part} | {share * samples / parts.total():.0%} |")
    for function, samples in functions.most_common(3):
        print(f"{share * samples / parts.total():.1%} {function}")


if __name__ == "__main__":
    uvloop.run(main())
