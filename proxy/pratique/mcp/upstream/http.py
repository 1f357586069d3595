"""Sends the HTTP requests of one connection, with its cookies and through safe redirects."""

from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import quote, urljoin, urlsplit

from pratique.core.masking import mask_line
from pratique.core.text import one_line
from pratique.mcp.upstream.demultiplexer import Demultiplexer, PendingRequest, Scope
from pratique.mcp.upstream.transport import Headers
from pratique.net.egress import same_origin
from pratique.net.http import HttpResponse, as_written
from pratique.workspace.context import UpstreamContext

if TYPE_CHECKING:
    from aiohttp import CookieJar

MAX_REDIRECTS = 5
MAX_COOKIES = 50


class ConnectionHttp:
    """Holds the cookies of one connection, such as a load balancer's. They end with it."""

    def __init__(self, context: UpstreamContext, demultiplexer: Demultiplexer) -> None:
        self.url = context.expand(context.upstream.url or "")
        self._context = context
        self._client = context.client_of_origin(self.url)
        self._demultiplexer = demultiplexer
        self._cookies: CookieJar | None = None

    async def open(
        self,
        method: str,
        url: str,
        headers: Headers,
        body: bytes | None = None,
        call: PendingRequest | None = None,
    ) -> HttpResponse:
        """Send a request, and follow a 307 or 308 within its origin. Refuse any other redirect.

        Another status would drop the message, and another origin would get the credential.
        """
        # On a connection that callers share, what one caller's operation sets is not kept.
        is_private = self._demultiplexer.scope is Scope.EVERYONE and call and call.client
        for _ in range(MAX_REDIRECTS + 1):
            sending = self._with_cookies(url, headers)
            response = await self._client.open(method, url, sending, body)
            if "set-cookie" in response.headers and not is_private:
                self._keep_cookies(response, url)
            if not (300 <= response.status < 400 and "location" in response.headers):
                return response
            response.release()
            previous, url = url, _target(url, response.headers["location"])
            if response.status not in (307, 308) or not same_origin(url, previous):
                break
        cause = (
            f"it redirects to {self._shown(url)} with HTTP {response.status}. Only a 307 or 308 "
            f"within the same origin is followed, at most {MAX_REDIRECTS} times, so configure the "
            "final URL"
        )
        raise self._context.unavailable(cause, sent=True)

    def _keep_cookies(self, response: HttpResponse, url: str) -> None:
        from aiohttp import CookieJar  # It is slow to import, and most servers set no cookie.

        # Without `unsafe`, the jar would ignore a server that is reached by its address.
        self._cookies = self._cookies or CookieJar(unsafe=True, quote_cookie=False)
        lines = response.headers.getall("set-cookie")
        self._cookies.update_cookies_from_headers(lines[:MAX_COOKIES], as_written(url))
        if len(self._cookies) > MAX_COOKIES:
            self._cookies.clear()
            self._cookies.update_cookies_from_headers(lines[:MAX_COOKIES], as_written(url))

    def _with_cookies(self, url: str, headers: Headers) -> Headers:
        """Return the headers with the kept cookies, which follow any that the credential has."""
        if not self._cookies:
            return headers
        name = next((name for name in headers if name.lower() == "cookie"), "cookie")
        kept = self._cookies.filter_cookies(as_written(url)).values()
        pairs = [headers.get(name), *(f"{each.key}={each.coded_value}" for each in kept)]
        return {**headers, name: "; ".join(filter(None, pairs))} if kept else headers

    def _shown(self, target: str) -> str:
        """Return a redirect's target without the parts that may repeat a secret."""
        parts = urlsplit(target)
        path = parts.path if self.url == self._context.upstream.url else "/..."
        shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
        masked = mask_line(shown, self._demultiplexer.connection.secrets)
        return one_line(quote(masked, safe=":/%[]", errors="replace"))


def _target(url: str, location: str) -> str:
    with suppress(ValueError):
        return urljoin(url, location)
    return "invalid://"
