"""Tells a person what their form has done, once, on the page to which it leads.

The text travels in a sealed cookie, and the address only has its id. So it does not return on a
reload, another tab does not take it, and no link can make one up.
"""

import secrets

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from pratique.console.auth import auth_of
from pratique.core.strictjson import Object
from pratique.core.text import one_line

LIFETIME = 60
MAX_LENGTH = 700
"""With this many characters of any script, the cookie stays within a browser's limit."""


def redirect(request: Request, page: str, text: str, tone: str = "good") -> Response:
    notice = {"id": secrets.token_hex(4), "text": one_line(text, MAX_LENGTH), "tone": tone}
    response = RedirectResponse(f"{page}?done={notice['id']}", 303)
    return auth_of(request).notice.write(response, notice, LIFETIME)


def waiting(request: Request) -> Object | None:
    """Return this page's notice, with its `text` and `tone`. Whoever shows it must call `spend`."""
    notice = auth_of(request).notice.read(request)
    return notice if notice and notice["id"] == request.query_params.get("done") else None


def spend(request: Request, response: Response) -> Response:
    return auth_of(request).notice.clear(response)
