"""A person's consent to one exact operation, and the standing consent to one tool that they may add to it."""

import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, Select, delete, func, insert, select, update

from pratique.core import strictjson
from pratique.core.digests import value_digest
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.effects.stakes import Contended, Ending
from pratique.keys.keyring import Keyring
from pratique.store.store import Store
from pratique.store.tables import allowances
from pratique.store.tables import approvals as table

MAX_PENDING = 100
"""Of one caller."""
MAX_LISTED = 1000


class State(StrEnum):
    PENDING = "pending"
    GRANTED = "granted"
    DENIED = "denied"
    USED = "used"


@dataclass(frozen=True)
class Approval:
    id: str
    state: State
    created_at: float
    expires_at: float
    request: Object
    """Exactly what would run, for whom, and why it was held."""
    consents: Object
    """Who agreed, by the rule that they satisfied: `confirm` or `escalate`."""

    @property
    def missing(self) -> list[str]:
        return [rule for rule in ("confirm", "escalate") if self.request[rule] and rule not in self.consents]


@dataclass(frozen=True)
class Allowance:
    approval_id: str
    expires_at: float
    about: Object


class Approvals:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring

    async def find(self, binding: str) -> Approval | None:
        return await self._store.read(lambda connection: self._first(connection, _open(binding)))

    async def get(self, approval_id: str) -> Approval | None:
        return await self._store.read(lambda connection: self._first(connection, _one(approval_id)))

    async def state(self, approval_id: str) -> State | None:
        query = _one(approval_id).with_only_columns(table.c.state)
        found = await self._store.read(lambda connection: connection.scalar(query))
        return State(found) if found else None

    async def listed(self, *states: State) -> list[Approval]:
        query = _unexpired().where(table.c.state.in_(states)).order_by(table.c.created_at).limit(MAX_LISTED)
        return await self._store.read(lambda connection: [self._approval(row) for row in connection.execute(query)])

    async def open(self, binding: str, owner: str, request: Object, lifetime: float) -> Approval:
        """The approval that these terms already wait for, or else a new one."""

        def store(connection: Connection) -> Approval:
            if existing := self._first(connection, _open(binding)):
                return existing
            theirs = _unexpired().where(table.c.owner == owner, table.c.state == State.PENDING)
            if connection.execute(theirs.with_only_columns(func.count())).scalar_one() >= MAX_PENDING:
                message = f"{MAX_PENDING} of this caller's calls wait for approval already. Ask your person about them."
                raise Refusal(RefusalType.RATE_LIMITED, message, retry_after=60)
            now = time.time()
            approval = Approval(secrets.token_hex(8), State.PENDING, now, now + lifetime, request, {})
            sealed = self._keyring.encrypt("approval", strictjson.dumps(request), approval.id)
            row = {"id": approval.id, "binding": binding, "owner": owner, "state": approval.state, "consents": "{}"}
            connection.execute(insert(table).values(**row, created_at=now, expires_at=now + lifetime, request=sealed))
            return approval

        return await self._store.write(store, sync=True)

    def consent(self, connection: Connection, approval_id: str, rules: Collection[str], person: Object) -> None:
        """For a ledger's `along`, as is `deny`. Raises `Contended` if it has been used, or has expired."""
        approval = self._first(connection, _one(approval_id))
        if approval is None or approval.state is State.USED:
            raise Contended
        consents = {**approval.consents, **dict.fromkeys(rules, person)}
        state = State.PENDING if set(approval.missing) - consents.keys() else State.GRANTED
        text = strictjson.dumps(consents).decode()
        connection.execute(update(table).where(table.c.id == approval_id).values(state=state, consents=text))

    def deny(self, connection: Connection, approval_id: str) -> None:
        unused = (table.c.id == approval_id) & (table.c.state != State.USED)
        denied = connection.execute(update(table).where(unused).values(state=State.DENIED, consents="{}")).rowcount
        if not denied + connection.execute(delete(allowances).where(allowances.c.approval_id == approval_id)).rowcount:
            raise Contended

    def allow(self, connection: Connection, approval: Approval, person: Object, seconds: float) -> None:
        """It covers the reasons that the person was shown. A call that is held for another reason asks again."""
        request = approval.request
        about = {name: request[name] for name in ("caller", "upstream", "target")} | {"by": person}
        row = {
            "approval_id": approval.id,
            "expires_at": time.time() + seconds,
            "about": strictjson.dumps(about).decode(),
        }
        for key in _allowance_ids(request["tool_binding"], request["confirm"]):
            connection.execute(delete(allowances).where(allowances.c.id == key))
            connection.execute(insert(allowances).values(id=key, **row))

    async def allowance(self, tool_binding: str, reasons: Collection[str]) -> Allowance | None:
        ids = _allowance_ids(tool_binding, reasons)
        found = await self._allowances(select(allowances).where(allowances.c.id.in_(ids)))
        return found[0] if len(found) == len(ids) else None

    async def allowances(self) -> list[Allowance]:
        found = await self._allowances(select(allowances).order_by(allowances.c.expires_at).limit(MAX_LISTED))
        return list({each.approval_id: each for each in found}.values())

    async def _allowances(self, query: Select[Any]) -> list[Allowance]:
        current = query.where(allowances.c.expires_at > time.time())
        rows = await self._store.read(lambda connection: connection.execute(current).all())
        return [Allowance(row.approval_id, row.expires_at, strictjson.loads(row.about.encode())) for row in rows]

    def _first(self, connection: Connection, query: Select[Any]) -> Approval | None:
        row = connection.execute(query).first()
        return self._approval(row) if row else None

    def _approval(self, row: Any) -> Approval:
        request = self._keyring.decrypt("approval", row.request, row.id)
        if request is None:
            raise Refusal(RefusalType.STORE_UNAVAILABLE, "An approval in the store is damaged, or is for other keys.")
        consents = strictjson.loads(row.consents.encode())
        return Approval(row.id, State(row.state), row.created_at, row.expires_at, strictjson.loads(request), consents)


@dataclass(frozen=True)
class Use:
    """The stake of one approval. It is given back if the upstream can't have acted."""

    approval_id: str

    def place(self, connection: Connection) -> None:
        granted = (table.c.id == self.approval_id) & (table.c.state == State.GRANTED)
        using = update(table).where(granted, table.c.expires_at > time.time()).values(state=State.USED)
        if not connection.execute(using).rowcount:
            raise Contended

    def settle(self, connection: Connection, ending: Ending) -> None:
        if not ending.attempts:
            connection.execute(update(table).where(table.c.id == self.approval_id).values(state=State.GRANTED))


def _unexpired() -> Select[Any]:
    return select(table).where(table.c.expires_at > time.time())


def _one(approval_id: str) -> Select[Any]:
    return _unexpired().where(table.c.id == approval_id)


def _open(binding: str) -> Select[Any]:
    return _unexpired().where(table.c.binding == binding, table.c.state != State.USED).order_by(table.c.created_at)


def _allowance_ids(tool_binding: str, reasons: Collection[str]) -> set[str]:
    return {value_digest([tool_binding, reason]) for reason in reasons}
