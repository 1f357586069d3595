"""The way in for a person with a browser: at their own issuer, or with a token from the built-in one."""

from dataclasses import asdict

from pratique.admin.cookies import SealedCookie
from pratique.admin.pages import redirect
from pratique.core.caller import Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.credentials.service import CALLBACK
from pratique.net.asgi import Exchange
from pratique.net.codeflow import Flow
from pratique.runtime.runtime import Runtime

PATIENCE = 600
"""Seconds that a person has at a provider."""


class Entrance:
    """`origin` is the listener's own. A flow is bound to the browser that began it, by a cookie."""

    def __init__(self, runtime: Runtime, origin: str) -> None:
        self.redirect_uri = origin + CALLBACK
        self.cookie = SealedCookie("pratique-flow", runtime.services.keyring, origin)
        self._runtime = runtime

    async def send_to_issuer(self, exchange: Exchange, issuer: str, then: Object) -> None:
        url, flow = await self._runtime.live.authenticator.browser_sign_in(issuer).begin(self.redirect_uri)
        self.cookie.write(exchange, {"issuer": issuer, "flow": asdict(flow), "then": then}, PATIENCE)
        await redirect(exchange, url)

    def kept(self, exchange: Exchange) -> Object:
        kept = self.cookie.read(exchange)
        if kept is None:
            raise Refusal(
                RefusalType.UNAUTHENTICATED, "This sign-in has expired, or began in another browser. Begin again."
            )
        return kept

    async def returned(self, exchange: Exchange, kept: Object) -> Caller:
        sign_in = self._runtime.live.authenticator.browser_sign_in(kept["issuer"])
        return await sign_in.finish(Flow(**kept["flow"]), dict(exchange.query))
