"""Checks a request's Host and Origin, answers CORS, and keeps local mode on loopback."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from pratique.core.refusals import Refusal, RefusalType
from pratique.core.text import one_line
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.settings import Settings

FORWARDING_HEADERS = frozenset(
    {
        "forwarded",
        "via",
        "x-forwarded-for",
        "x-forwarded-host",
        "x-forwarded-port",
        "x-forwarded-proto",
        "x-forwarded-server",
        "x-original-forwarded-for",
        "x-real-ip",
        "x-client-ip",
        "true-client-ip",
        "cf-connecting-ip",
    }
)

# Any port is accepted, because a tunnel or a container may map it. A page that rebinds DNS can
# choose the port, but it cannot send one of these names.
_LOOPBACK = r"(?:localhost\.?|127(?:\.\d{1,3}){3}|\[(?:::1|0:0:0:0:0:0:0:1)\])(?::\d{1,5})?"
_is_loopback = re.compile(_LOOPBACK, re.ASCII | re.IGNORECASE).fullmatch
_DEFAULT_PORTS = {"http": 80, "https": 443}


class Perimeter:
    """Knows the proxy's public URL, and from where it accepts requests."""

    def __init__(self, settings: Settings, bind: str, port: int) -> None:
        address = _bracketed(bind)
        served = address if _is_loopback(address) else "127.0.0.1"
        default_url = f"{'https' if settings.tls else 'http'}://{served}:{port}"
        self.public_url = (settings.public_url or default_url).rstrip("/")
        self._local = settings.auth is None
        self._origin = _origin_of(self.public_url, "public_url")
        scheme, _, host = self._origin.partition("://")
        if scheme not in _DEFAULT_PORTS:
            raise _broken("public_url must start with https:// or http://")
        self._hosts = {host, f"{host}:{_DEFAULT_PORTS[scheme]}"}
        self._allowed_origins = {
            _origin_of(url, "each of allowed_origins") for url in settings.allowed_origins
        }

        if self._local and not _is_loopback(address):
            raise _broken(
                f"without auth, only loopback is served, not {one_line(bind)}. "
                "Add auth, or bind 127.0.0.1"
            )
        if self._local and not _is_loopback(host):
            raise _broken(
                "without auth, public_url must be a loopback address. "
                "Add auth, or remove public_url"
            )

    def check(self, headers: Mapping[str, str]) -> None:
        """Refuse a request for another host or from another origin. Header names are lower case."""
        host = headers.get("host", "")
        if host.lower() not in self._hosts and not _is_loopback(host):
            message = (
                "The Host header does not name this proxy. "
                "Use its public URL, or correct public_url."
            )
            raise Refusal(RefusalType.WRONG_HOST, message)
        if self._local and not FORWARDING_HEADERS.isdisjoint(headers):
            message = (
                "This request was forwarded, and without auth only this machine is served. "
                "Configure auth."
            )
            raise Refusal(RefusalType.WRONG_HOST, message)
        origin = headers.get("origin")
        if origin is not None and not self._admits(origin):
            message = (
                "Pages from this origin may not call the proxy. "
                "A maintainer can add it to allowed_origins."
            )
            raise Refusal(RefusalType.FORBIDDEN_ORIGIN, message)

    def cors(self, origin: str | None) -> dict[str, str]:
        """Return the CORS headers for any response to this origin."""
        if origin is None or origin not in self._allowed_origins:
            return {}
        return {
            "access-control-allow-origin": origin,
            "access-control-expose-headers": (
                "Mcp-Session-Id, WWW-Authenticate, Retry-After, A2A-Extensions"
            ),
            "vary": "Origin",
        }

    def preflight(self, origin: str | None) -> dict[str, str]:
        """Return the headers for the response to `OPTIONS`, including those from `cors`."""
        headers = self.cors(origin)
        if headers:
            headers |= {
                "access-control-allow-methods": "GET, POST, DELETE",
                # The wildcard is for each tool's own Mcp-Param-* headers. It does not cover
                # Authorization.
                "access-control-allow-headers": "Authorization, *",
                "access-control-max-age": "600",
            }
        return headers

    def _admits(self, origin: str) -> bool:
        if origin == self._origin or origin in self._allowed_origins:
            return True
        return self._local and is_loopback_origin(origin)


def require_console_origin(settings: Settings, headers: dict[str, str], scheme: str) -> str:
    """Return the console's origin, or refuse a request that names another host or origin.

    No other page may call the console, not even one on another port of this machine.
    """
    url = settings.console.url if settings.console else None
    perimeter = Perimeter(settings.model_copy(update={"public_url": url}), "127.0.0.1", 1)
    perimeter.check({name: value for name, value in headers.items() if name != "origin"})
    host = headers.get("host", "").lower()
    origin = url if url and url.lower().endswith(f"://{host}") else f"{scheme}://{host}"
    if headers.get("origin", origin) != origin:
        raise Refusal(RefusalType.FORBIDDEN_ORIGIN, "Only the console's own pages may call it.")
    return origin


def is_loopback_origin(origin: str) -> bool:
    return bool(re.fullmatch(f"https?://{_LOOPBACK}", origin, re.ASCII | re.IGNORECASE))


def _origin_of(url: str, setting: str) -> str:
    """Return the origin as a browser writes it: in lower-case ASCII, without a default port."""
    problem = _broken(
        f"{setting} must be like https://gate.example.com, "
        "with no wildcard, user, query or fragment"
    )
    try:
        parts = urlsplit(url)
        host = _bracketed((parts.hostname or "").encode("idna").decode())
        port = parts.port
    except ValueError:
        raise problem from None
    if not parts.scheme or not host or re.search(r"[*@?#\s]", url):
        raise problem
    return f"{parts.scheme}://{host}" + (
        "" if port in (None, _DEFAULT_PORTS.get(parts.scheme)) else f":{port}"
    )


def _bracketed(address: str) -> str:
    return f"[{address}]" if ":" in address else address


def _broken(cause: str) -> BrokenWorkspace:
    return BrokenWorkspace.at("pratique.yaml", cause)
