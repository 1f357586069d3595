"""Who is at the console, and how they sign in and out. No token that a host holds is accepted here."""

import hmac
from dataclasses import dataclass

from pratique.admin.cookies import SealedCookie
from pratique.admin.entrance import Entrance
from pratique.admin.pages import redirect
from pratique.core.caller import Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.manage import passes
from pratique.manage.consents import Person
from pratique.manage.passes import Role
from pratique.net.asgi import Exchange
from pratique.runtime.runtime import Runtime


@dataclass(frozen=True)
class Visitor:
    person: Person
    role: Role
    csrf: str | None
    """What a browser's forms must carry. A token needs none, since no browser sends one by itself."""

    def require(self, role: Role) -> None:
        if self.role < role:
            raise Refusal(RefusalType.DENIED, f"This needs the role {role.name.lower()}.")

    def require_own_form(self, sent: str) -> None:
        if self.csrf and not hmac.compare_digest(sent.encode(), self.csrf.encode()):
            raise Refusal(RefusalType.FORBIDDEN_ORIGIN, "This form is not from this session. Load the page again.")


class Door:
    def __init__(self, runtime: Runtime, origin: str) -> None:
        self._services = runtime.services
        self.team = runtime.gates().release.settings.console
        self._entrance = Entrance(runtime, origin)
        self._cookie = SealedCookie("pratique-console", runtime.services.keyring, origin)

    async def visitor(self, exchange: Exchange) -> Visitor:
        if "authorization" in exchange.headers:
            token, csrf = exchange.headers["authorization"].removeprefix("Bearer "), None
            holder = await passes.holder_of(self._services, "token", token)
        else:
            session = self._session(exchange)
            holder = await passes.holder_of(self._services, "session", session)
            csrf = self._services.keyring.blind(f"csrf {session}")
        if holder is None:
            raise Refusal(RefusalType.UNAUTHENTICATED, "Sign in first. For a link, run: pratique console")
        if "role" in holder:
            return Visitor(Person(holder["name"]), Role[holder["role"]], csrf)
        caller = Caller(**holder["caller"])
        return Visitor(Person(caller.subject, caller), self._role_of(caller), csrf)

    async def enter(self, exchange: Exchange) -> None:
        """By a one-time link, or else at the team's issuer."""
        code = dict(exchange.query).get("code")
        if self.team and code is None:
            await self._entrance.send_to_issuer(exchange, self.team.issuer, {})
        elif holder := await passes.holder_of(self._services, "link", code or "", spend=True):
            await self._admit(exchange, holder)
        else:
            raise Refusal(
                RefusalType.DENIED, "This link has been used, or has expired. For another, run: pratique console"
            )

    async def returned(self, exchange: Exchange) -> None:
        caller = await self._entrance.returned(exchange, self._entrance.kept(exchange))
        self._role_of(caller)
        self._entrance.cookie.clear(exchange)
        known = {name: getattr(caller, name) for name in ("issuer", "subject", "tenant", "groups", "roles")}
        await self._admit(exchange, {"name": caller.subject, "caller": known})

    async def leave(self, exchange: Exchange) -> None:
        await passes.holder_of(self._services, "session", self._session(exchange), spend=True)
        self._cookie.clear(exchange)

    async def _admit(self, exchange: Exchange, holder: Object) -> None:
        self._cookie.write(exchange, {"id": await passes.issue(self._services, "session", holder)}, passes.LIFETIME)
        await redirect(exchange, "/")

    def _session(self, exchange: Exchange) -> str:
        return str((self._cookie.read(exchange) or {}).get("id"))

    def _role_of(self, caller: Caller) -> Role:
        """By the settings as they are now, so that taking a group out of them holds at once."""
        if (team := self.team) and caller.issuer == team.issuer:
            for role, names in zip(reversed(Role), (team.maintainers, team.approvers, team.viewers), strict=True):
                if not {*caller.groups, *caller.roles}.isdisjoint(names):
                    return role
        raise Refusal(RefusalType.DENIED, f"{caller.subject} is in none of the groups that may use this console.")
