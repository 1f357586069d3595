"""The limits on one upstream's operations: rates, concurrency, the breaker, time and budgets."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from pratique.core import strictjson
from pratique.core.caller import Caller
from pratique.core.exchange import Operation
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.steps import Pinned
from pratique.core.tasks import LARGE
from pratique.gate.state import CallState
from pratique.limits.breaker import CircuitBreaker, is_outage
from pratique.limits.budgets import BudgetHold
from pratique.limits.throttles import CALLER_CONCURRENCY, Limit, Throttles
from pratique.workspace.settings import Settings


class Admission:
    def __init__(
        self, name: str, settings: Settings, throttles: Throttles, breaker: CircuitBreaker
    ) -> None:
        self.breaker = breaker
        self.longest = settings.upstreams[name].deadline
        """The seconds that an operation may take, unless it is a stream."""
        self.is_retired = False
        """Whether another release has replaced this one."""
        self._name = name
        self._settings = settings
        self._throttles = throttles
        upstream = settings.upstreams[name]
        self._has_own_children = bool(upstream.command) and not upstream.shared
        self._streams: set[asyncio.Timeout] = set()

    async def charge(self, operation: Operation) -> None:
        """Count an operation against the rates. That happens once, however often it is tried."""
        await self._throttles.charge(self._limits(operation.caller))
        if (size := len(strictjson.dumps(operation.params))) > LARGE:
            await self._throttles.pace(operation.caller, size)

    @asynccontextmanager
    async def admit(self, call: CallState) -> AsyncIterator[None]:
        """Hold a call's slots and deadline for one attempt, and tell the breaker how it went."""
        caller, method, delivery = call.operation.caller, call.operation.method, call.delivery
        child = (call.operation.client.session or caller.key) if self._has_own_children else None
        is_trial = not method.inbound and self.breaker.admit(child)
        slots, timeout, has_failed = ExitStack(), call.timeout(), False
        try:
            async with timeout:
                if method.lasting:
                    self._streams.add(timeout)
                    slots.enter_context(self._throttles.stream_slot(caller))
                else:
                    limits = self._limits(caller)
                    await self._throttles.take_slots(slots, limits, call.deadline)
                yield
        except TimeoutError:
            if method.lasting:
                message = "The stream has ended. Open it again."
                raise Refusal(RefusalType.LAPSED, message, sent=True) from None
            # An upstream that has spoken is alive. It may have been waiting for the host.
            is_silent = delivery.attempts > 0 and not delivery.has_spoken
            # Otherwise one caller with short deadlines could open the breaker for everybody.
            has_failed = is_silent and not call.has_host_deadline
            raise
        except Exception as failure:
            has_failed = is_outage(failure) and not method.lasting
            raise
        finally:
            self._streams.discard(timeout)
            slots.close()
            if has_failed:
                self.breaker.failed(child)
            elif delivery.is_answered and not method.inbound:
                self.breaker.answered()
            elif is_trial:
                self.breaker.allow_another_trial()

    def retire(self) -> None:
        """End the streams, which then open again under the next release."""
        self.is_retired = True
        for timeout in self._streams:
            if not timeout.expired():
                timeout.reschedule(0)

    def budget_holds(self, operation: Operation, pinned: Pinned) -> list[BudgetHold]:
        """Return a hold on each budget that a call counts against."""
        tenant, currency = operation.caller.tenant, self._settings.upstreams[self._name].currency
        return [
            BudgetHold(name, budget, operation, pinned.price, currency, pinned.most_attempts)
            for name, budget in self._settings.budgets.items()
            if operation.method.invokes
            and (budget.calls is not None or pinned.price)
            and self._name in (budget.upstreams or [self._name])
            and tenant in (budget.tenants or [tenant])
            and not (operation.is_probe and budget.per == "trace")  # A probe is no agent's loop.
        ]

    def _limits(self, caller: Caller) -> list[Limit]:
        """The narrowest comes first, so a flooding caller takes nothing from their tenant."""
        limits = self._settings.limits
        own = Limit("This caller", caller.key, limits.caller, CALLER_CONCURRENCY)
        upstream = Limit(self._name, (self._name,), self._settings.upstreams[self._name].limits)
        if caller.tenant is None:
            return [own, upstream]
        return [own, Limit("This tenant", (caller.issuer, caller.tenant), limits.tenant), upstream]
