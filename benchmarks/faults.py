"""Sends mixed traffic while things break, and compares the upstreams' own logs with the evidence.

The seed fixes the operations and the faults, but not how they interleave. Each operation has a
trace id of its own.
"""

import argparse
import asyncio
import contextlib
import json
import logging
import random
from collections import Counter

from benchmarks.mishaps import FAULTS
from benchmarks.traffic import Traffic
from benchmarks.world import World
from tests.harness.waiting import eventually

CALLERS = 12
PERMITTED = ("echo", "create_event", "find_events", "read_page")


async def break_things(world, traffic, seed, store, count):
    """The proxy is not killed in the last 40%, so that its memory can be watched."""
    chance, operations, done, memory = random.Random(seed), traffic.left, Counter(), []
    names = [name for name, (_, stores) in FAULTS.items() if store in stores]
    order = [name for _ in range(count) for name in chance.sample(names, len(names))]
    for step in range(count):
        await eventually(
            lambda at=step: traffic.left <= operations * (1 - (at + 1) / (count + 1)), patience=300
        )
        is_late = step >= 0.6 * count
        name = order.pop(
            next(i for i, each in enumerate(order) if not (is_late and each == "proxy_is_killed"))
        )
        memory += [world.family()[0].memory_info().rss / 1e6] * is_late
        world.family()
        async with FAULTS[name][0](world, chance):
            await asyncio.sleep(chance.choice([0.2, 0.5, 1.5, 2.5]))
        done[name] += 1
        calls = len(traffic.answered)
        await eventually(
            lambda calls=calls: len(traffic.answered) > calls + 20 or traffic.left <= 0,
            "recovery",
            patience=60,
        )
    return done, memory


async def evidence(world):
    """Once the leases of killed writers have run out."""

    async def settled():
        records = [
            json.loads(line)
            for line in (await world.proxy.cli("log", "--json")).stdout.splitlines()
        ]
        ended = {each["operation_id"] for each in records if each["kind"] == "receipt"}
        return records, sum(
            each["kind"] == "intent" and each["operation_id"] not in ended for each in records
        )

    for _ in range(9):
        if not (found := await settled())[1]:
            break
        await asyncio.sleep(5)
    return found


def wrong_conclusions(records, effects):
    """Count the probes that found what the upstreams' own logs contradict.

    After `did-not-happen`, an effect must come from a later call with the same trace id.
    """
    intents = [each for each in records if each["kind"] == "intent" and "probe_for" not in each]
    traces = {each["operation_id"]: each["trace_id"] for each in intents}
    last_calls = {each["trace_id"]: each["operation_id"] for each in intents}
    wrong = 0
    for act in (each for each in records if each.get("act") == "probe"):
        trace = traces[act["operation_id"]]
        is_last = last_calls[trace] == act["operation_id"]
        wrong += act["found"] == "happened" and not effects[trace]
        wrong += act["found"] == "did-not-happen" and is_last and effects[trace] > 0
    return wrong


async def run(seed, operations, faults, store, workers):
    """What happened, and the violations, all of which should be 0."""
    async with World() as world:
        await world.build(store, workers)
        traffic = Traffic(world, seed, operations)
        (done, memory), *_ = await asyncio.gather(
            break_things(world, traffic, seed, store, faults), *map(traffic.caller, range(CALLERS))
        )
        records, open_intents = await evidence(world)
        await asyncio.sleep(5)
        sockets = world.family()[0].net_connections("tcp")
        verified = await world.proxy.cli("log", "verify")
        await world.served.stop()

        calls = [call.params for server in world.servers for call in server.calls]
        texts = [call["arguments"]["text"] for call in calls] + [
            each.body.decode() for each in world.agent.requests
        ]
        effects = Counter(
            text[-32:]
            for text in (
                *(its["title"] for s in world.servers for _, its in s.effects),
                *world.agent.executed,
            )
        )
        of_hosts = [each for each in records if "probe_for" not in each]
        traces = {
            kind: {each["trace_id"] for each in of_hosts if each["kind"] == kind}
            for kind in ("intent", "receipt")
        }
        violations = {
            "unauthorized calls": sum("forbidden" in text for text in texts)
            + sum(c["name"] not in PERMITTED for c in calls),
            "calls that ran after a denial": len(effects.keys() & traffic.denied),
            "held calls that ran without an answer": len(
                effects.keys() & (traffic.held - traffic.granted - traffic.denied)
            ),
            "answers to a revoked caller": traffic.served_while_revoked,
            "double effects": sum(number > 1 for number in effects.values()),
            "wrong conclusions of probes": wrong_conclusions(records, effects),
            "effects without an intent": len(effects.keys() - traces["intent"]),
            "intents without an outcome": open_intents,
            "answers without a receipt": len(traffic.answered - traces["receipt"]),
            "faults in the chains": verified.status,
            "internal errors": traffic.outcomes["internal-error"],
            "leaked processes": sum(
                each.is_running() and each.status() != "zombie" for each in world.seen
            ),
            "half-closed sockets": sum(each.status == "CLOSE_WAIT" for each in sockets),
        }
        facts = {
            "operations": operations,
            "faults": dict(done),
            "attempts": dict(traffic.outcomes.most_common()),
            "effects": effects.total(),
            "granted calls that ran": len(effects.keys() & traffic.granted),
            "denials": len(traffic.denied),
            "probes": dict(Counter(each["found"] for each in records if "found" in each)),
            "answers of the fallback": sum(
                "fallback_for" in each and each.get("outcome") == "ok" for each in records
            ),
        }
        rss = [round(each) for each in memory[:: max(1, len(memory) // 8)]]
        return {
            **facts,
            "sockets at rest": len(sockets),
            "RSS over the last 40%, MB": rss,
        }, violations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--operations", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--store", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--workers", type=int, default=1)
    logging.disable(logging.ERROR)
    with contextlib.redirect_stdout(None):  # The harness prints each server's log.
        facts, violations = asyncio.run(run(**vars(parser.parse_args())))
    for name, value in (facts | violations).items():
        print(f"{name}: {value}")
    raise SystemExit(any(violations.values()))


if __name__ == "__main__":
    main()
