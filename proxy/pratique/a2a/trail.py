"""A task's evidence. Each change that anybody sees is recorded under the operation that made the task."""

import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from msgspec import structs
from sqlalchemy import ColumnElement, Connection, Row, insert, select, update

from pratique.a2a import errors, methods, progress, shapes, viewers
from pratique.a2a.rounds import Rounds
from pratique.core import strictjson
from pratique.core.cache import Cache
from pratique.core.caller import Caller
from pratique.core.descriptors import CARD
from pratique.core.digests import value_digest
from pratique.core.exchange import (
    Answers,
    Event,
    Held,
    Host,
    Operation,
    Outcome,
    Questions,
    Result,
    Unanswered,
    UpstreamError,
)
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.evidence.records import RecordKind
from pratique.gate.gate import Gate
from pratique.gate.gates import Current
from pratique.keys.keyring import Keyring
from pratique.store.store import Store
from pratique.store.tables import tasks

LIFETIME = 30 * 86400
"""From a task's last change. After it, a further change begins a new trail."""
SOONEST, LATEST = 2, 900
"""The proxy asks after a task when half its age has passed again, within these seconds."""
MAX_ARTIFACTS = 100
"""In one record."""

log = logging.getLogger(__name__)


class _Overtaken(Exception):
    """Another operation has noted the task meanwhile."""


@dataclass(frozen=True)
class _Sighting:
    gate: Gate
    operation: Operation
    task_id: str
    state: str | None = None
    artifacts: tuple[Object, ...] = ()
    is_whole: bool = False
    """All of the task was seen, so there is nothing more to ask for once it has ended."""
    lost: str | None = None
    """Why the proxy stops asking after it."""


class Trail:
    def __init__(self, current: Current, store: Store, keyring: Keyring) -> None:
        self._current = current
        self._store = store
        self._keyring = keyring
        self._callers: Cache[tuple[str, str], Caller] = Cache(10_000)
        """Those whose token is still in memory, for an exchange."""
        self.rounds = Rounds(current, self._take_due, self._follow)

    async def run(self, gate: Gate, operation: Operation, host: Host) -> Outcome:
        """`Gate.run`, noting what passes."""

        async def note(reply: Object, *, is_whole: bool = False) -> None:
            task_id, state = progress.task_id(reply), progress.state(reply)
            if task_id and state:
                artifacts = tuple(reply.get("task", {}).get("artifacts", ()))
                await self._note(_Sighting(gate, operation, task_id, state, artifacts, is_whole))

        if operation.caller.token and operation.caller.expires_at:
            self._callers.put((gate.parts.name, operation.caller.key), operation.caller, operation.caller.expires_at)
        outcome = await gate.run(operation, _Watched(host, note))
        if isinstance(outcome, Result) and outcome.body:
            gives = "Reply" if operation.method is methods.PUSH else methods.call_for(operation.method).gives
            if gives in ("Reply", "Task"):
                reply = outcome.body if gives == "Reply" else {"task": outcome.body}
                await note(reply, is_whole=operation.method is not methods.PUSH)
        return outcome

    async def _note(self, seen: _Sighting) -> None:
        """The host still gets its answer if this fails: the operation's own receipt has the answer's digest."""
        own = _is(seen.gate.parts.name, seen.operation.caller.key, seen.task_id)
        for _ in range(5):
            try:
                row = await self._store.read(lambda connection: connection.execute(select(tasks).where(own)).first())
                await self._record(seen, own, row)
                return
            except _Overtaken:
                continue
            except Refusal:
                break
        log.warning("a change of a task was not recorded, in operation %s", seen.operation.id)

    async def _record(self, seen: _Sighting, own: ColumnElement[bool], row: Row[Any] | None) -> None:
        parts, operation, now = seen.gate.parts, seen.operation, time.time()
        before = strictjson.loads(row.standing.encode()) if row else {"state": None, "artifacts": {}, "ended": False}
        state = before["state"] if before["state"] in shapes.TERMINAL else seen.state or before["state"]
        digests = {each.get("artifactId", ""): value_digest(each.get("parts", [])) for each in seen.artifacts}
        changed = [{"id": name, "digest": new} for name, new in digests.items() if before["artifacts"].get(name) != new]
        ended = before["ended"] or (seen.is_whole and seen.state in shapes.TERMINAL)
        standing = {"state": state, "artifacts": before["artifacts"] | digests, "ended": ended}
        is_news = state != before["state"] or changed or seen.lost or operation.method is methods.CANCEL.method
        if standing == before and not is_news:
            return
        is_followed = not (ended or seen.lost) and parts.upstream.agent.follow > 0
        values = {"standing": strictjson.dumps(standing).decode(), "expires_at": now + LIFETIME}
        values |= {"due_at": now + _pause(now - row.created_at if row else 0, state) if is_followed else None}

        def keep(connection: Connection) -> None:
            if connection.scalar(select(tasks.c.standing).where(own)) != (row.standing if row else None):
                raise _Overtaken
            connection.execute(update(tasks).where(own) if row else insert(tasks).values(self._new(seen)), values)

        if not is_news:
            await self._store.write(keep)
            return
        fields = {
            "caller": operation.caller.summary(),
            "protocol": methods.PROTOCOL,
            "upstream": parts.name,
            "target": {"kind": methods.TASK, "name": seen.task_id},
            "state": state,
            "artifacts": changed[:MAX_ARTIFACTS],
            "seen_in": {"operation_id": operation.id, "method": operation.method.name},
            **({"reason": f"it is followed no further: {seen.lost}"} if seen.lost else {}),
        }
        made_by = row.operation_id if row else operation.id
        await parts.stores.ledger.append(RecordKind.TASK, made_by, fields, sync=False, along=[keep])

    def _new(self, seen: _Sighting) -> Object:
        operation = seen.operation
        viewer = self._keyring.encrypt("task", strictjson.dumps(viewers.kept(operation.viewer)), operation.id)
        names = {"upstream": seen.gate.parts.name, "owner": operation.caller.key, "id": seen.task_id}
        return {**names, "operation_id": operation.id, "viewer": viewer, "created_at": time.time()}

    async def _take_due(self, most: int) -> list[Row[Any]]:
        now = time.time()
        due = select(tasks).where(tasks.c.due_at <= now).order_by(tasks.c.due_at).limit(most)

        def take(connection: Connection) -> list[Row[Any]]:
            rows = list(connection.execute(due))
            for row in rows:
                later = {"due_at": now + _pause(now - row.created_at, None)}
                connection.execute(update(tasks).where(_is(row.upstream, row.owner, row.id)), later)
            return rows

        is_any = await self._store.read(lambda connection: connection.execute(due).first())
        return await self._store.write(take) if is_any else []

    async def _follow(self, row: Row[Any]) -> None:
        """Ask after a task as its owner, through the gate."""
        kept = self._keyring.decrypt("task", row.viewer, row.operation_id)
        viewer = viewers.restored(strictjson.loads(kept)) if kept else None
        gate = self._current(viewer.caller).agents.get(row.upstream) if viewer else None
        if gate is None or viewer is None:
            return
        viewer = structs.replace(viewer, caller=self._callers.get((row.upstream, row.owner)) or viewer.caller)
        params = {"id": row.id, "historyLength": 0}
        operation = Operation(methods.FOLLOW, viewer, row.id, params, params, CARD, (Held(methods.TASK, row.id),))
        outcome = await self.run(gate, operation, _Watched(None, None))
        if lost := _why_lost(outcome, time.time() - row.created_at > gate.parts.upstream.agent.follow):
            await self._note(_Sighting(gate, operation, row.id, lost=lost))


class _Watched:
    def __init__(self, host: Host | None, note: Callable[[Object], Awaitable[None]] | None) -> None:
        self._host = host
        self._note = note

    async def notify(self, event: Event) -> None:
        if self._note and event.method == methods.EVENT:
            await self._note(event.params)
        if self._host:
            await self._host.notify(event)

    async def ask(self, questions: Questions) -> Answers:
        raise Unanswered({})


def _why_lost(outcome: Outcome, is_old: bool) -> str | None:
    if isinstance(outcome, UpstreamError) and outcome.body["code"] == errors.TASK_NOT_FOUND:
        return "the agent no longer knows it"
    if isinstance(outcome, Refusal) and outcome.type is not RefusalType.QUARANTINED and not outcome.type.retry:
        return f"asking after it was refused as {outcome.type.slug}"
    if isinstance(outcome, Refusal) and outcome.type is RefusalType.APPROVAL_PENDING:
        return "asking after it needs a person's approval"
    has_ended = isinstance(outcome, Result) and progress.state({"task": outcome.body}) in shapes.TERMINAL
    return "agent.follow has passed" if is_old and not has_ended else None


def _pause(age: float, state: str | None) -> float:
    return SOONEST if state in shapes.TERMINAL else min(max(age / 2, SOONEST), LATEST)


def _is(upstream: str, owner: str, task_id: str) -> ColumnElement[bool]:
    return (tasks.c.upstream == upstream) & (tasks.c.owner == owner) & (tasks.c.id == task_id)
