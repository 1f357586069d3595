"""What policy is asked: the `input` document. `input.schema.json` is its published shape."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pratique.core.caller import Caller
from pratique.core.exchange import Target
from pratique.core.strictjson import Object

NO_HISTORY: Object = {"labels": [], "sources": {}, "complete": True}


@dataclass(frozen=True, slots=True)
class Inquiry:
    """Everything that policy knows of an operation, apart from its target and arguments."""

    protocol: str
    revision: str
    method: str
    caller: Caller
    upstream: str
    audience: str | None = None
    upstream_labels: tuple[str, ...] = ()
    history: Object = field(default_factory=lambda: NO_HISTORY)
    provenance: Sequence[Object] = ()
    time: datetime = field(default_factory=lambda: datetime.now(UTC))


def input_document(inquiry: Inquiry, target: Target, arguments: Object) -> Object:
    return {**context_document(inquiry), "target": target_document(target), "arguments": arguments}


def context_document(inquiry: Inquiry) -> Object:
    """The part of the input that all the targets in a list share."""
    caller = inquiry.caller
    return {
        "protocol": inquiry.protocol,
        "revision": inquiry.revision,
        "method": inquiry.method,
        "time": inquiry.time.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z"),
        "caller": {
            "issuer": caller.issuer,
            "subject": caller.subject,
            "tenant": caller.tenant,
            "client": caller.client,
            "actor": caller.actor,
            "actors": caller.actors,
            "scopes": list(caller.scopes),
            "groups": list(caller.groups),
            "roles": list(caller.roles),
            "claims": caller.claims,
        },
        "upstream": {"name": inquiry.upstream, "audience": inquiry.audience, "labels": list(inquiry.upstream_labels)},
        "history": inquiry.history,
        "provenance": list(inquiry.provenance),
    }


def target_document(target: Target) -> Object:
    return {
        "kind": target.kind,
        "name": target.name,
        "digest": target.digest,
        "effect": target.effect.value,
        "labels": list(target.labels),
    }
