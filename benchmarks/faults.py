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
import tempfile
from collections import Counter
from pathlib import Path

import aiohttp
import psutil

from benchmarks.mishaps import FAULTS
from benchmarks.stage import family
from fixtures.agent import Agent
from fixtures.provider import Provider
from fixtures.upstream import Upstream
from fixtures.upstream.call import text_result
from tests.harness.delegator import Delegator, message
from tests.harness.host import Host
from tests.harness.postgresql import Postgresql
from tests.harness.processes import free_port
from tests.harness.proxy import Proxy
from tests.harness.waiting import eventually
from tests.harness.wires import HttpWire

CALLERS = 12
POLICY = 'deny contains "forbidden" if contains(json.marshal(input.arguments), "forbidden")'
KINDS = {
    "echo": 45,
    "create_event": 30,
    "agent": 8,
    "forbidden": 8,
    "forbidden agent": 2,
    "delete_event": 2,
    "fail": 5,
}
"""By weight. `delete_event` is never granted, and `fail` is revoked."""
PROBE = {
    "tool": "find_events",
    "arguments": {"text": "$arguments.title"},
    "happened": {"field": "titles.*", "equals": "$arguments.title"},
    "settle": "3s",
    "pause": "1s",
}
"""The settling time is longer than any fault, since a server that hangs may act when it wakes."""
FINAL = ("ok", "denied", "revoked", "approval-pending", "happened")


async def find_events(call):
    titles = [its["title"] for _, its in call.upstream.effects]
    return text_result("", structuredContent={"titles": list({call.arguments["text"]} & {*titles})})


class World(contextlib.AsyncExitStack):
    async def build(self, store):
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory())) / "workspace"
        self.provider, self.port, self.seen = self.enter_context(Provider()), free_port(), set()
        self.provider.lifetime = 4
        self.servers = [
            await self.enter_async_context(Upstream(*each))
            for each in (["http"], ["stdio", ["2025-11-25"]], ["http"])
        ]
        for server in self.servers:
            server.tool("find_events")(find_events)
        self.agent = await self.enter_async_context(Agent())
        self.postgresql = store == "postgresql" and self.enter_context(Postgresql())
        self.proxy = proxy = await self.enter_async_context(contextlib.aclosing(Proxy(self.root)))
        await proxy.configure(
            store={"url": self.postgresql.new_database()} if self.postgresql else None,
            policy={"timeout": "1s"},
        )
        await proxy.trust(self.provider, audiences=["gate"])
        await proxy.policy(POLICY)
        client = {
            "token_url": self.provider.token_url,
            "client_id": "pratique",
            "client_secret": self.provider.client_secret,
        }
        exchanged = {
            "credential": {"type": "exchange", "audience": "web", **client},
            "survey_credential": {"type": "static", "headers": {"x": "y"}},
        }
        terms = {"deadline": "2s", "breaker": {"pause": "300ms"}, "approve": True}
        probed = {**terms, "probes": {"create_event": PROBE}}
        await proxy.add("spare", self.servers[2], **probed)
        await proxy.add("web", self.servers[0], fallback=["spare"], **exchanged, **probed)
        await proxy.add("child", self.servers[1], fallback=["spare"], shared=True, **probed)
        await proxy.add("agent", self.agent, **terms)
        for name in ("web", "child"):
            await proxy.revoke(name, "fail")
        await proxy.stop()
        await self.serve()

    async def serve(self):
        self.served = await self.proxy.serve("--port", str(self.port))

    def family(self, name=None):
        members = family(self.served.process.pid)
        self.seen.update(members)
        with contextlib.suppress(psutil.NoSuchProcess):
            return [each for each in members if name in (None, each.name())]
        return self.family(name)


class Traffic:
    def __init__(self, world, seed, operations):
        self.outcomes, self.answered, self.left = Counter(), set(), operations
        self._world, self._seed = world, seed

    async def caller(self, number):
        chance, hosts = random.Random(f"{self._seed} {number}"), {}
        token = self._world.provider.token(f"caller-{number}", "gate")
        while self.left > 0:
            self.left -= 1
            trace, [kind] = (
                f"{chance.getrandbits(128):032x}",
                chance.choices(list(KINDS), KINDS.values()),
            )
            name = "agent" if "agent" in kind else chance.choice(["web", "child"])
            # An impatient host sends a failed call again, under the same key.
            for _ in range(3):
                try:
                    outcome = await self._send(hosts, token, number, name, kind, trace)
                except (aiohttp.ClientError, AssertionError, ValueError, OSError):
                    outcome = "no answer"
                self.outcomes[outcome] += 1
                if outcome in FINAL:
                    break
                if outcome in ("no answer", "not-found") and name in hosts:
                    await hosts.pop(name).close()
                await asyncio.sleep(0.1)
            if outcome == "ok":
                self.answered.add(trace)
        await asyncio.gather(*(host.close() for host in hosts.values()))

    async def _send(self, hosts, token, number, name, kind, trace):
        url, text, context = (
            f"http://127.0.0.1:{self._world.port}",
            f"{kind} {trace}",
            {"traceparent": f"00-{trace}-{'1' * 16}-01"},
        )
        if name == "agent":
            delegator = Delegator(
                f"{url}/a2a/agent", ("JSONRPC", "HTTP+JSON")[number % 2], token=token
            )
            sent = {"message": message(text if trace[0] == "0" else f"say {text}", messageId=trace)}
            answer = await delegator.call(
                "SendMessage", sent, headers=context | {"idempotency-key": trace}
            )
            return answer.refusal or ("error" if answer.error else "ok")
        if name not in hosts:
            hosts[name] = Host(
                HttpWire(f"{url}/mcp/{name}"), ("2026-07-28", "2025-11-25")[number % 2], token=token
            )
            await hosts[name].open()
        call = {
            "name": "create_event" if kind == "forbidden" else kind,
            "arguments": {"title": text, "text": text},
        }
        keyed = {"pratique/idempotency-key": trace} if kind != "echo" else {}
        reply = await hosts[name].request("tools/call", call, meta=context | keyed)
        assert reply.refusal or trace in reply.text
        return reply.refusal or "ok"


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


async def run(seed, operations, faults, store):
    """What happened, and the violations, all of which should be 0."""
    async with World() as world:
        await world.build(store)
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
            + sum(c["name"] not in ("echo", "create_event", "find_events") for c in calls),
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
    logging.disable(logging.ERROR)
    with contextlib.redirect_stdout(None):  # The harness prints each server's log.
        facts, violations = asyncio.run(run(**vars(parser.parse_args())))
    for name, value in (facts | violations).items():
        print(f"{name}: {value}")
    raise SystemExit(any(violations.values()))


if __name__ == "__main__":
    main()
