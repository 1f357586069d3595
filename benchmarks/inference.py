"""Infers the effects of LiveMCPBench's tools, and compares them with labels given apart from it.

The servers are split by a hash of their names. The rules were written with the first half in view.
"""

import argparse
import hashlib
import json
from collections import Counter
from pathlib import Path

from pratique.core.descriptors import Descriptor, Kind
from pratique.inference.terms import infer

HALVES = ("tuned", "held out")


def inferred_effects(path):
    """Yield each tool's half, server, name and effect. No preset applies."""
    for entry in json.loads(path.read_bytes()):
        for server, listed in entry["tools"].items():
            half = HALVES[hashlib.sha256(server.encode()).digest()[0] % 2]
            for tool in listed["tools"]:
                effect = infer(Descriptor(Kind.TOOL, tool["name"], tool)).effect
                yield half, server, tool["name"], effect


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=Path, help="LiveMCPBench's tools/LiveMCPTool/tools.json")
    parser.add_argument("--labels", type=Path, help='JSON like {SERVER: {TOOL: "read" or "acts"}}')
    options = parser.parse_args()
    tools = list(inferred_effects(options.tools))

    print("| Tools | read | write | irreversible, which always asks |\n|---|--:|--:|--:|")
    for half in (*HALVES, "all"):
        n = Counter(effect for its, _, _, effect in tools if half in (its, "all"))
        asking = f"{n['irreversible']} ({n['irreversible'] / n.total():.1%})"
        print(f"| {half}, {n.total()} | {n['read']} | {n['write']} | {asking} |")
    if not options.labels:
        return
    labels = json.loads(options.labels.read_bytes())
    judged = [(labels[s][name], effect, s, name) for _, s, name, effect in tools if s in labels]
    for (label, effect), number in sorted(Counter(each[:2] for each in judged).items()):
        print(f"Labelled {label}, inferred {effect}: {number}")
    for label, effect, server, name in judged:
        if (label, effect) == ("acts", "read"):
            print(f"Taken for a read: {name!r} of {server!r}")


if __name__ == "__main__":
    main()
