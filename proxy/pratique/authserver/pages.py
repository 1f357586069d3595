"""Renders pages and reads what a browser sends, for the sign-in pages and for the console.

Every value in a page is escaped. A page may load nothing from another site, and no site may put it
in a frame.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request, empty_send
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pratique.core.errors import UsageError
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import MalformedJson
from pratique.core.text import visible
from pratique.net.asgi import Disconnected, Exchange
from pratique.workspace.problems import BrokenWorkspace

if TYPE_CHECKING:
    from jinja2 import Environment

MAX_BODY = 1 << 20
STATIC = "/static"
SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
        "img-src 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}

_BAD_INPUT = (UsageError, BrokenWorkspace, MalformedJson)

log = logging.getLogger(__name__)


class Site:
    """Makes pages and an application from the templates and static files of some packages."""

    def __init__(self, *packages: str) -> None:
        self._packages = packages

    def page(self, template: str, /, status: int = 200, **values: Any) -> Response:
        return HTMLResponse(
            _templates(self._packages).get_template(template).render(values), status
        )

    def notice(self, title: str, text: str, status: int = 200, *, back: bool = False) -> Response:
        return self.page("notice.html", status, title=title, text=text, back=back)

    def application(
        self, routes: Sequence[BaseRoute], refuse: Callable[[Request, Refusal], Response]
    ) -> ASGIApp:
        """Return an application in which `refuse` answers every failure and unknown route."""

        async def on_failure(request: Request, failure: Exception) -> Response:
            return refuse(request, _as_refusal(failure))

        # Starlette raises a failure again after the handler for `Exception`, so the kinds that
        # are to be expected are named too.
        failures = (Refusal, HTTPException, Disconnected, *_BAD_INPUT, Exception)
        app = Starlette(
            routes=[
                Mount(STATIC, StaticFiles(packages=[(each, "static") for each in self._packages])),
                *routes,
            ],
            exception_handlers=dict.fromkeys(failures, on_failure),
        )
        app.router.redirect_slashes = False
        return partial(_with_security_headers, app)


async def _with_security_headers(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Add the security headers to every response, including that to an unexpected failure."""
    caching = "max-age=300" if scope["path"].startswith(f"{STATIC}/") else "no-store"

    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).update({**SECURITY_HEADERS, "cache-control": caching})
        await send(message)

    await app(scope, receive, send_with_headers)


def route(method: str, path: str, endpoint: Callable[[Request], Awaitable[Response]]) -> Route:
    """Return a route for exactly one method.

    Starlette would answer HEAD wherever it answers GET, and a preview of a link would use it up.
    """

    async def answer(request: Request) -> Response:
        return await endpoint(request)

    made = Route(path, answer)
    made.methods = {method}
    return made


def query_of(request: Request) -> dict[str, str]:
    """Return the query without its empty fields, which a form sends for whatever is left blank."""
    return {name: value for name, value in request.query_params.items() if value}


def exchange_of(request: Request) -> Exchange:
    """Return a reader of the request that applies the same limits and checks as for a call."""
    return Exchange(request.scope, request.receive, empty_send)


async def form_of(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await exchange_of(request).raw_body(MAX_BODY)).decode("latin-1")))


def _as_refusal(failure: Exception) -> Refusal:
    if isinstance(failure, Refusal):
        return failure
    if isinstance(failure, HTTPException):
        return Refusal(RefusalType.NOT_FOUND, "There is nothing here.")
    if isinstance(failure, (*_BAD_INPUT, Disconnected)):
        return Refusal(RefusalType.INVALID_REQUEST, str(failure))
    log.error("a page failed", exc_info=failure)
    return Refusal(
        RefusalType.INTERNAL_ERROR, "pratique met a fault of its own. The log has the cause."
    )


@cache
def _templates(packages: tuple[str, ...]) -> "Environment":
    # Jinja is slow to import, and a server may never be asked for a page.
    from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

    def shown(value: Any) -> Any:
        return "" if value is None else visible(value) if type(value) is str else value

    return Environment(
        loader=ChoiceLoader([PackageLoader(each) for each in packages]),
        autoescape=True,
        finalize=shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
