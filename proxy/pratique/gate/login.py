"""Where a caller has not signed in to an upstream, a host that can open links is asked to, and the call waits."""

import asyncio
import secrets
import time

from pratique.core.exchange import Host, Operation, Question, Unanswered
from pratique.core.jsonrpc import member
from pratique.core.refusals import Refusal
from pratique.gate.parts import Parts
from pratique.gate.prompt import ELICIT, ask

LOOK_EVERY = 0.25


async def has_signed_in(parts: Parts, refusal: Refusal, operation: Operation, host: Host) -> bool:
    url = refusal.details.get("login_url")
    if url is None or "url" not in member(operation.viewer.capabilities, "elicitation"):
        return False
    params = {"mode": "url", "url": url, "elicitationId": secrets.token_hex(16), "message": f"Sign in to {parts.name}."}
    try:
        if (await ask(host, Question(ELICIT, params))).get("action") != "accept":
            return False
    except Unanswered:
        return False
    give_up_at = time.monotonic() + parts.release.settings.approvals.wait
    while not await parts.credentials.is_signed_in(parts.name, parts.upstream, operation.caller):
        if time.monotonic() >= give_up_at:
            return False
        await asyncio.sleep(LOOK_EVERY)
    return True
