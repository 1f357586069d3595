"""The back for one agent."""

from collections.abc import AsyncGenerator
from contextlib import AbstractContextManager, aclosing, nullcontext
from functools import partial

from pratique.a2a import card, errors, methods, progress
from pratique.a2a.back.cards import Cards
from pratique.a2a.back.contexts import Contexts
from pratique.a2a.back.listing import list_tasks
from pratique.a2a.back.webhooks import Webhooks
from pratique.a2a.back.wire import Failed, Wire, asking_for
from pratique.a2a.chunks import Chunks, mend
from pratique.a2a.methods import ACTIVATED, EVENT, TASK, Call
from pratique.a2a.progress import Progress
from pratique.a2a.push.relays import Relays
from pratique.core.descriptors import CARD, EXTENDED_CARD, Kind, Survey
from pratique.core.exchange import Clearance, Event, Listener, Result, Screened, Unknown, UpstreamError, Visit
from pratique.core.refusals import RefusalType
from pratique.core.strictjson import Object
from pratique.registry.ownership import Ownership
from pratique.workspace.site import Site


class Agent:
    def __init__(self, site: Site, ownership: Ownership, relays: Relays, public_url: str) -> None:
        self.site = site
        self.ownership = ownership
        self.relays = relays
        self.inbox = f"{public_url}{methods.ROUTE}{site.name}{methods.INBOX}"
        self.cards = Cards(site)

    async def survey(self, visit: Visit, kind: Kind | None, max_age: float) -> Survey:
        return await self.cards.survey(visit.viewer.revision, max_age)

    async def send(self, clearance: Clearance, host: Screened) -> Result | UpstreamError:
        errand = _Errand(self, clearance, host)
        try:
            return await errand.run()
        except Failed as failed:
            return UpstreamError(errors.unforged(failed.error), clearance.offer)

    def attending(self, visit: Visit, listener: Listener) -> AbstractContextManager[None]:
        """An agent says nothing outside an operation, except by a push."""
        return nullcontext()

    def leave(self, session: str) -> None:
        """A2A has no sessions."""

    async def close(self) -> None:
        await self.cards.close()


class _Errand:
    """One operation."""

    def __init__(self, agent: Agent, clearance: Clearance, host: Screened) -> None:
        self._agent = agent
        self._clearance = clearance
        self._operation = operation = clearance.operation
        self._host = host
        self._contexts = Contexts(agent.ownership, agent.site.name, operation.caller)
        self._webhooks = Webhooks(agent.relays, agent.site.name, operation.viewer, agent.inbox)
        declared = card.extensions(clearance.offer.served[CARD].body)
        self._extensions = [uri for uri in operation.arguments.get("extensions", []) if uri in declared]
        self._task_id = operation.name if operation.method.target == TASK else None

    async def run(self) -> Result:
        params = self._operation.params
        if self._operation.method is methods.PUSH:
            return await self._replay(params["events"], flush=params["flush"])
        call, wire = methods.call_for(self._operation.method), self._wire()
        if call.takes == "Send":
            params = {**params, "message": await self._contexts.outward(params["message"])}
            async with self._webhooks.swapped(params) as params:
                return await (self._stream(wire, call, params) if call.streams else self._message(wire, params))
        if call.streams:
            return await self._stream(wire, call, params)
        if call is methods.EXTENDED_CARD:
            extended = await self._agent.cards.verified(EXTENDED_CARD, await wire.ask(call, params))
            return Result(extended.body, self._clearance.offer, descriptors=(extended,))
        if call is methods.LIST:
            owned = partial(self._agent.ownership.owned, self._agent.site.name, self._operation.caller.key, TASK)
            body = await list_tasks(wire, await self._contexts.outward(params), owned)
        elif call.gives == "Task":
            body = await wire.ask(call, params)
            self._require_same_task({"task": body})
        else:
            body = await self._webhooks.carry(wire, call, params)
        await self._announce(wire)
        return self._result(body, call.gives)

    def _wire(self) -> Wire:
        clearance = self._clearance
        interface = self._agent.cards.interface(clearance.offer.served[CARD].body, self._operation.viewer.revision)
        headers = {**clearance.trace, **clearance.credential.headers, **asking_for(self._extensions)}
        return Wire(self._agent.site, interface, headers, clearance.visit.credential_failed)

    async def _message(self, wire: Wire, params: Object) -> Result:
        reply = await wire.ask(methods.SEND, params)
        result = await self._hand_over(reply)
        await self._announce(wire)
        return result

    async def _hand_over(self, reply: Object) -> Result:
        """A task is the caller's before they hear of it, and before its pushes are delivered."""
        result = self._result(reply, "Reply")
        await self._host.so_far(Result(result.body, result.offer, grants=self._contexts.handed(reply)))
        await self._webhooks.bind(progress.task_id(reply))
        return result

    async def _stream(self, wire: Wire, call: Call, params: Object) -> Result:
        """Its result is the task as the events left it."""
        whole, chunks = Progress(), Chunks(self._host)
        async with aclosing(self._events(wire, call, params)) as events:
            try:
                async for event in events:
                    await self._pass_on(chunks.add(event), whole)
            except Failed:
                await self._pass_on(chunks.flush(), whole)
                raise
        await self._pass_on(chunks.flush(), whole)
        if not whole.reply:
            raise Unknown("it ended its stream before it said anything")
        return self._result(whole.reply, "Reply")

    async def _events(self, wire: Wire, call: Call, params: Object) -> AsyncGenerator[Object]:
        is_first = True
        async with aclosing(wire.answers(call, params)) as events:
            async for event in events:
                if self._task_id is None:
                    alone = Progress()
                    alone.add(event)
                    await self._hand_over(alone.reply)
                    self._task_id = progress.task_id(event)
                self._require_same_task(event)
                if is_first:
                    await self._announce(wire)
                is_first = False
                yield event

    async def _replay(self, events: list[Object], *, flush: bool) -> Result:
        """Pushes are a stream that was stored on its way."""
        whole, chunks = Progress(), Chunks(self._host)
        for event in events:
            await self._pass_on(chunks.add(event), whole)
        await self._pass_on(chunks.flush() if flush else [], whole)
        return self._result(whole.reply, "Reply")

    async def _pass_on(self, events: list[Object], whole: Progress) -> None:
        for event in events:
            whole.add(event)
            await self._host.notify(Event(EVENT, self._contexts.inward(event, "Reply")))

    async def _announce(self, wire: Wire) -> None:
        if used := [uri for uri in wire.activated if uri in self._extensions]:
            await self._host.notify(Event(ACTIVATED, {"extensions": used}))

    def _require_same_task(self, reply: Object) -> None:
        if progress.task_id(reply) not in (None, self._task_id):
            raise Unknown("it answered about another task", RefusalType.INVALID_RESULT)

    def _result(self, body: Object, shape: str) -> Result:
        body = self._contexts.inward(body, shape)
        mend(body, shape, self._host)
        return Result(body, self._clearance.offer)
