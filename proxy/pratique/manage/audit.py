"""An auditor's questions about one operation, and what a person may do about its record."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from pratique.core.digests import value_digest
from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.effects import claims
from pratique.evidence.queries import Record, operation_records
from pratique.manage.acts import local_person
from pratique.manage.mistake import Mistake
from pratique.runtime.services import Services
from pratique.store.statements import timestamp
from pratique.workspace.load import load_settings


@dataclass(frozen=True)
class Payload:
    value: Any
    matches: bool
    """Whether its digest is the one in the chain."""


@dataclass(frozen=True)
class Account:
    operation_id: str
    records: list[Record]
    payloads: dict[str, Payload]
    """`arguments` and `result`, where they are still kept."""

    def to_json(self) -> Object:
        return {
            "operation_id": self.operation_id,
            "records": [record.to_json() for record in self.records],
            **{name: self.payloads[name].value if name in self.payloads else None for name in ("arguments", "result")},
            "payloads_match": all(payload.matches for payload in self.payloads.values()),
        }


async def account_of(services: Services, operation_id: str) -> Account:
    records = await _records(services, operation_id)
    asked = await services.payloads.get(operation_id, "input") or {}
    stored = await services.payloads.get(operation_id, "result") or {}
    values = {"arguments": asked.get("arguments"), "result": stored.get("result", stored.get("error"))}
    payloads = {}
    for name, value in values.items():
        recorded = {record.fields[f"{name}_digest"] for record in records if f"{name}_digest" in record.fields}
        if value is not None:
            payloads[name] = Payload(value, recorded == {value_digest(value)})
    return Account(operation_id, records, payloads)


async def resolve(services: Services, operation_id: str, *, happened: bool, by: str | None = None) -> None:
    records = await _records(services, operation_id)
    outcomes = [record.fields["outcome"] for record in records if "outcome" in record.fields]
    if outcomes[-1:] != ["unknown"]:
        state = (
            f"its outcome is {outcomes[-1]}" if outcomes else "it is still running, or its process has only just died"
        )
        raise Mistake(f"There is nothing to resolve: {state}.")
    fields = {"act": "resolve", "by": by or local_person(), "outcome": "happened" if happened else "did-not-happen"}
    lifetime = load_settings(services.workspace).idempotency.keys
    along = partial(claims.resolve, operation_id=operation_id, happened=happened, lifetime=lifetime)
    await services.ledger.append("act", operation_id, fields, sync=True, along=[along])


async def erase(services: Services, what: str | datetime, by: str | None = None) -> int:
    """One operation's payloads, or all from before a time."""
    fields = {"act": "erase", "by": by or local_person()}
    if isinstance(what, datetime):
        await services.ledger.act({**fields, "before": timestamp(what)})
        return await services.payloads.erase_before(what.timestamp(), "input", "result")
    await _records(services, what)
    await services.ledger.append("act", what, fields, sync=True)
    return await services.payloads.erase(what)


async def _records(services: Services, operation_id: str) -> list[Record]:
    records = await operation_records(services.store, operation_id)
    if not records:
        raise Mistake(f"No record has the operation id {one_line(operation_id)}. To list them, run: pratique log")
    return records
