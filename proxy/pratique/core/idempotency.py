"""Reads the idempotency key that a host gives, and derives the one that an upstream gets."""

import re
from collections.abc import Mapping

from pratique.core.caller import LOCAL_CALLER
from pratique.core.exchange import Clearance
from pratique.core.refusals import Refusal, RefusalType

_KEY = re.compile(r"[!-~](?:[ -~]{0,198}[!-~])?")


def idempotency_key(in_body: object, headers: Mapping[str, str]) -> str | None:
    in_header = headers.get("idempotency-key")
    if in_header is not None:
        in_header = in_header.removeprefix('"').removesuffix('"')
    key = in_header if in_body is None else in_body
    if key is None:
        return None
    if not isinstance(key, str) or not _KEY.fullmatch(key) or in_header not in (None, key):
        message = (
            "An idempotency key has 1 to 200 printable ASCII characters, "
            "and is the same in header and body."
        )
        raise Refusal(RefusalType.INVALID_ARGUMENTS, message)
    return key


def upstream_key(clearance: Clearance) -> str | None:
    """Return the key to send to the upstream.

    If the upstream sees one identity for all callers, the key is made unique to the caller, so that
    two callers' keys never collide.
    """
    key, caller = clearance.operation.metadata.get("idempotency_key"), clearance.operation.caller
    tells_callers_apart = clearance.credential.audience is not None or caller is LOCAL_CALLER
    return key if key is None or tells_callers_apart else f"{key}.{caller.key[-16:]}"
