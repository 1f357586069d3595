"""Builds the `input` document that policy sees. `input.schema.json` describes its shape."""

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


class PolicyInput(Struct, frozen=True):
    """Holds what policy knows of an operation, apart from its target and arguments."""

    protocol: str
    revision: str
    method: str
    caller: Caller
    upstream: str
    audience: str | None = None
    upstream_labels: tuple[str, ...] = ()
    history: Object = field(default_factory=lambda: NO_HISTORY)
    provenance: Sequence[Object] = ()
    hazards: Sequence[str] = ()
    toolset: str | None = None
    time: float = field(default_factory=time.time)


def _bounded(number: Decimal) -> Raw:
    """Return a number as JSON, unless its exponent is too large for OPA.

    OPA expands a number to compare it: 1e999999 takes 30 ms, and 1e99999999 makes it panic.
    """
    text = str(number)
    if _VAST_NUMBER.search(text):
        message = (
            "A number in the arguments has an exponent beyond 999, or more than 999 decimal places."
        )
        raise Refusal(RefusalType.INVALID_ARGUMENTS, message)
    return Raw(text.encode())


_encoder = json.Encoder(decimal_format=_bounded)


def encoded(document: Object) -> bytes:
    return _encoder.encode(document)


def input_document(
    policy_input: PolicyInput, target: Target, arguments: Object, metadata: Object | None = None
) -> Object:
    sent = {"arguments": arguments, "metadata": metadata or {}}
    return {**context_document(policy_input), "target": target_document(target), **sent}


def context_document(policy_input: PolicyInput) -> Object:
    """Return the part of the input that all the targets in a list share."""
    caller = policy_input.caller
    return {
        "toolset": policy_input.toolset,
        "protocol": policy_input.protocol,
        "revision": policy_input.revision,
        "method": policy_input.method,
        "time": in_utc(math.floor(policy_input.time)),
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
        "upstream": {
            "name": policy_input.upstream,
            "audience": policy_input.audience,
            "labels": list(policy_input.upstream_labels),
        },
        "history": policy_input.history,
        "provenance": list(policy_input.provenance),
        "hazards": list(policy_input.hazards),
    }


def with_toolset(stored: bytes) -> bytes:
    """Return a stored input as it would be today. Those of earlier releases have no `toolset`."""
    return stored if stored.startswith(b'{"toolset":') else b'{"toolset":null,' + stored[1:]


def target_document(target: Target) -> Object:
    return {
        "kind": target.kind,
        "name": target.name,
        "digest": target.digest,
        "effect": target.effect,
        "labels": list(target.labels),
    }
