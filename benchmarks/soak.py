"""Runs the fault run in parts, each with its own seed, and adds up what they find.

The first parts use PostgreSQL, and the rest SQLite. They have two workers and one in turn. Every
process of a part has a cap on its memory, and the part has a limit on its time.
"""

import argparse
import json
import math
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

MEMORY = 3 << 30
SECONDS = 7200
ENVIRONMENT = {**os.environ, "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false"}
"""The agent's tracing would take a tenth of the harness's time."""


def run_part(options, number):
    store, workers = "postgresql" if number < options.postgresql else "sqlite", 2 - number % 2
    command = [
        *("prlimit", f"--data={MEMORY}", "timeout", str(SECONDS)),
        *(sys.executable, "-m", "benchmarks.faults", f"--seed={options.seed + number}"),
        f"--operations={math.ceil(options.operations / options.parts)}",
        f"--faults={math.ceil(options.faults / options.parts)}",
        *(f"--store={store}", f"--workers={workers}"),
    ]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT)
    found = json.loads(done.stdout or '{"facts": {}, "violations": {"parts that broke off": 1}}')
    print(f"Part {number + 1}, {store}, --workers {workers}: {json.dumps(found)}", flush=True)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the first part")
    parser.add_argument("--operations", type=int, default=1_000_000)
    parser.add_argument("--faults", type=int, default=2000)
    parser.add_argument("--parts", type=int, default=6)
    parser.add_argument("--postgresql", type=int, default=1, help="how many parts use it")
    parser.add_argument("--at-once", type=int, default=3)
    options = parser.parse_args()
    facts, violations = Counter(), Counter()
    with ThreadPoolExecutor(options.at_once) as pool:
        for found in pool.map(partial(run_part, options), range(options.parts)):
            violations.update(found["violations"])
            for name, value in found["facts"].items():
                if not isinstance(value, list):
                    facts[name] += sum(value.values()) if isinstance(value, dict) else value
    for name, count in (*facts.items(), *violations.items()):
        print(f"{name}: {count:,}")
    raise SystemExit(violations.total() > 0)


if __name__ == "__main__":
    main()
