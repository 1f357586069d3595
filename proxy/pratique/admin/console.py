"""A request to the management listener: signing in, an endpoint as JSON, or the same endpoint as a page."""

import logging
import re

from pratique.admin import api, export, forms, views
from pratique.admin.api import Ask, Endpoint
from pratique.admin.door import Door, Visitor
from pratique.admin.pages import HEADERS, redirect, send_notice, send_page, send_static
from pratique.core import strictjson
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import MalformedJson, Object
from pratique.credentials.service import CALLBACK
from pratique.manage.mistake import Mistake
from pratique.manage.passes import ENTER
from pratique.manage.reports import report
from pratique.net.asgi import JSON, MAX_FORM, Disconnected, Exchange
from pratique.runtime.runtime import Runtime
from pratique.workspace.problems import BrokenWorkspace

API = "/api/v1"

_PATHS = [(re.compile(re.sub("NAME|ID", "([A-Za-z0-9_.-]+)", each.path)), each) for each in api.ENDPOINTS]

log = logging.getLogger(__name__)


class Console:
    def __init__(self, runtime: Runtime, origin: str) -> None:
        self._runtime = runtime
        self._door = Door(runtime, origin)

    async def serve(self, exchange: Exchange) -> None:
        """A refusal is raised for the API, and shown as a page to a browser."""
        is_api = exchange.path.startswith(f"{API}/")
        try:
            await (self._answer_api(exchange) if is_api else self._answer_browser(exchange))
        except Disconnected:
            raise
        except Exception as failure:
            refusal = _refusal(failure)
            if is_api or exchange.has_begun:
                raise refusal from None
            if refusal.type is RefusalType.UNAUTHENTICATED and exchange.path != CALLBACK:
                await send_page(exchange, "sign_in.html", 401, title="Sign in", team=self._door.team)
            else:
                await send_notice(exchange, "That did not work", refusal.message, refusal.type.status, back=True)

    async def _answer_api(self, exchange: Exchange) -> None:
        visitor, path = await self._door.visitor(exchange), exchange.path.removeprefix(API)
        if exchange.method == "GET" and path in export.FORMATS:
            search = Ask(self._runtime, visitor.person, "", dict(exchange.query)).read(api.Search)
            await export.send(exchange, self._runtime.services.store, search.wanted, path)
            return
        endpoint, name = _find(exchange.method, path, visitor)
        fields: Object = dict(exchange.query)
        if exchange.method == "POST":
            visitor.require_own_form(exchange.headers.get("x-csrf-token", ""))
            fields = strictjson.loads(await exchange.json_body(MAX_FORM)) if exchange.has_body else {}
        answer = await endpoint.answer(Ask(self._runtime, visitor.person, name, fields))
        await exchange.respond(200, strictjson.dumps(report(**answer)), JSON, HEADERS)

    async def _answer_browser(self, exchange: Exchange) -> None:
        path = "/overview" if exchange.path == "/" else exchange.path
        if exchange.method == "GET" and await send_static(exchange):
            return
        if exchange.method == "GET" and path in (ENTER, CALLBACK):
            await (self._door.enter if path == ENTER else self._door.returned)(exchange)
            return
        visitor, typed = await self._door.visitor(exchange), dict(exchange.query)
        done = typed.pop("done", None)
        if exchange.method == "POST":
            typed = await exchange.form()
            visitor.require_own_form(typed.pop("csrf", ""))
            if path == "/sign-out":
                await self._door.leave(exchange)
                await redirect(exchange, "/")
                return
        await self._show(exchange, visitor, *_find(exchange.method, path, visitor), typed, done)

    async def _show(
        self,
        exchange: Exchange,
        visitor: Visitor,
        endpoint: Endpoint,
        name: str,
        typed: dict[str, str],
        done: str | None,
    ) -> None:
        ask, problem = Ask(self._runtime, visitor.person, name, {}), None
        try:
            answer = await endpoint.answer(Ask(self._runtime, visitor.person, name, forms.fields_of(endpoint, typed)))
        except (Mistake, BrokenWorkspace, Refusal) as failure:
            if endpoint.answer is not api.try_call:
                raise
            answer, problem = await api.tools(ask), str(failure)  # What was typed stays on the page.
        section, verb = endpoint.path.split("/")[1], endpoint.path.split("/")[-1]
        template = "patch.html" if "patch" in answer else endpoint.template
        if template is None:
            await redirect(exchange, f"/{section}{f'/{name}' if section == 'review' else ''}?done={verb}")
            return
        frame = {"visitor": visitor, "section": section, "done": done, "typed": typed, "problem": problem}
        values = {**frame, "settings": ask.release.settings, "views": views, "it": answer}
        await send_page(exchange, template, 400 if problem else 200, **values)


def _find(method: str, path: str, visitor: Visitor) -> tuple[Endpoint, str]:
    for pattern, endpoint in _PATHS:
        if endpoint.method == method and (match := pattern.fullmatch(path)):
            visitor.require(endpoint.role)
            return endpoint, "".join(match.groups())
    raise Refusal(RefusalType.NOT_FOUND, "There is nothing here. This port is for management.")


def _refusal(failure: Exception) -> Refusal:
    if isinstance(failure, Refusal):
        return failure
    if isinstance(failure, Mistake | BrokenWorkspace | MalformedJson):
        return Refusal(RefusalType.INVALID_REQUEST, str(failure))
    log.error("the console failed", exc_info=failure)
    return Refusal(RefusalType.INTERNAL_ERROR, "pratique met a fault of its own. The log has the cause.")
