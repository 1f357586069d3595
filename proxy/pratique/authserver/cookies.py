"""An encrypted cookie that the browser can neither read, alter nor keep in force past its time."""

import time

from starlette.requests import Request
from starlette.responses import Response

from pratique.core import strictjson
from pratique.core.strictjson import Object
from pratique.keys.keyring import Keyring


class SealedCookie:
    def __init__(self, name: str, keyring: Keyring, origin: str) -> None:
        self._is_secure = origin.startswith("https://")
        prefix = "__Host-" if self._is_secure else ""
        # Cookies are not kept apart by port, so two proxies on one machine need two names.
        port = origin.rpartition(":")[2]
        self._name = f"{prefix}{name}-{port}" if port.isdecimal() else prefix + name
        self._keyring = keyring

    def read(self, request: Request) -> Object | None:
        document = self._keyring.unseal("cookie", request.cookies.get(self._name, ""), self._name)
        kept: Object = strictjson.loads(document) if document else {"until": 0}
        return dict(kept["value"]) if kept["until"] > time.time() else None

    def write(self, response: Response, value: Object, lifetime: int) -> Response:
        document = strictjson.dumps({"value": value, "until": int(time.time() + lifetime)})
        sealed = self._keyring.seal("cookie", document, self._name)
        response.set_cookie(self._name, sealed, lifetime, secure=self._is_secure, httponly=True)
        return response

    def clear(self, response: Response) -> Response:
        response.delete_cookie(self._name, secure=self._is_secure, httponly=True)
        return response
