"""A refusal outside any protocol's own forms is a problem document (RFC 9457)."""

import math
from http import HTTPStatus

from pratique.core import strictjson
from pratique.core.refusals import Refusal
from pratique.net.asgi import Exchange


async def send_problem(exchange: Exchange, refusal: Refusal) -> None:
    """Once a stream has begun, the server breaks the connection instead."""
    if exchange.has_begun:
        return
    status = refusal.type.status
    if refusal.retry_after is not None:
        exchange.add_header("retry-after", str(math.ceil(refusal.retry_after)))
    problem = {**refusal.to_json(), "title": HTTPStatus(status).phrase, "status": status, "detail": refusal.message}
    await exchange.respond(status, strictjson.dumps(problem), b"application/problem+json")
