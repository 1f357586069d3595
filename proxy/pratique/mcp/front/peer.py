"""A host of the session era, as the proxy sends it notifications and requests."""

import asyncio
import itertools
from dataclasses import dataclass

from pratique.core import jsonrpc
from pratique.core.exchange import Answers, Event, Question, Questions, Unanswered, Viewer
from pratique.core.jsonrpc import Id, Response
from pratique.core.strictjson import Object
from pratique.core.tasks import Background
from pratique.mcp import methods
from pratique.mcp.front.dispatch import Audience, Outlet, require_declared

_NO_STREAM = {"code": jsonrpc.INTERNAL_ERROR, "message": "The host has no stream open on which to be asked."}


class Peer:
    def __init__(self, viewer: Viewer) -> None:
        self.viewer = viewer
        self.stream: Outlet | None = None
        """The session's own stream, for what belongs to no request."""
        self.level: str | None = None
        self._ids = itertools.count()
        self._waiting: dict[Id, asyncio.Future[Response]] = {}
        self._background = Background()

    def answered(self, response: Response) -> None:
        waiting = self._waiting.get(response.id) if response.id is not None else None
        if waiting and not waiting.done():
            waiting.set_result(response)

    def reachable(self, preferred: Outlet | None) -> Outlet | None:
        return next((outlet for outlet in (preferred, self.stream) if outlet and outlet.is_open), None)

    async def request(self, question: Question, preferred: Outlet | None) -> Object:
        outlet = self.reachable(preferred)
        if outlet is None:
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
    """The `Host` for one request, or for none."""

    peer: Peer
    outlet: Outlet | None
    token: Id | None

    async def notify(self, event: Event) -> None:
        if outlet := self.peer.reachable(self.outlet):
            # Until a level is set, a server may log as it likes.
            await Audience(outlet, self.token, self.peer.level or "debug").notify(event)

    async def ask(self, questions: Questions) -> Answers:
        require_declared(self.peer.viewer, questions)
        return {key: await self.peer.request(question, self.outlet) for key, question in questions.items()}
