"""What policy is asked: the `input` document. `input.schema.json` is its published shape."""

import math
import re
import time
from collections.abc import Sequence
from decimal import Decimal

from msgspec import Raw, Struct, field, json

from pratique.core.caller import Caller
from pratique.core.exchange import Target
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.text import in_utc

NO_HISTORY: Object = {"labels": [], "sources": {}, "complete": True}

_VAST_NUMBER = re.compile(r"E[+-]\d{4}|\.\d{1000}")


class Inquiry(Struct, frozen=True):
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
    time: float = field(default_factory=time.time)


def _bounded(number: Decimal) -> Raw:
    """OPA expands a number to compare it: 1e999999 takes it 30 ms, and 1e99999999 makes it panic."""
    text = str(number)
    if _VAST_NUMBER.search(text):
        message = "A number in the arguments has an exponent beyond 999, or more than 999 decimal places."
        raise Refusal(RefusalType.INVALID_ARGUMENTS, message)
    return Raw(text.encode())


_encoder = json.Encoder(decimal_format=_bounded)


def encoded_input(inquiry: Inquiry, target: Target, arguments: Object) -> bytes:
    return _encoder.encode(input_document(inquiry, target, arguments))


def input_document(inquiry: Inquiry, target: Target, arguments: Object) -> Object:
    return {**context_document(inquiry), "target": target_document(target), "arguments": arguments}


def context_document(inquiry: Inquiry) -> Object:
    """The part of the input that all the targets in a list share."""
    caller = inquiry.caller
    return {
        "protocol": inquiry.protocol,
        "revision": inquiry.revision,
        "method": inquiry.method,
        "time": in_utc(math.floor(inquiry.time)),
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
        "effect": target.effect,
        "labels": list(target.labels),
    }
