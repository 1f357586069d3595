"""Chooses the HTTP proxy for a URL from the variables HTTPS_PROXY, HTTP_PROXY and NO_PROXY.

The standard library's reading of NO_PROXY lacks ranges and `*.example.com`, and both are common.
"""

import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from pratique.net.environment import variables

_LOOPBACK = ("localhost", "127.0.0.0/8", "::1", "0.0.0.0")


def from_environment(url: str) -> str | None:
    """Return the proxy's URL, or None if `url` is reached directly, as loopback always is."""
    scheme = url.partition(":")[0].lower()
    proxy = _variable(f"{scheme}_proxy")
    if not proxy:
        return None
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port or (443 if scheme == "https" else 80)
    except ValueError:
        return None
    exempt = [*_LOOPBACK, *_variable("no_proxy").lower().replace(",", " ").split()]
    if any(_covers(entry, host.rstrip("."), port) for entry in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return variables().get(name, variables().get(name.upper(), "")).strip()


def _covers(entry: str, host: str, port: int) -> bool:
    """Return whether an entry of NO_PROXY is `*`, or names the host, its domain or its range."""
    name = entry if entry.count(":") > 1 and "]" not in entry else entry.removesuffix(f":{port}")
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(name.strip("[]"), strict=False)
    return entry == "*" or f".{host}".endswith("." + name.strip("*."))
