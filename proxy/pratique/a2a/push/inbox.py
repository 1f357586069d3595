"""Receives the pushes that agents post. The body is read only once the token has been checked."""

import hmac

from pratique.a2a import legacy, progress, shapes
from pratique.a2a.methods import MEDIA_TYPE, PUSH_TOKEN
from pratique.core import strictjson
from pratique.core.jsonrpc import member
from pratique.core.refusals import Refusal, RefusalType
from pratique.net.asgi import Exchange
from pratique.store.relays import PushRelay, Relays


async def receive(
    exchange: Exchange, relays: Relays, upstream: str, relay_id: str, limit: int
) -> None:
    """Store a push. A duplicate is acknowledged like the first, so that the agent stops."""
    relay = await relays.find(upstream, relay_id)
    if relay is None or not _is_proved(exchange, relay):
        raise Refusal(
            RefusalType.UNAUTHENTICATED, "This push does not carry the token of its configuration."
        )
    try:
        value = strictjson.loads(await exchange.json_body(limit), strictjson.MAX_RESULT_VALUES)
        is_legacy = "kind" in member(value)
        event = (legacy.read if is_legacy else shapes.read_answer)(value, "Reply")
    except strictjson.TooManyValues as error:
        raise Refusal(RefusalType.TOO_LARGE, f"The push has {error}.") from None
    except (strictjson.MalformedJson, shapes.Malformed):
        raise Refusal(
            RefusalType.INVALID_REQUEST, "A push is a task, a message or an update, in strict JSON."
        ) from None
    if relay.task_id is not None and progress.task_id(event) not in (None, relay.task_id):
        raise Refusal(
            RefusalType.INVALID_REQUEST, "This push is about another task than its configuration."
        )
    media_type = (
        MEDIA_TYPE
        if exchange.headers["content-type"].startswith(MEDIA_TYPE)
        else "application/json"
    )
    push = {"event": event, "is_legacy": is_legacy, "media_type": media_type}
    await relays.add(relay.id, push, is_last=progress.state(event) in shapes.TERMINAL, room=limit)
    await exchange.respond(200)


def _is_proved(exchange: Exchange, relay: PushRelay) -> bool:
    offered = (
        exchange.headers.get(PUSH_TOKEN, ""),
        exchange.headers.get("authorization", "").partition(" ")[2],
    )
    return any(hmac.compare_digest(each.encode(), relay.secret.encode()) for each in offered)
