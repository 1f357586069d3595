"""Records each change of an A2A task under the operation that created the task.

Changes are seen in answers, streams and pushes. A task that nobody watches is polled until it ends.
"""

import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from msgspec import structs

from pratique.a2a import errors, methods, progress, shapes
from pratique.core import strictjson
from pratique.core.cache import Cache
from pratique.core.caller import Caller
from pratique.core.descriptors import CARD
from pratique.core.digests import value_digest
from pratique.core.exchange import (
    Event,
    Host,
    Operation,
    Outcome,
    OwnedId,
    Result,
    SilentHost,
    UpstreamError,
)
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.evidence.ledger import Ledger
from pratique.evidence.records import RecordKind
from pratique.gate.gateway import Gateway
from pratique.keys.keyring import Keyring
from pratique.outbox.runner import JobRunner
from pratique.store import tasks
from pratique.store.clients import kept_client, restored_client
from pratique.store.store import Store
from pratique.store.tasks import StoredTask
from pratique.store.transactions import Transaction

LIFETIME = 30 * 86400
"""Seconds for which a task is kept after its last change. A later change starts it anew."""
SOONEST, LATEST = 2, 900
"""A task is polled again after half its age, but within these limits in seconds."""
MAX_ARTIFACTS = 100
"""How many artifacts one record lists."""

log = logging.getLogger(__name__)


class _ConcurrentChange(Exception):
    """Another operation has updated the task since it was read."""


@dataclass(frozen=True)
class _Observation:
    upstream: str
    operation: Operation
    task_id: str
    state: str | None = None
    artifacts: tuple[Object, ...] = ()
    is_whole: bool = False
    """Whether the whole task was seen, so that there is nothing to poll for once it has ended."""
    lost: str | None = None
    """Why the proxy stops polling the task, if it does."""


class TaskTracker:
    """Runs A2A operations through the gateway, and records and polls the tasks that they show."""

    def __init__(self, gateway: Gateway, store: Store, keyring: Keyring, ledger: Ledger) -> None:
        self._gateway = gateway
        self._ledger = ledger
        self._store = store
        self._keyring = keyring
        self._callers: Cache[tuple[str, str], Caller] = Cache(10_000)
        """The callers whose tokens are still in memory, for polls that need a token exchange."""
        self.jobs = JobRunner(store, tasks.due, _postpone, self._follow, self.has_agents)

    def has_agents(self) -> bool:
        upstreams = self._gateway.release().settings.upstreams.values()
        return any(upstream.protocol == methods.PROTOCOL for upstream in upstreams)

    def _follow_for(self, upstream: str, caller: Caller) -> float:
        """Return for how many seconds an agent's tasks are polled, or 0 if it has been removed."""
        settings = self._gateway.release(caller).settings.upstreams.get(upstream)
        return settings.agent.follow if settings else 0

    async def run(self, upstream: str, operation: Operation, host: Host) -> Outcome:
        """Run an operation through the gate, and record the changes of tasks that it shows."""

        async def note(reply: Object, *, is_whole: bool = False) -> None:
            task_id, state = progress.task_id(reply), progress.state(reply)
            if task_id and state:
                artifacts = tuple(reply.get("task", {}).get("artifacts", ()))
                seen = _Observation(upstream, operation, task_id, state, artifacts, is_whole)
                await self._note(seen)

        caller = operation.caller
        if caller.token and caller.expires_at:
            self._callers.put((upstream, caller.key), caller, caller.expires_at)
        outcome = await self._gateway.run(upstream, operation, _ObservedHost(host, note))
        if isinstance(outcome, Result) and outcome.body:
            gives = (
                "Reply"
                if operation.method is methods.PUSH
                else methods.call_for(operation.method).gives
            )
            if gives in ("Reply", "Task"):
                reply = outcome.body if gives == "Reply" else {"task": outcome.body}
                await note(reply, is_whole=operation.method is not methods.PUSH)
        return outcome

    async def _note(self, seen: _Observation) -> None:
        """Record what was seen of a task, if it is new.

        The host gets its answer even if this fails, because the operation's receipt has its digest.
        """
        key = seen.upstream, seen.operation.caller.key, seen.task_id
        for _ in range(5):
            try:
                await self._record(seen, await self._store.read(lambda tx: tasks.find(tx, *key)))
                return
            except _ConcurrentChange:
                continue
            except Refusal:
                break
        log.warning("a change of a task was not recorded, in operation %s", seen.operation.id)

    async def _record(self, seen: _Observation, stored: StoredTask | None) -> None:
        operation, now = seen.operation, time.time()
        task = stored or self._new(seen)
        before = strictjson.loads(task.standing.encode())
        state = before["state"]
        if seen.state and state not in shapes.TERMINAL:
            state = seen.state
        digests = {
            each.get("artifactId", ""): value_digest(each.get("parts", []))
            for each in seen.artifacts
        }
        changed = [
            {"id": name, "digest": new}
            for name, new in digests.items()
            if before["artifacts"].get(name) != new
        ]
        ended = before["ended"] or (seen.is_whole and seen.state in shapes.TERMINAL)
        standing = {"state": state, "artifacts": before["artifacts"] | digests, "ended": ended}
        needs_record = (
            state != before["state"]
            or changed
            or seen.lost
            or operation.method is methods.CANCEL.method
        )
        if standing == before and not needs_record:
            return
        follow_for = self._follow_for(seen.upstream, operation.caller)
        is_followed = follow_for > 0 and not (ended or seen.lost)
        updated = task._replace(
            standing=strictjson.dumps(standing).decode(),
            due_at=now + _poll_delay(now - task.created_at, state) if is_followed else None,
            expires_at=now + LIFETIME,
        )

        def keep(tx: Transaction) -> None:
            current = tasks.find(tx, task.upstream, task.owner, task.id)
            if (current and current.standing) != (stored and stored.standing):
                raise _ConcurrentChange
            tasks.save(tx, updated)

        if not needs_record:
            await self._store.write(keep)
            return
        fields = {
            "caller": operation.caller.summary(),
            "protocol": methods.PROTOCOL,
            "upstream": seen.upstream,
            "target": {"kind": methods.TASK, "name": seen.task_id},
            "state": state,
            "artifacts": changed[:MAX_ARTIFACTS],
            "seen_in": {"operation_id": operation.id, "method": operation.method.name},
            **({"reason": f"it is followed no further: {seen.lost}"} if seen.lost else {}),
        }
        await self._ledger.append(
            RecordKind.TASK, task.operation_id, fields, sync=False, hooks=[keep]
        )

    def _new(self, seen: _Observation) -> StoredTask:
        operation, now = seen.operation, time.time()
        client = strictjson.dumps(kept_client(operation.client))
        return StoredTask(
            upstream=seen.upstream,
            owner=operation.caller.key,
            id=seen.task_id,
            operation_id=operation.id,
            viewer=self._keyring.encrypt("task", client, operation.id),
            standing='{"state": null, "artifacts": {}, "ended": false}',
            created_at=now,
            due_at=None,
            expires_at=now + LIFETIME,
        )

    async def _follow(self, stored: StoredTask) -> None:
        """Poll a task through the gate, as its owner."""
        kept = self._keyring.decrypt("task", stored.viewer, stored.operation_id)
        client = restored_client(strictjson.loads(kept)) if kept else None
        if client is None or stored.upstream not in self._gateway.release(client.caller).registry:
            return
        caller = self._callers.get((stored.upstream, stored.owner)) or client.caller
        client = structs.replace(client, caller=caller)
        params, owned = {"id": stored.id, "historyLength": 0}, OwnedId(methods.TASK, stored.id)
        operation = Operation(methods.FOLLOW, client, stored.id, params, params, CARD, (owned,))
        outcome = await self.run(stored.upstream, operation, SilentHost())
        is_old = time.time() - stored.created_at > self._follow_for(stored.upstream, caller)
        if lost := _why_lost(outcome, is_old):
            await self._note(_Observation(stored.upstream, operation, stored.id, lost=lost))


@dataclass(frozen=True)
class _ObservedHost(SilentHost):
    host: Host
    note: Callable[[Object], Awaitable[None]]

    async def notify(self, event: Event) -> None:
        if event.method == methods.EVENT:
            await self.note(event.params)
        await self.host.notify(event)


def _why_lost(outcome: Outcome, is_old: bool) -> str | None:
    if isinstance(outcome, UpstreamError) and outcome.body["code"] == errors.TASK_NOT_FOUND:
        return "the agent no longer knows it"
    if (
        isinstance(outcome, Refusal)
        and outcome.type is not RefusalType.QUARANTINED
        and not outcome.type.retry
    ):
        return f"asking after it was refused as {outcome.type.slug}"
    if isinstance(outcome, Refusal) and outcome.type is RefusalType.APPROVAL_PENDING:
        return "asking after it needs a person's approval"
    has_ended = (
        isinstance(outcome, Result) and progress.state({"task": outcome.body}) in shapes.TERMINAL
    )
    return "agent.follow has passed" if is_old and not has_ended else None


def _poll_delay(age: float, state: str | None) -> float:
    return SOONEST if state in shapes.TERMINAL else min(max(age / 2, SOONEST), LATEST)


def _postpone(tx: Transaction, task: StoredTask) -> None:
    now = time.time()
    tasks.save(tx, task._replace(due_at=now + _poll_delay(now - task.created_at, None)))
