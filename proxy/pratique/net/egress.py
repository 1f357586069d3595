"""Keeps requests to URLs that the operator did not configure away from private addresses.

Each address is checked as its socket is made. So the address that was checked is the one that is
connected to, whatever the name resolves to later and however the URL spelt it.

An HTTP proxy makes the socket itself. Before a request goes to one, the name is resolved here, and
every one of its addresses must be permitted.
"""

import asyncio
import copy
import ipaddress
import re
import socket
import ssl
import unicodedata
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias
from urllib.parse import unquote, urljoin, urlsplit

from pratique.net.http import DIRECT, Fetched, Forbidden, HttpClient, Unreachable

if TYPE_CHECKING:
    import aiohttp.abc

Network: TypeAlias = ipaddress.IPv4Network | ipaddress.IPv6Network
Address: TypeAlias = ipaddress.IPv4Address | ipaddress.IPv6Address

MAX_REDIRECTS = 3

_GLOBAL_IPV6 = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_NEVER_PUBLIC = [
    ipaddress.ip_network(each)
    for each in ("168.63.129.16/32", "192.0.0.0/24", "2001::/23", "2002::/16")
]
"""These are Azure's and Oracle's metadata services, and tunnels that embed an IPv4 address."""


def is_permitted(text: str, allowed: Collection[Network]) -> bool:
    try:
        address: Address = ipaddress.ip_address(text)
    except ValueError:
        # A socket would take 2130706433, 0x7f.1 or 0177.0.0.1 for an address.
        return False
    if isinstance(address, ipaddress.IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        address = ipaddress.IPv4Address(address.packed[-4:])
    if any(address in network for network in allowed):
        return True
    if address.version == 6 and address not in _GLOBAL_IPV6:
        return False
    return (
        address.is_global
        and not address.is_multicast
        and not any(address in each for each in _NEVER_PUBLIC)
    )


class Egress:
    """Chooses the HTTP client for a URL: the plain one, `typed`, or one that checks addresses."""

    def __init__(
        self,
        typed: HttpClient,
        allowed: Collection[Network] = (),
        *,
        resolver: "aiohttp.abc.AbstractResolver | None" = None,
        make_socket: Callable[[Any], socket.socket] = lambda info: socket.socket(*info[:3]),
    ) -> None:
        def guarded_socket(info: Any) -> socket.socket:
            if not is_permitted(info[4][0], allowed):
                raise Forbidden
            return make_socket(info)

        def connector() -> "aiohttp.TCPConnector":
            import aiohttp  # It is slow to import, so it is loaded at the first request.

            return aiohttp.TCPConnector(
                resolver=resolver, socket_factory=guarded_socket, force_close=True
            )

        self.typed = typed
        self._allowed = allowed
        self._guarded = HttpClient(connector).by_way_of(None, DIRECT)

    def by_way_of(self, tls: ssl.SSLContext | None, proxy: str | None) -> Self:
        """Return a copy that uses this TLS context and HTTP proxy. It needs no closing."""
        other = copy.copy(self)
        other.typed = self.typed.by_way_of(tls, proxy)
        other._guarded = self._guarded.by_way_of(tls, DIRECT)
        return other

    def client_for(self, url: str, beside: str | None) -> HttpClient:
        """Return the guarded client, unless `url` has the origin of the configured URL `beside`."""
        if beside is not None and same_origin(url, beside):
            return self.typed
        if self.typed.proxy_for(url):
            return self.typed.checking(self._require_permitted)
        return self._guarded

    async def _require_permitted(self, host: str) -> None:
        """Refuse a host unless all its addresses are permitted, since a proxy may choose any."""
        # Programs disagree on the meaning of a spelling such as 010.0.0.1, so it is not looked up.
        if self.spells_private(f"http://[{host}]" if ":" in host else f"http://{host}"):
            raise Unreachable(str(Forbidden()), sent=False)
        try:
            addresses = await addresses_of(host)
        except OSError:
            cause = "its name does not resolve here, so the egress guard can't check its address"
            raise Unreachable(cause, sent=False) from None
        if not all(is_permitted(address, self._allowed) for address in addresses):
            raise Unreachable(str(Forbidden()), sent=False)

    def spells_private(self, url: str) -> bool:
        """Return whether a URL names a local file or a forbidden address, without any lookup.

        This is for URLs that the proxy only passes on, and does not fetch itself.
        """
        try:
            parts = urlsplit(url.strip().replace("\\", "/"))
            host = (
                unicodedata.normalize("NFKC", unquote(parts.hostname or ""))
                .lower()
                .replace("\u3002", ".")
                .rstrip(".")
            )
        except ValueError:
            return True
        if host == "localhost" or host.endswith(".localhost"):
            host = "127.0.0.1"
        if not host:
            return parts.scheme in ("", "file", "http", "https")
        is_address = ":" in host or re.fullmatch(r"[0-9]+|0x[0-9a-f]*", host.rpartition(".")[2])
        return parts.scheme == "file" or (
            bool(is_address) and not is_permitted(host, self._allowed)
        )

    async def fetch(
        self,
        method: str,
        url: str,
        *,
        beside: str | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        timeout: float = 10,
    ) -> Fetched:
        """Make one request. A GET follows redirects, but drops its headers, which may be secret."""
        for _ in range(MAX_REDIRECTS + 1):
            answer = await self.client_for(url, beside).fetch(
                method, url, headers=headers, body=body, timeout=timeout
            )
            if (
                method != "GET"
                or answer.status not in (301, 302, 303, 307, 308)
                or "location" not in answer.headers
            ):
                return answer
            url = _redirected(url, answer.headers["location"])
            headers = {"accept": "application/json"}
        raise Unreachable("it redirects too often", sent=True)

    async def close(self) -> None:
        await self._guarded.close()


async def addresses_of(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(info[4][0]) for info in found]


def same_origin(url: str, other: str) -> bool:
    try:
        return urlsplit(url)[:2] == urlsplit(other)[:2] and "\\" not in url
    except ValueError:
        return False


def _redirected(url: str, location: str) -> str:
    try:
        target = urljoin(url, location)
    except ValueError:
        target = ""
    if not target.startswith(("https://", url.partition("://")[0] + "://")):
        raise Unreachable("it redirects to a URL that is not valid, or is less secure", sent=True)
    return target
