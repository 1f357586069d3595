"""Measures the search on LiveMCPBench: what it finds, how long it takes, and what a host loads.

The tasks are split by a hash of their ids. The ranking was tuned with only the first half in view.
"""

import argparse
import hashlib
import json
import re
import sqlite3
import statistics
import time
from collections import Counter
from itertools import islice, pairwise
from pathlib import Path

import uvloop

from benchmarks.load import Caller, hang_up
from benchmarks.stage import STUB, Stage, cpu_seconds
from pratique.core.descriptors import Descriptor, Kind
from pratique.mcp.search.index import IndexedTool, ToolIndex
from tests.harness.processes import free_port

HALVES = ("tuned", "held out")
HITS = 5
GROUPS, COPIES = 10, 4
"""For speed, the 527 tools are dealt to ten upstreams, and each is configured four times."""


def tools_in(folder):
    """Return each tool with the name of its server."""
    entries = json.loads((folder / "tools/LiveMCPTool/tools.json").read_bytes())
    servers = (each for entry in entries for each in entry["tools"].items())
    return [(server, tool) for server, listed in servers for tool in listed["tools"]]


def tasks_in(folder):
    """Yield each task's half, its steps, and the names of its gold tools."""

    def items(text):
        return [re.sub(r"^\s*\d+\s*\.", "", it).strip() for it in text.splitlines() if it.strip()]

    for task in json.loads((folder / "annotated_data/all_annotations.json").read_bytes()):
        half = HALVES[hashlib.sha256(task["task_id"].encode()).digest()[0] % 2]
        notes = task["Annotator Metadata"]
        yield half, items(notes["Steps"]), set(items(notes["Tools"]))


def plain_fts5(tools):
    """Names and descriptions with stemming, and any of the query's words."""
    database = sqlite3.connect(":memory:")
    database.execute("CREATE VIRTUAL TABLE tools USING fts5(name, text, tokenize=porter)")
    rows = [(tool["name"], tool["description"]) for _, tool in tools]
    database.executemany("INSERT INTO tools VALUES (?, ?)", rows)

    def search(query):
        terms = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query))
        best = "SELECT name FROM tools WHERE tools MATCH ? ORDER BY rank LIMIT ?"
        return [name for (name,) in database.execute(best, (terms, HITS))]

    return search


def ours(tools):
    index = ToolIndex(
        [
            IndexedTool(
                f"{server}_{tool['name']}", server, Descriptor(Kind.TOOL, tool["name"], tool)
            )
            for server, tool in tools
        ]
    )
    return lambda query: [hit.descriptor.name for hit in islice(index.ranked(query), HITS)]


def quality(tools, tasks):
    """A gold tool is found if its name is among the hits of any step of its task."""
    names, searches = {tool["name"] for _, tool in tools}, (plain_fts5(tools), ours(tools))
    print("| Tasks | Gold tools | Plain FTS5 | pratique |\n|---|--:|--:|--:|")
    for half in (*HALVES, "all"):
        chosen = [(steps, gold & names) for its, steps, gold in tasks if half in (its, "all")]
        total, found = sum(len(gold) for _, gold in chosen), Counter()
        for steps, gold in chosen:
            for search in searches:
                found[search] += len(gold & {name for step in steps for name in search(step)})
        cells = " | ".join(f"{found[each]} ({found[each] / total:.1%})" for each in searches)
        print(f"| {half}, {len(chosen)} | {total} | {cells} |")


async def workspace_of(stage, tools):
    upstreams = {"stub": {"url": await stage.stub()}}
    for group in range(GROUPS):
        listed = [
            {key: value for key, value in tool.items() if value is not None}
            | {"name": f"{tool['name']}_{number}"}
            for number, (_, tool) in enumerate(tools)
            if number % GROUPS == group
        ]
        file, port = stage.folder / f"{group}.json", free_port()
        file.write_text(json.dumps(listed))
        await stage.start([*STUB, str(port), str(file)], port)
        url = f"http://127.0.0.1:{port}/mcp"
        upstreams |= {f"s{group}-{copy}": {"url": url} for copy in range(COPIES)}
    every = {"tools": ["*/*"]}
    toolsets = {"listed": every, "searched": every | {"search": True}}
    return await stage.workspace(upstreams, toolsets=toolsets)


async def timed(work):
    began = time.perf_counter()
    return await work, (time.perf_counter() - began) * 1000


async def speed(tools, queries):
    """One caller alternates between a search and a small call, through a real proxy and OPA."""
    async with Stage() as stage:
        served = await stage.serve(await workspace_of(stage, tools))
        routes = ("stub", "searched", "listed")
        small, searching, listing = [
            await Caller.connect(stage.target(served, it)) for it in routes
        ]

        def search(query):
            params = {"name": "search_tools", "arguments": {"query": query}}
            return searching.request("tools/call", params)

        _, first = await timed(search(queries[0]))
        searches, calls = [], []
        for query in queries:
            result, took = await timed(search(query))
            assert not result.get("isError"), result
            searches.append(took)
            calls.append((await timed(small.call()))[1])
        # Processor time is the fairer measure on a busy machine, where waiting hides the work.
        marks = [cpu_seconds(served.process.pid)]
        for work in (search, lambda _: small.call()):
            for query in queries * 2:
                await work(query)
            marks.append(cpu_seconds(served.process.pid))
        lists = [(await each.request("tools/list", {}))["tools"] for each in (listing, searching)]
        hang_up([small, searching, listing])
    full, short = (len(json.dumps(each, ensure_ascii=False).encode()) for each in lists)
    print(f"\nWith {len(lists[0])} tools, the first search took {first:.0f} ms.")
    for name, middle in (("median", statistics.median), ("mean", statistics.mean)):
        one, other = middle(searches), middle(calls)
        print(f"The {name} search: {one:.2f} ms, or {one / other:.1f} calls of {other:.2f} ms.")
    one, other = ((end - start) * 500 / len(queries) for start, end in pairwise(marks))
    print(f"Processor time: {one:.2f} ms, or {one / other:.1f} calls of {other:.2f} ms.")
    print(f"A host loads {short} bytes in place of {full}, which is {short / full:.2%}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a clone of github.com/icip-cas/LiveMCPBench")
    parser.add_argument("--only", choices=["quality", "speed"])
    options = parser.parse_args()
    tools, tasks = tools_in(options.folder), list(tasks_in(options.folder))
    if options.only != "speed":
        quality(tools, tasks)
    if options.only != "quality":
        uvloop.run(speed(tools, [step for _, steps, _ in tasks for step in steps]))


if __name__ == "__main__":
    main()
