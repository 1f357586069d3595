"""Writes a refusal as a problem document (RFC 9457), for use where no protocol has its own form."""

import math
from http import HTTPStatus

from pratique.core import strictjson
from pratique.core.refusals import Refusal
from pratique.net.asgi import Exchange


def problem(refusal: Refusal) -> tuple[bytes, int, dict[str, str]]:
    """Return the body, the status and the headers of the response."""
    status = refusal.type.status
    headers = {"content-type": "application/problem+json"}
    if refusal.retry_after is not None:
        headers["retry-after"] = str(math.ceil(refusal.retry_after))
    standard = {"title": HTTPStatus(status).phrase, "status": status, "detail": refusal.message}
    return strictjson.dumps({**refusal.to_json(), **standard}), status, headers


async def send_problem(exchange: Exchange, refusal: Refusal) -> None:
    """Send the refusal. If a response has begun, the server breaks the connection instead."""
    if not exchange.has_begun:
        body, status, headers = problem(refusal)
        media_type = headers.pop("content-type").encode()
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await exchange.respond(status, body, media_type, encoded)
