"""Measures the background proxy: its memory with ten servers, and how soon a relay answers."""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil

import pratique
from benchmarks.stage import STUB, family
from pratique.relay import link
from tests.harness import programs
from tests.harness.processes import PRATIQUE, background_pid, free_port

NAMES = [f"server{number}" for number in range(10)]
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}


def command(root, *words):
    done = subprocess.run([*PRATIQUE, *words], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def make_workspace(root, url):
    command(root, "init")
    upstreams = {name: {"command": [*STUB, "stdio"]} for name in NAMES} | {"remote": {"url": url}}
    (root / "pratique.yaml").write_text(json.dumps({"version": 1, "upstreams": upstreams}))
    command(root, "approve", "--yes")


def relay(root, name):
    return [sys.executable, "-P", "-m", "pratique", "stdio", name, "--workspace", str(root)]


def launch(words):
    return subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def ask(process, method, params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    process.stdin.write(json.dumps(request).encode() + b"\n")
    process.stdin.flush()
    answer = next(each for each in map(json.loads, process.stdout) if "id" in each)
    assert "pratique/refusal" not in answer["result"].get("_meta", {}), answer
    return answer["result"]


def first_answer(words):
    began = time.perf_counter()
    with launch(words) as process:
        assert ask(process, "initialize", HELLO)["serverInfo"]["name"] == "stub"
        return time.perf_counter() - began


def import_mcp():
    began = time.perf_counter()
    with launch([sys.executable, "-c", "import mcp; print(flush=True)"]) as process:
        assert process.stdout.readline()
        return time.perf_counter() - began


def start_times(root, rounds):
    def cold():
        link.stop(str(root))
        return first_answer(relay(root, NAMES[0]))

    rows = {
        "A relay that starts the proxy and a stdio server": cold,
        "A relay that starts a stdio server": lambda: first_answer(relay(root, NAMES[0])),
        "The first relay to any HTTP server": lambda: first_answer(relay(root, "remote")),
        "A later relay to an HTTP server": lambda: first_answer(relay(root, "remote")),
        "That stdio server alone": lambda: first_answer([*STUB, "stdio"]),
        '`python -c "import mcp"`': import_mcp,
    }
    samples = [[measure() for measure in rows.values()] for _ in range(rounds + 1)]
    # The first round only warms up.
    return dict(zip(rows, map(median, zip(*samples[1:], strict=True)), strict=True))


def memory(root):
    """The PSS of everything but the servers themselves, after a hundred calls to each."""
    link.stop(str(root))
    with ExitStack() as stack:
        relays = [stack.enter_context(launch(relay(root, name))) for name in NAMES]
        for each in relays:
            ask(each, "initialize", HELLO)
            assert ask(each, "tools/list", {})["tools"]
            for _ in range(100):
                ask(each, "tools/call", {"name": "read", "arguments": {"text": "x"}})
        with urllib.request.urlopen(command(root, "console").strip()) as page:
            assert page.status == 200
        proxy, *rest = family(background_pid(root))
        own = [each for each in rest if each.cmdline()[: len(STUB)] != STUB]
        assert len(rest) - len(own) == len(NAMES)
        groups = {
            "The proxy, with its console loaded": [proxy],
            "OPA": [each for each in own if each.name() == "opa"],
            "Ten relays": [psutil.Process(each.pid) for each in relays],
            "Bubblewrap and the watchdogs": [each for each in own if each.name() != "opa"],
        }
        return {
            name: sum(each.memory_full_info().pss for each in group) / 1e6
            for name, group in groups.items()
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    compileall.compile_dir(Path(pratique.__file__).parent, quiet=1)  # As any installation does.
    os.environ["PATH"] = f"{programs.conda('bubblewrap=0.11')}:{os.environ['PATH']}"
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        port = free_port()
        remote = stack.enter_context(launch([*STUB, str(port)]))
        stack.callback(remote.kill)
        stack.callback(link.stop, str(root))
        make_workspace(root, f"http://127.0.0.1:{port}/mcp")
        sizes, times = memory(root), start_times(root, options.rounds)
    print("| | PSS |\n|---|--:|")
    for name, size in {**sizes, "In all": sum(sizes.values())}.items():
        print(f"| {name} | {size:.0f} MB |")
    print("\n| | To the first answer | Against the import |\n|---|--:|--:|")
    *_, yardstick = times.values()
    for name, seconds in times.items():
        print(f"| {name} | {seconds * 1e3:,.0f} ms | {seconds / yardstick:.2f}× |")


if __name__ == "__main__":
    main()
