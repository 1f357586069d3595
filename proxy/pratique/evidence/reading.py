"""Gives types to the fields of a record that are shown to analysts."""

from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from pratique.core.strictjson import Object
from pratique.evidence.records import RecordKind


class Who(Struct, frozen=True):
    subject: str
    issuer: str | None = None
    tenant: str | None = None
    client: str | None = None


class HostProgram(Struct, frozen=True):
    name: str | None = None
    version: str | None = None


class TargetFields(Struct, frozen=True):
    kind: str
    name: str
    effect: str | None = None
    digest: str | None = None
    labels: tuple[str, ...] = ()


class Consents(Struct, frozen=True):
    confirm: Who | None = None
    escalate: Who | None = None


class AllowanceFields(Struct, frozen=True):
    by: Who


class Record(Struct, frozen=True):
    time: datetime
    kind: RecordKind
    operation_id: str | None = None
    trace_id: str | None = None
    caller: Who | None = None
    host: HostProgram = HostProgram()
    method: str | None = None
    revision: str | None = None
    upstream: str | None = None
    target: TargetFields | None = None
    release: str | None = None
    outcome: str | None = None
    observed: str | None = None
    refusal: str | None = None
    reason: str | None = None
    approval: Consents = Consents()
    allowance: AllowanceFields | None = None
    allowances: tuple[AllowanceFields, ...] = ()
    attempts: int = 0
    timings: dict[str, Annotated[float, Meta(ge=0, le=1e15)]] = {}
    state: str | None = None
    act: str | None = None
    found: str | None = None
    by: str | None = None
    person: Who | None = None
    approval_id: str | None = None

    @property
    def who(self) -> Who:
        """The caller, or the person who did the act."""
        return self.caller or self.person or Who(self.by or "pratique")

    @property
    def is_call(self) -> bool:
        return self.kind in (RecordKind.INTENT, RecordKind.RECEIPT, RecordKind.REFUSAL)

    @property
    def approvers(self) -> list[Who]:
        """The people on whose word the call was sent, now or through an allowance."""
        allowances = filter(None, (self.allowance, *self.allowances))
        people = (self.approval.confirm, self.approval.escalate, *(each.by for each in allowances))
        return list(dict.fromkeys(filter(None, people)))


def read(fields: Object) -> Record | None:
    """Return a record's fields, or None if they are damaged."""
    try:
        return msgspec.convert(fields, Record)
    except msgspec.ValidationError:
        return None
