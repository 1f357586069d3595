"""Sends mixed traffic while things break, and compares the upstreams' own logs with the evidence.

The seed fixes the operations and the faults, but not how they interleave. Each operation has a
trace id of its own.
"""

import argparse
import asyncio
import contextlib
import gc
import logging
import math
import random
from collections import Counter
from statistics import mean

import msgspec
import psutil
import uvloop

from benchmarks.mishaps import FAULTS
from benchmarks.traffic import HOSTS, Traffic
from benchmarks.world import World
from pratique.core import strictjson
from pratique.core.jsonrpc import only
from pratique.relay import link
from tests.harness.sql import sql
from tests.harness.waiting import eventually

EXAMINED = (
    *("kind", "operation_id", "trace_id", "outcome"),
    *("act", "found", "probe_for", "fallback_for"),
)
OPEN_INTENTS = """SELECT count(*) FROM records AS intent WHERE kind = 'intent' AND NOT EXISTS (
    SELECT 1 FROM records WHERE operation_id = intent.operation_id AND kind = 'receipt')"""


async def break_things(world, traffic, seed, store, count, watched):
    """The proxy is not killed in the `watched` last part, so that its memory can be watched."""
    chance, operations, done, memory = random.Random(seed), traffic.left, Counter(), []
    names = [name for name, (_, stores) in FAULTS.items() if store in stores]
    order = [name for _ in range(count) for name in chance.sample(names, len(names))]
    for step in range(count):
        await eventually(
            lambda at=step: traffic.left <= operations * (1 - (at + 1) / (count + 1)), patience=300
        )
        is_late = step >= count * (1 - watched)
        name = order.pop(
            next(i for i, each in enumerate(order) if not (is_late and each == "proxy_is_killed"))
        )
        memory += [world.family()[0].memory_info().rss / 1e6] * is_late
        world.family()
        world.background()
        world.read_logs()
        async with FAULTS[name][0](world, chance):
            await asyncio.sleep(chance.choice([0.2, 0.5, 1.5, 2.5]))
        done[name] += 1
        calls = len(traffic.answered)
        await eventually(
            lambda calls=calls: len(traffic.answered) > calls + 20,
            "recovery",
            patience=60,
        )
    traffic.awaits_faults = False
    return done, memory


async def evidence(world):
    """Once the leases of killed writers have run out."""
    for _ in range(15):
        if sql(world.proxy, OPEN_INTENTS) == [(0,)]:
            break
        await asyncio.sleep(3)
    lines = (await world.proxy.cli("log", "--json")).stdout.splitlines()
    records = [only(msgspec.json.decode(line), *EXAMINED) for line in lines]
    ended = {each["operation_id"] for each in records if each["kind"] == "receipt"}
    intents = [each["operation_id"] for each in records if each["kind"] == "intent"]
    return records, sum(each not in ended for each in intents)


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


async def run(seed, operations, faults, store, workers, watched=0.5):
    """What happened, and the violations, all of which should be 0."""
    async with World() as world:
        await world.build(store, workers)
        traffic = Traffic(world, seed, operations)
        (done, memory), *_ = await asyncio.gather(
            break_things(world, traffic, seed, store, faults, watched),
            *map(traffic.host, range(HOSTS)),
        )
        records, open_intents = await evidence(world)
        await asyncio.sleep(5)
        sockets = world.family()[0].net_connections("tcp")
        verified = await world.proxy.cli("log", "verify")
        world.background()
        await asyncio.gather(world.served.stop(), asyncio.to_thread(link.stop, str(world.root)))
        await asyncio.to_thread(psutil.wait_procs, filter(psutil.Process.is_running, world.seen), 5)

        world.read_logs()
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
            "unauthorized calls": world.unauthorized,
            "calls that ran after a denial": len(effects.keys() & traffic.denied),
            "held calls that ran without an answer": len(
                effects.keys() & (traffic.held - traffic.granted - traffic.denied)
            ),
            "answers to a revoked caller": traffic.served_while_revoked,
            "answers while the store or the keys were gone": traffic.served_during_a_loss,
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
            "operations": operations - traffic.left,
            "faults": dict(done),
            "attempts": dict(traffic.outcomes.most_common()),
            "effects": effects.total(),
            "granted calls that ran": len(effects.keys() & traffic.granted),
            "answers through relays": traffic.relayed,
            "denials": len(traffic.denied),
            "probes": dict(Counter(each["found"] for each in records if "found" in each)),
            "answers of the fallback": sum(
                "fallback_for" in each and each.get("outcome") == "ok" for each in records
            ),
        }
        eighth = math.ceil(len(memory) / 8)
        rss = [round(mean(memory[at : at + eighth])) for at in range(0, len(memory), eighth)]
        return {
            **facts,
            "sockets at rest": len(sockets),
            "RSS in each eighth of the watched part, MB": rss,
        }, violations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--operations", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--store", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument(
        "--watched", type=float, default=0.5, help="the last share, in which memory is watched"
    )
    logging.disable(logging.ERROR)
    gc.set_threshold(50_000, 20, 100)  # What the run keeps for its oracle is never garbage.
    with contextlib.redirect_stdout(None):  # The harness prints each server's log.
        facts, violations = uvloop.run(run(**vars(parser.parse_args())))
    print(strictjson.pretty({"facts": facts, "violations": violations}))
    raise SystemExit(any(violations.values()))


if __name__ == "__main__":
    main()
