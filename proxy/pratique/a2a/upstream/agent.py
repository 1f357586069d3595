"""The client for one A2A agent."""

from collections.abc import AsyncGenerator
from contextlib import AbstractContextManager, aclosing, nullcontext
from functools import partial

from msgspec import structs

from pratique.a2a import card, errors, methods, progress
from pratique.a2a.chunks import Chunks, mask_parts
from pratique.a2a.methods import ACTIVATED, EVENT, TASK, A2aMethod
from pratique.a2a.progress import Progress
from pratique.a2a.upstream.cards import Cards
from pratique.a2a.upstream.contexts import Contexts
from pratique.a2a.upstream.listing import list_tasks
from pratique.a2a.upstream.transport import AgentTransport, Failed
from pratique.a2a.upstream.webhooks import Webhooks
from pratique.core.descriptors import CARD, EXTENDED_CARD, Kind, Survey
from pratique.core.exchange import (
    Clearance,
    Event,
    Listener,
    Result,
    Screened,
    Unknown,
    UpstreamAuth,
    UpstreamError,
)
from pratique.core.idempotency import upstream_key
from pratique.core.refusals import RefusalType
from pratique.core.strictjson import Object, dumps
from pratique.store.holdings import Ownership
from pratique.store.relays import Relays
from pratique.workspace.context import UpstreamContext


class Agent:
    def __init__(
        self, context: UpstreamContext, ownership: Ownership, relays: Relays, public_url: str
    ) -> None:
        self.context = context
        self.ownership = ownership
        self.relays = relays
        self.inbox = f"{public_url}{methods.ROUTE}{context.name}{methods.INBOX}"
        self.cards = Cards(context)

    async def survey(self, auth: UpstreamAuth, kind: Kind | None, max_age: float) -> Survey:
        return await self.cards.survey(auth.client.revision, max_age)

    async def send(self, clearance: Clearance, host: Screened) -> Result | UpstreamError:
        try:
            return await _AgentCall(self, clearance, host).run()
        except Failed as failed:
            return UpstreamError(errors.unforged(failed.error), clearance.offer)

    def attending(self, auth: UpstreamAuth, listener: Listener) -> AbstractContextManager[None]:
        """Do nothing, because outside an operation an agent sends only pushes."""
        return nullcontext()

    def leave(self, session: str) -> None:
        """Do nothing, because A2A has no sessions."""

    async def close(self) -> None:
        await self.cards.close()


class _AgentCall:
    """Sends one operation to an agent, and relays its answers."""

    def __init__(self, agent: Agent, clearance: Clearance, host: Screened) -> None:
        self._agent = agent
        self._clearance = clearance
        self._operation = operation = clearance.operation
        self._host = host
        self._contexts = Contexts(agent.ownership, agent.context.name, operation.caller)
        self._webhooks = Webhooks(agent.relays, agent.context.name, operation.client, agent.inbox)
        declared = card.extensions(clearance.offer.served[CARD].body)
        self._extensions = [
            uri for uri in operation.arguments.get("extensions", []) if uri in declared
        ]
        self._task_id = operation.name if operation.method.target == TASK else None

    async def run(self) -> Result:
        params = self._operation.params
        if self._operation.method is methods.PUSH:
            return await self._replay(params["pushes"], flush=params["flush"])
        call, transport = methods.call_for(self._operation.method), self._transport()
        if call.takes == "Send":
            params = {**params, "message": await self._contexts.outward(params["message"])}
            async with self._webhooks.swapped(params) as params:
                if call.streams:
                    return await self._stream(transport, call, params)
                result = await self._record_ownership(await transport.ask(call, params))
                await self._announce(transport)
                return result
        if call.streams:
            return await self._stream(transport, call, params)
        if call is methods.EXTENDED_CARD:
            extended = await self._agent.cards.verified(
                EXTENDED_CARD, await transport.ask(call, params)
            )
            return Result(extended.body, self._clearance.offer, descriptors=(extended,))
        if call is methods.LIST:
            owned = partial(
                self._agent.ownership.owned,
                self._agent.context.name,
                self._operation.caller.key,
                TASK,
            )
            body = await list_tasks(transport, await self._contexts.outward(params), owned)
        elif call.gives == "Task":
            body = await transport.ask(call, params)
            self._require_same_task({"task": body})
        else:
            body = await self._webhooks.send(transport, call, params)
        await self._announce(transport)
        return self._result(body, call.gives)

    def _transport(self) -> AgentTransport:
        clearance = self._clearance
        interface = self._agent.cards.interface(
            clearance.offer.served[CARD].body, self._operation.client.revision
        )
        headers = {**clearance.trace, **clearance.credential.headers}
        if key := upstream_key(clearance):
            headers["idempotency-key"] = key
        if self._extensions:
            headers |= dict.fromkeys(methods.EXTENSIONS, ", ".join(self._extensions))
        return AgentTransport(
            self._agent.context, interface, headers, clearance.auth.credential_failed
        )

    async def _record_ownership(self, reply: Object) -> Result:
        """Record that the caller owns a new task, before they hear of it or get its pushes."""
        result = self._result(reply, "Reply")
        await self._host.so_far(
            Result(result.body, result.offer, grants=self._contexts.handed(reply))
        )
        await self._webhooks.bind(progress.task_id(reply))
        return result

    async def _stream(self, transport: AgentTransport, call: A2aMethod, params: Object) -> Result:
        """Relay a stream's events, and return the task as they left it."""
        limit, held = self._agent.context.limits.result_size, 0
        whole, chunks = Progress(limit), Chunks(self._host)
        async with aclosing(self._events(transport, call, params)) as events:
            try:
                async for event in events:
                    ready = chunks.add(Event(EVENT, event))
                    held = 0 if ready else held + len(dumps(event))
                    if held > limit:
                        cause = "its text must be masked as a whole, and exceeds limits.result_size"
                        raise Unknown(cause, RefusalType.TOO_LARGE)
                    await self._pass_on(ready, whole)
            except Failed:
                await self._pass_on(chunks.flush(), whole)
                raise
        await self._pass_on(chunks.flush(), whole)
        if not whole.reply:
            raise Unknown("it ended its stream before it said anything")
        return self._result(whole.reply, "Reply")

    async def _events(
        self, transport: AgentTransport, call: A2aMethod, params: Object
    ) -> AsyncGenerator[Object]:
        is_first = True
        async with aclosing(transport.answers(call, params)) as events:
            async for event in events:
                if self._task_id is None:
                    alone = Progress()
                    alone.add(event)
                    await self._record_ownership(alone.reply)
                    self._task_id = progress.task_id(event)
                self._require_same_task(event)
                if is_first:
                    await self._announce(transport)
                is_first = False
                yield event

    async def _replay(self, pushes: list[Object], *, flush: bool) -> Result:
        """Pass stored pushes through the screen to the host, as the events of a stream."""
        whole, chunks = Progress(), Chunks(self._host)
        for push in pushes:
            event = Event(EVENT, push["event"], number=push["number"])
            await self._pass_on(chunks.add(event), whole)
        await self._pass_on(chunks.flush() if flush else [], whole)
        return self._result(whole.reply, "Reply")

    async def _pass_on(self, events: list[Event], whole: Progress) -> None:
        for event in events:
            whole.add(event.params)
            params = self._contexts.inward(event.params, "Reply")
            await self._host.notify(structs.replace(event, params=params, is_part_of_answer=True))

    async def _announce(self, transport: AgentTransport) -> None:
        if used := [uri for uri in transport.activated if uri in self._extensions]:
            await self._host.notify(Event(ACTIVATED, {"extensions": used}))

    def _require_same_task(self, reply: Object) -> None:
        if progress.task_id(reply) not in (None, self._task_id):
            raise Unknown("it answered about another task", RefusalType.INVALID_RESULT)

    def _result(self, body: Object, shape: str) -> Result:
        body = self._contexts.inward(body, shape)
        mask_parts(body, shape, self._host)
        return Result(body, self._clearance.offer)
