"""Writes a record as an OCSF API Activity event, with the security control and trace profiles."""

import re
import time

from pratique import VERSION
from pratique.core.people import PeopleNames, author_of
from pratique.core.strictjson import Object
from pratique.evidence.queries import StoredRecord
from pratique.evidence.reading import Record, read
from pratique.evidence.records import RecordKind

SCHEMA_VERSION = "1.8.0"
LONGEST_ARGUMENTS = 16_000
"""This many characters of a call's arguments are sent."""

INFORMATIONAL = 1
LOW = 2
MEDIUM = 3
HIGH = 4

_EMAIL = re.compile(r"[\w.+'-]+@[A-Za-z0-9-]+\.[A-Za-z0-9.-]+", re.ASCII)
"""An address may be a bare user name, which the schema refuses as `email_addr`."""
_CLASS = 6003
_OTHER = 99
_ACTIVITIES = {"read": (2, "Read"), "write": (3, "Update")}
"""An irreversible call may be a deletion, a payment or a message, so it counts as `Other`."""
_SEVERITIES = {INFORMATIONAL: "Informational", LOW: "Low", MEDIUM: "Medium", HIGH: "High"}
_STATUSES = {
    "ok": (1, "Success"),
    "tool-error": (2, "Failure"),
    "error": (2, "Failure"),
    "refused": (2, "Failure"),
    "cancelled": (_OTHER, "Cancelled"),
    "unknown": (0, "Unknown"),
    "happened": (1, "Success"),
    "did-not-happen": (2, "Failure"),
}
_ALLOWED = (1, "Allowed")
_DENIED = (2, "Denied")


def event_of(stored: StoredRecord, names: PeopleNames, arguments: str | None) -> Object:
    """Return a record's event. `arguments` is JSON text, and is cut if it is too long."""
    record = read(stored.fields)
    person = names.of(author_of(stored.fields) or "")
    event = _of_record(record, person, arguments) if record else _of_damage(stored)
    event["metadata"] |= {
        "version": SCHEMA_VERSION,
        "product": {"name": "pratique", "vendor_name": "pratique", "version": VERSION},
        "profiles": ["security_control", "trace"],
        "uid": str(stored.digest),
        "sequence": stored.position,
    }
    fixed = {
        "category_uid": 6,
        "category_name": "Application Activity",
        "class_uid": _CLASS,
        "class_name": "API Activity",
        "type_uid": _CLASS * 100 + event["activity_id"],
    }
    return {**fixed, **_without_blanks(event), "unmapped": stored.fields}


def _of_record(record: Record, person: Object, arguments: str | None) -> Object:
    who, target = record.who, record.target
    operation = record.method or record.act or record.kind.value
    address = person.get("address")
    effect = target.effect if target else None
    severity = _severity(record)
    summary = (
        operation,
        record.upstream,
        target.name if target else None,
        record.outcome or record.found or record.state,
    )
    request = {"uid": record.operation_id, "data": arguments and arguments[:LONGEST_ARGUMENTS]}
    event = {
        "time": round(record.time.timestamp() * 1000),
        "message": " ".join(filter(None, summary)),
        **_named("activity", _ACTIVITIES.get(effect or "", (_OTHER, effect or operation))),
        **_named("severity", (severity, _SEVERITIES[severity])),
        **_named("status", _status(record)),
        "status_code": record.refusal or record.outcome or record.found or record.state,
        "status_detail": record.reason,
        "duration": round(record.timings["total_ms"]) if "total_ms" in record.timings else None,
        "metadata": {
            "event_code": record.kind.value,
            "correlation_uid": record.operation_id,
            "tenant_uid": who.tenant,
            "is_truncated": len(arguments or "") > LONGEST_ARGUMENTS or None,
        },
        "actor": {
            "user": {
                "uid": who.subject,
                "full_name": person.get("name"),
                "name": address,
                "email_addr": address if _EMAIL.fullmatch(address or "") else None,
            },
            "idp": {"uid": who.issuer},
            "app_uid": who.client,
            "app_name": record.host.name,
        },
        "src_endpoint": {"name": record.host.name or who.client or "unknown"},
        "dst_endpoint": {"name": record.upstream},
        "api": {
            "operation": operation,
            "version": record.revision,
            "service": {"name": record.upstream},
            "request": request if record.operation_id else None,
        },
        "trace": {"uid": record.trace_id},
        "policy": {"uid": record.release},
    }
    if target and target.name:
        resource = {"type": target.kind, "name": target.name, "uid": target.digest}
        event["resources"] = [_without_blanks({**resource, "labels": list(target.labels)})]
    if record.is_call:
        action, disposition = _decision(record)
        event |= _named("action", action) | _named("disposition", disposition)
    return event


def _of_damage(stored: StoredRecord) -> Object:
    """Report a record that can't be read, which must neither go unseen nor stop the others."""
    return {
        "time": round(time.time() * 1000),
        "message": f"The record at position {stored.position} is damaged. Run: pratique log verify",
        **_named("activity", (0, "Unknown")),
        **_named("severity", (HIGH, _SEVERITIES[HIGH])),
        "metadata": {"event_code": "damaged"},
        "actor": {"app_name": "pratique"},
        "src_endpoint": {"name": "unknown"},
        "api": {"operation": "unknown"},
    }


def _status(record: Record) -> tuple[int, str]:
    if record.kind is RecordKind.ACT:
        return _STATUSES.get(record.found or "", _STATUSES["ok"])
    return _STATUSES.get(record.outcome or "", (_OTHER, record.state or "In progress"))


def _severity(record: Record) -> int:
    if (record.act, record.found) == ("verify", "did-not-happen"):
        return HIGH
    if "unknown" in (record.outcome, record.found):
        return MEDIUM
    return LOW if record.outcome == "refused" or record.observed else INFORMATIONAL


def _decision(record: Record) -> tuple[tuple[int, str], tuple[int, str]]:
    """Return what pratique did with a call, as an action and a disposition."""
    if record.refusal == "approval-pending":
        return _DENIED, (14, "Delayed")
    if record.refusal == "quarantined":
        return _DENIED, (3, "Quarantined")
    if record.kind is RecordKind.REFUSAL or (record.outcome == "refused" and not record.attempts):
        return _DENIED, (2, "Blocked")
    if record.observed:
        return (3, "Observed"), _ALLOWED
    return _ALLOWED, (8, "Approved") if record.approvers else _ALLOWED


def _named(field: str, value: tuple[int, str]) -> Object:
    return {f"{field}_id": value[0], "activity_name" if field == "activity" else field: value[1]}


def _without_blanks(fields: Object) -> Object:
    """Leave out what is not known, since the schema allows neither null nor an empty object."""
    inner = {
        name: _without_blanks(value) if isinstance(value, dict) else value
        for name, value in fields.items()
    }
    return {name: value for name, value in inner.items() if value not in (None, {}, [])}
