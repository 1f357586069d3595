"""Sends notifications and requests to a host of the session era."""

import asyncio
import itertools
import secrets
from dataclasses import dataclass

from pratique.core import jsonrpc
from pratique.core.exchange import Answers, ClientContext, Event, Question, Questions, Unanswered
from pratique.core.jsonrpc import Id, Response
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet
from pratique.mcp import methods
from pratique.mcp.downstream.dispatch import Notifier, Outlet, require_declared
from pratique.mcp.downstream.streams import Stream

_NO_STREAM = {
    "code": jsonrpc.INTERNAL_ERROR,
    "message": "The host has no stream open on which to be asked.",
}


class Peer:
    def __init__(self, client: ClientContext) -> None:
        self.client = client
        self.stream: Outlet | None = None
        """The session's own stream, which carries what belongs to no request."""
        self.level: str | None = None
        # A session may outlive its proxy, and a late answer to an old question must fit no new one.
        self._ids = itertools.count(secrets.randbelow(1 << 30))
        self._waiting: dict[Id, asyncio.Future[Response]] = {}
        self._background = TaskSet()

    def answered(self, response: Response) -> None:
        waiting = self._waiting.get(response.id) if response.id is not None else None
        if waiting and not waiting.done():
            waiting.set_result(response)

    def reachable(self, preferred: Outlet | None) -> Outlet | None:
        return next(
            (outlet for outlet in (preferred, self.stream) if outlet and outlet.is_open), None
        )

    async def request(self, question: Question, preferred: Outlet | None) -> Object:
        outlet = self.reachable(preferred)
        if outlet is None or (outlet is self.stream and not outlet.is_connected()):
            raise Unanswered(_NO_STREAM)
        request_id = next(self._ids)
        waiting = self._waiting[request_id] = asyncio.get_running_loop().create_future()
        try:
            await outlet.send(jsonrpc.request(request_id, question.method.name, question.params))
            response: Response = await waiting
        except asyncio.CancelledError:
            self._background.start(self._withdraw(request_id, preferred))
            raise
        finally:
            del self._waiting[request_id]
        if response.is_error:
            raise Unanswered(response.body)
        return response.body

    async def close(self) -> None:
        await self._background.close()

    async def _withdraw(self, request_id: int, preferred: Outlet | None) -> None:
        if outlet := self.reachable(preferred):
            await outlet.send(jsonrpc.notification(methods.CANCELLED, {"requestId": request_id}))


@dataclass(frozen=True, eq=False)
class SessionHost:
    """A session's host as the gate sees it, during one request or outside any."""

    peer: Peer
    outlet: Outlet | None
    token: Id | None

    async def notify(self, event: Event) -> None:
        if event.method == methods.DISCONNECTED and isinstance(self.outlet, Stream):
            await self.outlet.disconnect()
        elif outlet := self.peer.reachable(self.outlet):
            # Until a level is set, a server may log as it likes.
            await Notifier(outlet, self.token, self.peer.level or "debug").notify(event)

    async def ask(self, questions: Questions) -> Answers:
        require_declared(self.peer.client, questions)
        return {
            key: await self.peer.request(question, self.outlet)
            for key, question in questions.items()
        }
