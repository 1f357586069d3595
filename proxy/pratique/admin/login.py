"""The link by which a remote caller signs in to an upstream. It works only for the person it was made for."""

from dataclasses import asdict

from pratique.admin.entrance import PATIENCE, Entrance
from pratique.admin.pages import redirect, send_notice, send_page
from pratique.core.caller import BUILT_IN_ISSUER, Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.credentials.oauth import LINK_PATH, Pending
from pratique.credentials.service import CALLBACK
from pratique.manage.acts import record_act
from pratique.net.asgi import Exchange
from pratique.runtime.runtime import Runtime
from pratique.workspace.access import OAuthCredential
from pratique.workspace.settings import Upstream


class LoginPages:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._live = runtime.live
        self._oauth = runtime.live.oauth
        self._entrance = Entrance(runtime, runtime.live.perimeter.public_url)

    async def serve(self, exchange: Exchange) -> None:
        try:
            await (self._returned(exchange) if exchange.path == CALLBACK else self._opened(exchange))
        except Refusal as refusal:
            status = 403 if refusal.type is RefusalType.UNAUTHENTICATED else refusal.type.status
            await send_notice(exchange, "Not signed in", refusal.message, status)

    async def _opened(self, exchange: Exchange) -> None:
        link = self._oauth.opened_link(exchange.path.removeprefix(LINK_PATH))
        if link is None:
            raise Refusal(RefusalType.NOT_FOUND, "This link has expired. Ask your agent to try again, for a new one.")
        if link["issuer"] != BUILT_IN_ISSUER:
            await self._entrance.send_to_issuer(exchange, link["issuer"], link)
        elif exchange.method == "POST":
            token, resource = (
                (await exchange.form()).get("token", "").strip(),
                f"{self._live.perimeter.public_url}/mcp/",
            )
            await self._go_on(
                exchange,
                link,
                await self._live.authenticator.authenticate(f"Bearer {token}", resource + link["upstream"]),
            )
        else:
            await send_page(exchange, "token.html", title=f"Sign in to {link['upstream']}")

    async def _returned(self, exchange: Exchange) -> None:
        kept = self._entrance.kept(exchange)
        if "pending" not in kept:
            await self._go_on(exchange, kept["then"], await self._entrance.returned(exchange, kept))
            return
        pending, caller = Pending(**kept["pending"]), Caller(**kept["caller"])
        await self._oauth.finish(pending, self._upstream(pending.upstream), caller, dict(exchange.query))
        await record_act(self._runtime.services, "login", caller.subject, pending.upstream, [])
        self._entrance.cookie.clear(exchange)
        await send_notice(
            exchange, f"Signed in to {pending.upstream}", "You can close this page, and go back to your agent."
        )

    async def _go_on(self, exchange: Exchange, link: Object, caller: Caller) -> None:
        """Without this check, somebody could send their link to another, and so get that person's account."""
        if caller.key != link["owner"]:
            raise Refusal(RefusalType.DENIED, "This link was made for somebody else.")
        name = link["upstream"]
        url, pending = await self._oauth.begin(name, self._upstream(name), self._entrance.redirect_uri)
        owner = {"issuer": caller.issuer, "subject": caller.subject, "tenant": caller.tenant}
        self._entrance.cookie.write(exchange, {"pending": asdict(pending), "caller": owner}, PATIENCE)
        await redirect(exchange, url)

    def _upstream(self, name: str) -> Upstream:
        upstream = self._live.gates.release.settings.upstreams.get(name)
        if upstream is None or not isinstance(upstream.credential, OAuthCredential):
            raise Refusal(RefusalType.NOT_FOUND, f"{name} no longer needs a sign-in.")
        return upstream
