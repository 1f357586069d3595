"""`/a2a/NAME`: JSON-RPC at the route itself, and below it HTTP+JSON, the card and pushes."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

from msgspec import structs

from pratique.a2a import card, errors, methods
from pratique.a2a.downstream import reading
from pratique.a2a.downstream.cards import NO_AGENT, ServedCards
from pratique.a2a.downstream.operations import operation_for, require_public_urls
from pratique.a2a.downstream.replying import Reply
from pratique.a2a.push import inbox
from pratique.a2a.push.sender import PushSender
from pratique.a2a.tracking import TaskTracker
from pratique.core.caller import Caller
from pratique.core.exchange import ClientContext, Operation, Outcome, Result, new_operation_id
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import TaskSet
from pratique.evidence.ledger import Ledger
from pratique.gate.gateway import Gateway
from pratique.keys.keyring import Keyring
from pratique.net.asgi import Exchange
from pratique.net.egress import Egress
from pratique.store.relays import Relays
from pratique.store.store import Store


class A2aHttp:
    def __init__(
        self,
        gateway: Gateway,
        egress: Callable[[], Egress],
        store: Store,
        keys: Keyring,
        ledger: Ledger,
        background: TaskSet,
    ) -> None:
        self._gateway = gateway
        self._egress = egress
        self._cards = ServedCards(gateway, keys)
        self._relays = Relays(store, keys)
        self._tracker = TaskTracker(gateway, store, keys, ledger)
        self._pushes = PushSender(egress, self._relays, self._tracker)
        self._subscriptions: set[asyncio.Timeout] = set()
        background.start(self._tracker.jobs.run())
        background.start(self._pushes.jobs.run())

    async def serve(
        self,
        exchange: Exchange,
        name: str,
        path: str,
        public_url: str,
        authenticate: Callable[[], Awaitable[Caller]],
    ) -> None:
        """Answer one request. The server sends a refusal that this raises as a problem document.

        `path` is the part after the agent's name, as it was sent.
        """
        if path.startswith(methods.INBOX) and exchange.method == "POST":
            limit = self._gateway.release().settings.limits.result_size
            await inbox.receive(
                exchange, self._relays, name, path.removeprefix(methods.INBOX), limit
            )
            self._pushes.jobs.wake()
            return
        wants_card = path == card.PATH and exchange.method == "GET"
        if wants_card and "authorization" not in exchange.headers and self._has_public_card(name):
            await self._cards.answer(exchange, name, None, public_url)
            return
        caller = await authenticate()
        upstream = self._gateway.release(caller).settings.upstreams.get(name)
        if upstream is None or upstream.protocol != methods.PROTOCOL:
            raise Refusal(RefusalType.NOT_FOUND, NO_AGENT)
        if wants_card:
            await self._cards.answer(exchange, name, caller, public_url)
        elif path or exchange.method == "POST":
            await self._call(exchange, name, path, public_url, caller)
        else:
            await exchange.respond(405, headers={"allow": "POST"})

    def end_streams(self) -> None:
        for subscription in self._subscriptions:
            if not subscription.expired():
                subscription.reschedule(0)

    def _has_public_card(self, name: str) -> bool:
        settings = self._gateway.release().settings
        upstream = settings.upstreams.get(name)
        if upstream is None or upstream.protocol != methods.PROTOCOL:
            return False
        return settings.auth is not None and upstream.agent.card == "public"

    async def _call(
        self, exchange: Exchange, name: str, path: str, public_url: str, caller: Caller
    ) -> None:
        head = reading.begin(exchange, path)
        client, reply = ClientContext(caller, head.version), Reply(exchange, head)
        try:
            limit = self._gateway.release(caller).settings.limits.request_size
            call, params = await reading.read(exchange, path, head, limit)
            pinned = await self._cards.pinned_versions(name, caller)
            if pinned and head.version not in pinned:
                raise reading.unsupported_version(head.version)
            if call in methods.OF_WEBHOOKS and await self._cards.lacks_pushes(name, caller):
                refusal = Refusal(RefusalType.UNSUPPORTED, f"{name} sends no push notifications.")
                raise reading.Unreadable(refusal, errors.PUSH_NOT_SUPPORTED)
            require_public_urls(call, params, self._egress())
            operation = operation_for(
                call, params, name, client, exchange.headers, exchange.is_connected
            )
        except (reading.Unreadable, Refusal) as failure:
            why, code = (
                (failure, None) if isinstance(failure, Refusal) else (failure.refusal, failure.code)
            )
            why = await self._gateway.recorder.turned_away(
                methods.PROTOCOL, head.method, client, name, self._gateway.release(caller), why
            )
            await reply.refusal(why, code)
            return
        with exchange.while_connected():
            run = self._subscribe if call is methods.SUBSCRIBE else self._tracker.run
            outcome = await run(name, operation, reply)
            if isinstance(outcome, Refusal):
                await reply.refusal(outcome)
            elif not isinstance(outcome, Result):
                await reply.error(outcome.body)
            elif call is methods.EXTENDED_CARD:
                served, _ = await self._cards.served(outcome.body, name, caller, public_url)
                await reply.result(served, call)
            else:
                await reply.result(outcome.body, call)
            self._pushes.jobs.wake()

    async def _subscribe(self, name: str, operation: Operation, reply: Reply) -> Outcome:
        """Run a subscription. Under each new release it passes the gate and begins again."""
        caller = operation.caller
        try:
            async with asyncio.timeout(None) as subscription:
                self._subscriptions.add(subscription)
                while True:
                    release = self._gateway.release(caller)
                    outcome = await self._tracker.run(name, operation, reply)
                    if not (
                        isinstance(outcome, Refusal)
                        and outcome.type is RefusalType.LAPSED
                        and self._gateway.release(caller) is not release
                        and time.time() < (caller.expires_at or math.inf)
                    ):
                        return outcome
                    operation = structs.replace(operation, id=new_operation_id())
        except TimeoutError:
            message = "The proxy is stopping. Subscribe again."
            return Refusal(RefusalType.LAPSED, message, sent=True, operation_id=operation.id)
        finally:
            self._subscriptions.discard(subscription)
