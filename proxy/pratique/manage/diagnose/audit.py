"""Reads the evidence of one operation, resolves an unknown outcome, and erases personal data."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from pratique.core.digests import value_digest
from pratique.core.errors import UsageError
from pratique.core.jsonrpc import member
from pratique.core.people import PeopleNames, is_same
from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.evidence.queries import Filter, StoredRecord, newest, operation_records, pages
from pratique.manage.access.acts import local_person
from pratique.recovery.plans import Plans
from pratique.runtime.services import Services
from pratique.store.reservations import LostRace
from pratique.store.statements import timestamp
from pratique.workspace.load import load_settings


@dataclass(frozen=True)
class Account:
    """Holds everything that is stored about one operation."""

    operation_id: str
    records: list[StoredRecord]
    payloads: dict[str, Any]
    """Maps `arguments` and `result` to their values, if those are still stored."""
    altered: list[str]
    """The names of the payloads whose digests differ from those in the evidence chain."""
    names: PeopleNames

    def to_json(self) -> Object:
        return {
            "operation_id": self.operation_id,
            "records": [record.to_json() for record in self.records],
            "arguments": self.payloads.get("arguments"),
            "result": self.payloads.get("result"),
            "payloads_match": not self.altered,
            "people": self.names.people,
        }


async def account_of(services: Services, operation_id: str) -> Account:
    records = await _records(services, operation_id)
    asked = await services.payloads.get(operation_id, "input") or {}
    stored = await services.payloads.get(operation_id, "result") or {}
    values = {
        "arguments": asked.get("arguments"),
        "result": stored.get("result", stored.get("error")),
    }
    payloads = {name: value for name, value in values.items() if value is not None}
    altered = [
        name
        for name, value in payloads.items()
        if {each.fields[f"{name}_digest"] for each in records if f"{name}_digest" in each.fields}
        != {value_digest(value)}
    ]
    names = await services.people.named_in(each.fields for each in records)
    return Account(operation_id, records, payloads, altered, names)


async def resolve(services: Services, operation_id: str, *, happened: bool) -> None:
    """Record whether a call with an unknown outcome had its effect."""
    records = await _records(services, operation_id)
    outcomes = [record.fields["outcome"] for record in records if "outcome" in record.fields]
    if outcomes[-1:] != ["unknown"]:
        state = (
            f"its outcome is {outcomes[-1]}"
            if outcomes
            else "it is still running, or its process has only just died"
        )
        raise UsageError(f"There is nothing to resolve: {state}.")
    fields = {
        "act": "resolve",
        "by": local_person(),
        "outcome": "happened" if happened else "did-not-happen",
    }
    lifetime = load_settings(services.workspace).idempotency.keys
    plans = Plans(services.payloads, services.proofs)
    apply = partial(plans.resolve, operation_id, happened, lifetime)
    try:
        await services.ledger.append("act", operation_id, fields, sync=True, hooks=[apply])
    except LostRace:
        raise UsageError("There is nothing to resolve: it was resolved a moment ago.") from None


async def erase(services: Services, what: str | datetime) -> int:
    """Erase the payloads of one operation, or of all before a time, and return how many went."""
    fields = {"act": "erase", "by": local_person()}
    if isinstance(what, datetime):
        await services.ledger.act({**fields, "before": timestamp(what)})
        return await services.payloads.erase_before(what.timestamp(), "input", "result", "probe")
    await _records(services, what)
    await services.ledger.append("act", what, fields, sync=True)
    return await services.payloads.erase(what)


async def erase_person(services: Services, who: str) -> tuple[int, int]:
    """Erase a person's name and address, and their calls' payloads, which hold their claims.

    `who` is a subject, a name or an address. Return how many names and payloads went.
    """
    subject, people = who, await services.people.with_subjects({who})
    is_subject = bool(people or await newest(services.store, Filter(subject=who), 1))
    if not is_subject:
        people = await services.people.called(who)
        if not people:
            raise UsageError(f"Nobody has the subject, name or address {one_line(who)}.")
        if len({each["subject"] for each in people}) > 1:
            listed = ", ".join(map(PeopleNames(people).label, people))
            raise UsageError(f"That could be several people. Give the subject of one: {listed}")
        subject = people[0]["subject"]
    # The payloads go first, so that the name still finds them if this is interrupted.
    erased = 0
    async for page in pages(services.store, Filter(subject=subject)):
        callers = (
            (each.fields.get("operation_id"), member(each.fields, "caller")) for each in page
        )
        theirs = {
            str(operation_id)
            for operation_id, caller in callers
            if caller.get("subject") == subject
            and (is_subject or any(is_same(caller, each) for each in people))
        }
        erased += await services.payloads.erase(*theirs)
    act = {"act": "erase", "by": local_person(), "subject": subject}
    await services.ledger.act(act, partial(services.people.erase, people))
    return len(people), erased


async def _records(services: Services, operation_id: str) -> list[StoredRecord]:
    records = await operation_records(services.store, operation_id)
    if not records:
        raise no_such_operation(operation_id)
    return records


def no_such_operation(operation_id: str) -> UsageError:
    return UsageError(
        f"No record has the operation id {one_line(operation_id)}. To list them, run: pratique log"
    )
