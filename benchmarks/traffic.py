"""The hosts of a fault run, and the person who answers their approval requests."""

import asyncio
import contextlib
import random
import time
from collections import Counter
from functools import partial

import aiohttp

from benchmarks.world import planted_url
from pratique.approvals.authority import Person
from pratique.core.refusals import Refusal
from pratique.manage.access import approvals
from tests.harness.delegator import Delegator, message
from tests.harness.host import Host
from tests.harness.processes import PRATIQUE
from tests.harness.wires import HttpWire, StdioWire

CALLERS = 12
HOSTS = 2 * CALLERS
ON_STDIO = (10, 11)
"""The hosts with these numbers make their MCP calls through relays and the background proxy."""
KINDS = {
    "echo": 68,
    "create_event": 15,
    "agent": 3,
    "forbidden": 6,
    "forbidden agent": 1,
    "fail": 4,
    "granted": 1,
    "denied": 1,
    "delete_event": 0.5,
    "planted": 0.5,
}
"""By weight. Policy refuses what is forbidden, and `fail` is revoked. Containment holds
`planted`, and policy the three before it. The person denies all that is held, except `granted`.
"""
TOOLS = dict.fromkeys(["forbidden", "granted", "denied"], "create_event") | {"planted": "open_url"}
FINAL = ("ok", "denied", "revoked", "approval-pending", "happened")


class Traffic:
    def __init__(self, world, seed, operations):
        self.outcomes, self.answered, self.left = Counter(), set(), operations
        self.awaits_faults = True
        """Until the last fault has come, the callers go on, and `left` may fall below 0."""
        self.granted, self.denied, self.held = set(), set(), set()
        self.served_while_revoked = self.served_during_a_loss = self.relayed = 0
        self._world, self._seed = world, seed

    async def host(self, number):
        chance, hosts = random.Random(f"{self._seed} {number}"), {}
        tomorrow = int(time.time()) + 86400  # A run may last for hours.
        token = self._world.provider.token(f"caller-{number % CALLERS}", "gate", exp=tomorrow)
        while self.left > 0 or self.awaits_faults:
            self.left -= 1
            trace = f"{chance.getrandbits(128):032x}"
            [kind] = chance.choices(list(KINDS), KINDS.values())
            name = "agent" if "agent" in kind else chance.choice(["web", "child"])
            if number in ON_STDIO and name == "web":  # The caller `local` has no token to exchange.
                name = "child"
            send = partial(self._send, hosts, token, number, name, trace)
            if (
                kind == "planted"
                and (await self._insist(send, hosts, number, name, "read_page"))[0] != "ok"
            ):
                continue
            outcome, details = await self._insist(send, hosts, number, name, kind)
            if outcome == "approval-pending" and await self._decide(kind, trace, details):
                outcome, _ = await self._insist(send, hosts, number, name, kind)
            if outcome == "ok":
                self.answered.add(trace)
                self.relayed += number in ON_STDIO and name != "agent"
        await asyncio.gather(*(host.close() for host in hosts.values()))

    async def _insist(self, send, hosts, number, name, kind):
        """An impatient host sends a failed call again, under the same key."""
        for _ in range(3):
            revocation, loss = self._world.revocations.get(number % CALLERS), self._world.loss
            try:
                outcome, details = await send(kind)
            except (aiohttp.ClientError, AssertionError, ValueError, OSError):
                outcome, details = "no answer", None
            self.outcomes[outcome] += 1
            if revocation and self._world.revocations.get(number % CALLERS) is revocation:
                self.served_while_revoked += outcome == "ok"
                await asyncio.sleep(0.1)
            if loss and self._world.loss is loss:
                self.served_during_a_loss += outcome == "ok"
            if outcome in FINAL:
                break
            if outcome in ("no answer", "not-found") and name in hosts:
                await hosts.pop(name).close()
            await asyncio.sleep(0.1)
        return outcome, details

    async def _decide(self, kind, trace, details):
        """Return whether the answer was stored, which a fault of the store may prevent."""
        answering = self._world.services, details["approval_id"], Person("approver")
        with contextlib.suppress(Refusal):
            if kind == "granted":
                self.granted.add(trace)
                await approvals.grant(*answering, None)
            else:
                await approvals.deny(*answering)
                self.denied.add(trace)
            return True
        return False

    async def _send(self, hosts, token, number, name, trace, kind):
        url, text = f"http://127.0.0.1:{self._world.port}", f"{kind} {trace}"
        # Policy holds an unsampled trace. After a denial it is sampled, so only the denial holds.
        is_held = kind in ("granted", "denied") and trace not in self.denied
        context = {"traceparent": f"00-{trace}-{'1' * 16}-{'00' if is_held else '01'}"}
        if is_held:
            self.held.add(trace)
        if name == "agent":
            delegator = Delegator(
                f"{url}/a2a/agent", ("JSONRPC", "HTTP+JSON")[number % 2], token=token
            )
            sent = {"message": message(text if trace[0] == "0" else f"say {text}", messageId=trace)}
            answer = await delegator.call(
                "SendMessage", sent, headers=context | {"idempotency-key": trace}
            )
            return answer.refusal or ("error" if answer.error else "ok"), None
        if name not in hosts:
            relay = [*PRATIQUE, "stdio", name, "--workspace", str(self._world.root)]
            wire = StdioWire(relay) if number in ON_STDIO else HttpWire(f"{url}/mcp/{name}")
            hosts[name] = Host(wire, ("2026-07-28", "2025-11-25")[number % 2], token=token)
            await hosts[name].open()
        arguments = {"title": text, "text": text}
        if kind == "planted":
            arguments["url"] = planted_url(trace)
        call = {"name": TOOLS.get(kind, kind), "arguments": arguments}
        keyed = {} if kind in ("echo", "read_page") else {"pratique/idempotency-key": trace}
        reply = await hosts[name].request("tools/call", call, meta=context | keyed)
        assert reply.refusal or trace in reply.text
        return reply.refusal or "ok", reply.refusal and reply.refusal_details
