"""A sealed cookie. The browser can neither read nor alter it, and it ends at its time whatever the browser does."""

import time

from starlette.requests import cookie_parser

from pratique.core import strictjson
from pratique.core.strictjson import Object
from pratique.keys.keyring import Keyring
from pratique.net.asgi import Exchange


class SealedCookie:
    def __init__(self, name: str, keyring: Keyring, origin: str) -> None:
        self._is_secure = origin.startswith("https://")
        # Cookies are not kept apart by port, so two proxies on one machine need two names.
        port = origin.rpartition(":")[2]
        self._name = ("__Host-" if self._is_secure else "") + name + (f"-{port}" if port.isdecimal() else "")
        self._keyring = keyring

    def read(self, exchange: Exchange) -> Object | None:
        sealed = cookie_parser(exchange.headers.get("cookie", "")).get(self._name, "")
        document = self._keyring.unseal("cookie", sealed, self._name)
        kept: Object = strictjson.loads(document) if document else {"until": 0}
        value: Object | None = kept["value"] if kept["until"] > time.time() else None
        return value

    def write(self, exchange: Exchange, value: Object, lifetime: float) -> None:
        document = strictjson.dumps({"value": value, "until": int(time.time() + lifetime)})
        self._set(exchange, self._keyring.seal("cookie", document, self._name), int(lifetime))

    def clear(self, exchange: Exchange) -> None:
        self._set(exchange, "", 0)

    def _set(self, exchange: Exchange, text: str, lifetime: int) -> None:
        terms = f"Max-Age={lifetime}; Path=/; HttpOnly; SameSite=Lax" + ("; Secure" if self._is_secure else "")
        exchange.add_header("set-cookie", f"{self._name}={text}; {terms}")
