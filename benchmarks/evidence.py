"""Measures the console and the commands on a large store.

It reports page times, and peak memory both at a tenth of the size and at the full size.
"""

import argparse
import asyncio
import subprocess
import tempfile
import time
from contextlib import aclosing, suppress
from pathlib import Path
from statistics import median

import psutil

from fixtures.upstream import Upstream
from pratique.core import strictjson
from pratique.core.exchange import new_operation_id
from pratique.evidence.records import RESERVED
from tests.harness.browser import Browser
from tests.harness.processes import PRATIQUE
from tests.harness.proxy import Proxy

COMMANDS = (("log", "verify"), ("policy", "replay"))


async def fill(proxy, sample, count):
    """One real call's receipt and input with other callers and arguments, through the ledger."""
    services = await proxy.services()
    asked = await services.payloads.get(sample["operation_id"], "input")
    fields = {name: value for name, value in sample.items() if name not in RESERVED}

    def append(number):
        operation, caller = (
            new_operation_id(),
            {**fields["caller"], "subject": f"caller-{number % 500}"},
        )
        own = {"caller": asked["caller"] | caller, "arguments": {"text": operation}}
        kept = [services.payloads.row(operation, "input", strictjson.dumps(asked | own))]
        return services.ledger.append(
            "receipt", operation, {**fields, "caller": caller}, sync=False, kept=kept
        )

    for _ in range(count // 1000):
        await asyncio.gather(*map(append, range(1000)))


def command(root, *words):
    """Its seconds, and its peak memory with OPA's."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([*PRATIQUE, *words], cwd=root, stdout=subprocess.PIPE, text=True)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
        time.sleep(0.1)
    assert process.returncode == 0, process.stdout.read()
    return f"{time.perf_counter() - began:.0f} s, {peak / 1e6:.0f} MB"


async def pages(proxy, browser, sample, count):
    """Overview is first, so that its first request meets whatever is not yet counted."""
    paths = {
        "Overview, with every record in its charts": "overview",
        "Overview of a week": "overview?span=week",
        "Activity, newest": "activity",
        "Activity, half way back": f"activity?before={count // 2}",
        "Activity, one caller of 500": "activity?subject=caller-7",
        "Activity, a filter that matches nothing": "activity?subject=nobody",
        "One operation by its id": f"activity/{sample['operation_id']}",
    }
    for name, path in paths.items():
        times = []
        for _ in range(7):
            began = time.perf_counter()
            assert (await browser.open(f"{proxy.server.admin_url}/{path}"))[0] == 200
            times.append(time.perf_counter() - began)
        yield name, f"{median(times) * 1000:.0f} ms"
        if path == "overview":
            yield "The same, at the first request", f"{times[0] * 1000:.0f} ms"
            steps = (await proxy.api("/overview"))[1]["traffic"]
            assert sum(step["calls"] for step in steps) == count + 1


async def main(total, commands):
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        async with Upstream() as upstream, aclosing(Proxy(Path(folder, "workspace"))) as proxy:
            await proxy.add("calendar", upstream, approve=True)
            await proxy.call("calendar", "echo", text="x" * 200)
            sample = await proxy.recorded(kind="receipt")
            browser = Browser()
            await browser.open(await proxy.console_link())
            for more, count in ((total // 10, total // 10), (total - total // 10, total)):
                await fill(proxy, sample, more)
                async for name, took in pages(proxy, browser, sample, count):
                    rows.setdefault(name, []).append(took)
                for words in commands:
                    rows.setdefault(f"`{' '.join(words)}`", []).append(
                        await asyncio.to_thread(command, proxy.root, *words)
                    )
    print(f"| Records | {total // 10:,} | {total:,} |\n|---|--:|--:|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--pages-only", action="store_true", help="leave out the commands")
    options = parser.parse_args()
    asyncio.run(main(options.records, () if options.pages_only else COMMANDS))
