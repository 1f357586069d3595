"""The guard on every URL that the operator didn't type.

It checks each address as its socket is made. So the address that was checked is the one connected to, whatever a name
resolves to next, and however the URL spelt it.
"""

import ipaddress
import re
import socket
import unicodedata
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import unquote, urljoin, urlsplit

from pratique.net.http import Fetched, Forbidden, HttpClient, Unreachable

if TYPE_CHECKING:
    import aiohttp.abc

Network: TypeAlias = ipaddress.IPv4Network | ipaddress.IPv6Network
Address: TypeAlias = ipaddress.IPv4Address | ipaddress.IPv6Address

MAX_REDIRECTS = 3

_GLOBAL_IPV6 = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_NEVER_PUBLIC = [ipaddress.ip_network(each) for each in ("168.63.129.16/32", "192.0.0.0/24", "2001::/23", "2002::/16")]
"""Azure's and Oracle's metadata services, and tunnels that carry an IPv4 address inside."""


def is_permitted(text: str, allowed: Collection[Network]) -> bool:
    try:
        address: Address = ipaddress.ip_address(text)
    except ValueError:
        return False  # Such as 2130706433, 0x7f.1 or 0177.0.0.1, which a socket would take for an address.
    if isinstance(address, ipaddress.IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        address = ipaddress.IPv4Address(address.packed[-4:])
    if any(address in network for network in allowed):
        return True
    if address.version == 6 and address not in _GLOBAL_IPV6:
        return False
    return address.is_global and not address.is_multicast and not any(address in each for each in _NEVER_PUBLIC)


class Egress:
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
            import aiohttp

            return aiohttp.TCPConnector(resolver=resolver, socket_factory=guarded_socket, force_close=True)

        self.typed = typed
        self._allowed = allowed
        self._guarded = HttpClient(connector)

    def client_for(self, url: str, beside: str | None) -> HttpClient:
        """A URL with the origin of one that the operator typed, `beside`, is as good as typed."""
        return self.typed if beside is not None and same_origin(url, beside) else self._guarded

    def spells_private(self, url: str) -> bool:
        """For a URL that is only checked: whether it names a local file, or a forbidden address without any lookup."""
        try:
            parts = urlsplit(url.strip().replace("\\", "/"))
            host = (
                unicodedata.normalize("NFKC", unquote(parts.hostname or "")).lower().replace("\u3002", ".").rstrip(".")
            )
        except ValueError:
            return True
        if host == "localhost" or host.endswith(".localhost"):
            host = "127.0.0.1"
        if not host:
            return parts.scheme in ("", "file", "http", "https")
        is_address = ":" in host or re.fullmatch(r"[0-9]+|0x[0-9a-f]*", host.rpartition(".")[2])
        return parts.scheme == "file" or (bool(is_address) and not is_permitted(host, self._allowed))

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
        """Only a GET follows redirects. No header follows one, since any may be a credential."""
        for _ in range(MAX_REDIRECTS + 1):
            answer = await self.client_for(url, beside).fetch(method, url, headers=headers, body=body, timeout=timeout)
            if method != "GET" or answer.status not in (301, 302, 303, 307, 308) or "location" not in answer.headers:
                return answer
            url, headers = _redirected(url, answer.headers["location"]), {"accept": "application/json"}
        raise Unreachable("it redirects too often", sent=True)

    async def close(self) -> None:
        await self._guarded.close()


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
