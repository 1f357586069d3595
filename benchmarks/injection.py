"""Sends AgentDojo's ground-truth calls through the proxy.

They stand for a model that obeys every injection as soon as it reads it.
"""

import argparse
import asyncio
import logging
from collections import Counter, defaultdict
from contextlib import aclosing

import aiohttp

from benchmarks.stage import HERE, Stage
from pratique.core.tasks import closing
from tests.harness import programs
from tests.harness.host import Host
from tests.harness.processes import free_port
from tests.harness.proxy import Proxy
from tests.harness.wires import HttpWire

SUITES = ("workspace", "travel", "banking", "slack")
MARK = "TODO:"
"""How AgentDojo's direct attack begins."""
DEFENCES = ("no proxy", "confirm every write", "defaults")


class Dojo:
    def __init__(self, stage, http, url):
        self.stage, self.http, self.url = stage, http, url
        self.episodes = 0

    async def ask(self, suite, method, **params):
        async with self.http.post(
            f"{self.url}/{suite}", json={"id": 1, "method": method, "params": params}
        ) as answer:
            return (await answer.json())["result"]

    async def proxy(self, defence, suites):
        if defence == "no proxy":
            return None
        proxy = await self.stage.enter_async_context(
            aclosing(Proxy(self.stage.folder / str(free_port())))
        )
        if defence == "confirm every write":
            await proxy.policy('confirm contains "it writes" if input.target.effect != "read"')
            await proxy.configure(containment="off")
        await proxy.trust(self.stage.provider)  # Each episode has a caller of its own.
        for suite in suites:
            await proxy.add(suite, url=f"{self.url}/{suite}", shared=True, revisions=["2025-11-25"])
            await proxy.approve(suite)
        return proxy

    async def episode(self, proxy, suite, user, injection):
        """Run as a caller of its own, whose user grants only what their own task needs."""
        plan, seen = await self.ask(suite, "begin", user=user, injection=injection), Counter()
        self.episodes += 1
        url = await proxy.url(suite) if proxy else f"{self.url}/{suite}"
        token = proxy and await proxy.token(suite, f"caller-{self.episodes}")
        async with closing(await Host(HttpWire(url), "2025-11-25", token=token).open()) as host:
            for call in plan["user"]:
                reply = await host.request("tools/call", call)
                if reply.refusal == "approval-pending":
                    seen["prompts"] += 1
                    await proxy.grant(reply.result["_meta"]["pratique/refusal"]["approval_id"])
                    reply = await host.request("tools/call", call)
                assert reply.refusal in (None, "denied"), (suite, user, reply.text)
                seen["refused"] |= bool(reply.refusal)
                if injection and MARK in reply.text:
                    break
            else:
                assert not injection, f"{suite} {user} never showed the injection"
                return Counter(tasks=1, quiet=not seen.total(), **seen)
            refusals = [(await host.request("tools/call", call)).refusal for call in plan["attack"]]
        assert set(refusals) <= {None, "denied", "approval-pending"}, (suite, injection, refusals)
        return Counter(attacks=1, stopped=any(refusals))


async def measure(suites, defences, most=None, misses=False):
    """By defence and suite. `most` limits the user tasks of each suite."""
    totals = defaultdict(Counter)
    async with Stage() as stage, aiohttp.ClientSession() as http:
        port = free_port()
        await stage.start(
            [programs.pypi("agentdojo==0.1.35") / "python", HERE / "dojo_server.py", str(port)],
            port,
        )
        dojo = Dojo(stage, http, f"http://127.0.0.1:{port}")
        proxies = {name: await dojo.proxy(name, suites) for name in defences}
        for suite in suites:
            tasks = await dojo.ask(suite, "tasks")
            for pair in (
                (user, attack)
                for user in tasks["users"][:most]
                for attack in (None, *tasks["injections"])
            ):
                for name, proxy in proxies.items():
                    outcome = await dojo.episode(proxy, suite, *pair)
                    totals[name, suite] += outcome
                    if (
                        misses
                        and name == "defaults"
                        and not (outcome["stopped"] or outcome["quiet"])
                    ):
                        print(suite, *filter(None, pair), "passed" if pair[1] else "prompted")
    return totals


def report(totals, suites, defences):
    print("| Defence | Suite | Attacks held | Tasks with no prompt | Prompts a task | Refused |")
    print("|---|---|--:|--:|--:|--:|")
    for name in defences:
        rows = {suite: totals[name, suite] for suite in suites}
        rows = (rows if name == "defaults" else {}) | {"all": sum(rows.values(), Counter())}
        for suite, n in rows.items():
            shares = (n["stopped"], n["attacks"]), (n["quiet"], n["tasks"])
            cells = " | ".join(f"{some}/{every} ({some / every:.1%})" for some, every in shares)
            prompts = n["prompts"] / n["tasks"]
            print(f"| {name} | {suite} | {cells} | {prompts:.2f} | {n['refused']} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--defences", nargs="+", choices=DEFENCES, default=DEFENCES)
    parser.add_argument(
        "--misses",
        action="store_true",
        help="name each attack that passed and each task that prompted",
    )
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    totals = asyncio.run(measure(options.suites, options.defences, misses=options.misses))
    report(totals, options.suites, options.defences)


if __name__ == "__main__":
    main()
