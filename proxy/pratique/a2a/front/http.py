"""`/a2a/NAME`: JSON-RPC at the route itself, and HTTP+JSON, the card and the agent's pushes below it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from msgspec import structs

from pratique.a2a import card, methods
from pratique.a2a.front import reading
from pratique.a2a.front.cards import ServedCards, pinned_versions
from pratique.a2a.front.operations import operation_for, require_public_urls
from pratique.a2a.front.replying import Reply
from pratique.a2a.push import inbox
from pratique.a2a.push.courier import Courier
from pratique.a2a.push.relays import Relays
from pratique.a2a.trail import Trail
from pratique.core import strictjson
from pratique.core.caller import Caller
from pratique.core.descriptors import CARD, Descriptor, Kind
from pratique.core.digests import value_digest
from pratique.core.exchange import Operation, Outcome, Result, Viewer, new_operation_id
from pratique.core.jsonrpc import without
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import Background
from pratique.gate.gate import Gate
from pratique.gate.gates import Current
from pratique.keys.keyring import Keyring
from pratique.net.asgi import Exchange
from pratique.net.egress import Egress
from pratique.store.store import Store


@dataclass(frozen=True)
class Arrival:
    exchange: Exchange
    name: str
    path: str
    """What follows the name, as it was sent."""
    public_url: str
    authenticate: Callable[[], Awaitable[Caller]]


class HttpFront:
    def __init__(self, current: Current, egress: Callable[[], Egress], store: Store, keys: Keyring) -> None:
        self.cards = ServedCards(keys)
        self._current = current
        self._egress = egress
        self._relays = Relays(store, keys)
        self._trail = Trail(current, store, keys)
        self._courier = Courier(current, egress, self._relays, self._trail)
        self._subscriptions: set[asyncio.Timeout] = set()
        self._background = Background()
        self._background.start(self._trail.rounds.run())
        self._background.start(self._courier.rounds.run())

    async def serve(self, arrival: Arrival) -> None:
        """A refusal that this raises is for the server to send as a problem document."""
        exchange, path = arrival.exchange, arrival.path
        if path.startswith(methods.INBOX) and exchange.method == "POST":
            limit = self._current().release.settings.limits.result_size
            await inbox.receive(exchange, self._relays, arrival.name, path.removeprefix(methods.INBOX), limit)
            self._courier.rounds.wake()
        elif path == card.PATH and exchange.method == "GET":
            await self._card(arrival)
        else:
            caller = await arrival.authenticate()
            gate = self._gate(arrival.name, caller)
            if path or exchange.method == "POST":
                await self._call(arrival, gate, caller)
            else:
                await exchange.respond(405, headers=[(b"allow", b"POST")])

    def end_streams(self) -> None:
        for subscription in self._subscriptions:
            if not subscription.expired():
                subscription.reschedule(0)

    async def close(self) -> None:
        await self._background.close()

    def _gate(self, name: str, caller: Caller) -> Gate:
        gate = self._current(caller).agents.get(name)
        if gate is None:
            raise Refusal(RefusalType.NOT_FOUND, "There is no agent of this name.")
        return gate

    async def _call(self, arrival: Arrival, gate: Gate, caller: Caller) -> None:
        exchange, request = arrival.exchange, reading.begin(arrival.exchange, arrival.path)
        viewer, reply = Viewer(caller, request.version), Reply(exchange, request)
        try:
            call, params = await reading.read(
                exchange, arrival.path, request, gate.parts.release.settings.limits.request_size
            )
            if (pinned := await pinned_versions(gate)) and request.version not in pinned:
                raise reading.unsupported_version(request.version)
            require_public_urls(call, params, self._egress())
            operation = operation_for(call, params, arrival.name, viewer, exchange)
        except (reading.Unreadable, Refusal) as failure:
            why, code = (failure, None) if isinstance(failure, Refusal) else (failure.refusal, failure.code)
            why = await self._current(caller).turn_away(methods.PROTOCOL, request.method, viewer, arrival.name, why)
            await reply.refusal(why, code)
            return
        with exchange.while_connected():
            outcome = await (self._subscribe if call is methods.SUBSCRIBE else self._trail.run)(gate, operation, reply)
            if isinstance(outcome, Refusal):
                await reply.refusal(outcome)
            elif not isinstance(outcome, Result):
                await reply.error(outcome.body)
            elif call is methods.EXTENDED_CARD:
                await reply.result(await self.cards.served(outcome.body, gate, arrival.public_url), call)
            else:
                await reply.result(outcome.body, call)
            self._courier.rounds.wake()

    async def _subscribe(self, gate: Gate, operation: Operation, reply: Reply) -> Outcome:
        """It passes the gate again under each new release, and then begins again with the task as it stands."""
        try:
            async with asyncio.timeout(None) as subscription:
                self._subscriptions.add(subscription)
                while True:
                    outcome = await self._trail.run(gate, operation, reply)
                    has_lapsed = isinstance(outcome, Refusal) and outcome.type is RefusalType.LAPSED
                    following = self._current(operation.caller).agents.get(gate.parts.name, gate)
                    if not has_lapsed or following is gate or time.time() >= (operation.caller.expires_at or 1e18):
                        return outcome
                    gate, operation = following, structs.replace(operation, id=new_operation_id())
        except TimeoutError:
            return Refusal(
                RefusalType.LAPSED, "The proxy is stopping. Subscribe again.", True, operation_id=operation.id
            )
        finally:
            self._subscriptions.discard(subscription)

    async def _card(self, arrival: Arrival) -> None:
        """A stranger gets the approved copy, and can't make the proxy call the agent or write evidence."""
        exchange, gate = arrival.exchange, self._current().agents.get(arrival.name)
        is_open = gate and gate.parts.upstream.agent.card == "public" and gate.parts.release.settings.auth
        if gate and is_open and "authorization" not in exchange.headers:
            approved = (await gate.approved()).get(CARD)
        else:
            caller = await arrival.authenticate()
            approved = await _offered(gate := self._gate(arrival.name, caller), caller)
        if approved is None:
            raise Refusal(RefusalType.NOT_FOUND, "There is no agent of this name.")
        served = await self.cards.served(approved.body, gate, arrival.public_url)
        tag = f'W/"{value_digest(without(served, "signatures"))[-32:]}"'
        headers = [(b"etag", tag.encode()), (b"cache-control", b"private, no-cache")]
        if exchange.headers.get("if-none-match") == tag:
            await exchange.respond(304, headers=headers)
        else:
            await exchange.respond(200, strictjson.dumps(served), headers=headers)


async def _offered(gate: Gate, caller: Caller) -> Descriptor | None:
    viewer = Viewer(caller, max(await pinned_versions(gate), default=methods.CURRENT))
    offer = await gate.offer(methods.GET_CARD, viewer, Kind.CARD)
    if isinstance(offer, Refusal):
        raise offer
    if CARD in offer.refused:
        why = offer.refused[CARD]
        raise Refusal(why, f"The card of {gate.parts.name} is {why.slug}. A maintainer can run: pratique review")
    return offer.served.get(CARD)
