"""The console's routes. Each endpoint of the API is served as JSON and also as a page.

Only the static files and the two steps of signing in are open to a stranger. Every other route,
including the one for unknown paths, is made by `_api` or `_page`, which check the visitor first.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from starlette.convertors import StringConvertor, register_url_convertor
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from pratique.approvals.machine import Overtaken
from pratique.authserver.pages import MAX_BODY, exchange_of, form_of, query_of, route
from pratique.console import api, export, forms, notices, views
from pratique.console.api import ApiRoute
from pratique.console.auth import CSRF_HEADER, SITE, Visitor, auth_of, guard
from pratique.console.passes import ENTER, Role
from pratique.console.request import ApiRequest
from pratique.core import strictjson
from pratique.core.errors import UsageError
from pratique.core.people import PeopleNames
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.credentials.service import CALLBACK
from pratique.manage import report
from pratique.net.asgi import problem
from pratique.runtime.runtime import Runtime
from pratique.workspace.problems import BrokenWorkspace

API = "/api/v1"
WAITING_HEADER = "x-waiting-calls"
"""With it, each answer that an open page fetches keeps the count in its navigation current."""

Handler: TypeAlias = Callable[[Request, Visitor], Awaitable[Response]]


class _NameConvertor(StringConvertor):
    regex = "[A-Za-z0-9_.-]+"


register_url_convertor("name", _NameConvertor())


def console_app(runtime: Runtime) -> ASGIApp:
    routes = [
        route("GET", ENTER, lambda request: auth_of(request).enter(request)),
        route("GET", CALLBACK, lambda request: auth_of(request).callback(request)),
        _page("GET", "/", partial(_home, runtime)),
        _api("GET", "/session", partial(_still_signed_in, runtime)),
        _page("POST", "/token", _token),
        _page("POST", "/sign-out", lambda request, _: auth_of(request).sign_out(request)),
    ]
    for path in export.FORMATS:
        download = partial(_export, runtime, path)
        routes += [_api("GET", path, download), _page("POST", path, download)]
    for endpoint in api.ENDPOINTS:
        path = re.sub("NAME|ID", "{name:name}", endpoint.path)
        routes.append(_api(endpoint.method, path, partial(_as_json, runtime, endpoint)))
        routes.append(_page(endpoint.method, path, partial(_as_page, runtime, endpoint)))
    routes += [
        make(method, "/{rest:path}", _unknown)
        for make in (_api, _page)
        for method in ("GET", "POST")
    ]
    return partial(guard, SITE.application(routes, _refuse), runtime)


def _api(method: str, path: str, handler: Handler) -> Route:
    """Return a route of the API, where a session sends its CSRF token in a header."""

    async def endpoint(request: Request) -> Response:
        auth = auth_of(request)
        visitor = await auth.visitor(request)
        if method == "POST":
            visitor.require_csrf(request.headers.get(CSRF_HEADER, ""))
        elif not auth.may_read(visitor, request):
            raise _without_token()
        return await handler(request, visitor)

    return route(method, API + path, endpoint)


def _page(method: str, path: str, handler: Handler) -> Route:
    """Return a route for a browser. The handler finds the form or query in `request.state.form`."""

    async def endpoint(request: Request) -> Response:
        auth = auth_of(request)
        visitor = await auth.visitor(request)
        request.state.form = await form_of(request) if method == "POST" else query_of(request)
        if method == "POST":
            visitor.require_csrf(request.state.form.pop("csrf", ""))
        elif not auth.may_read(visitor, request):
            if CSRF_HEADER in request.headers:
                raise _without_token()
            return SITE.page(
                "open.html", token="", page=""
            )  # Its script asks again with the token.
        return await handler(request, visitor)

    return route(method, path, endpoint)


async def _unknown(request: Request, visitor: Visitor) -> Response:
    raise Refusal(RefusalType.NOT_FOUND, "There is nothing here. This port is for management.")


async def _still_signed_in(runtime: Runtime, request: Request, visitor: Visitor) -> Response:
    return Response(None, 204, {WAITING_HEADER: str(await _waiting(runtime, visitor))})


async def _token(request: Request, visitor: Visitor) -> Response:
    auth = auth_of(request)
    token = await auth.personal_token(request, visitor)
    return SITE.page("personal_token.html", title="Your token", url=auth.origin, token=token)


async def _home(runtime: Runtime, request: Request, visitor: Visitor) -> Response:
    """Show the first section that the visitor may open."""
    first = next(each for each in api.ENDPOINTS if each.section in visitor.access.sections)
    return await _as_page(runtime, first, request, visitor)


async def _export(runtime: Runtime, path: str, request: Request, visitor: Visitor) -> Response:
    visitor.access.require(Role.VIEWER, "activity")
    wanted = ApiRequest(runtime, visitor.access, "", query_of(request)).read(export.Export)
    return await export.download(runtime.services, wanted, visitor.access, path)


async def _as_json(
    runtime: Runtime, endpoint: ApiRoute, request: Request, visitor: Visitor
) -> Response:
    visitor.access.require(endpoint.role, endpoint.section)
    fields: Object = query_of(request)
    if endpoint.method == "POST":
        exchange = exchange_of(request)
        fields = strictjson.loads(await exchange.json_body(MAX_BODY)) if exchange.has_body else {}
    name = request.path_params.get("name", "")
    answer = await endpoint.answer(ApiRequest(runtime, visitor.access, name, fields))
    return Response(strictjson.dumps(report(**answer)), media_type="application/json")


async def _as_page(
    runtime: Runtime, endpoint: ApiRoute, request: Request, visitor: Visitor
) -> Response:
    visitor.access.require(endpoint.role, endpoint.section)
    typed, mistake = request.state.form, None
    typed.pop("done", None)
    asked = ApiRequest(runtime, visitor.access, request.path_params.get("name", ""), {})
    try:
        answer = await endpoint.answer(replace(asked, fields=forms.fields_of(endpoint, typed)))
    except Overtaken as failure:
        return notices.redirect(request, "/approvals", f"That did nothing. {failure}", "warn")
    except (UsageError, BrokenWorkspace, Refusal) as failure:
        if endpoint.on_mistake is None:
            raise
        answer, mistake = await endpoint.on_mistake(asked), str(failure)
    section, verb = endpoint.section, endpoint.path.split("/")[-1]
    template = "patch.html" if answer.get("patch") else endpoint.template
    said = endpoint.notice(answer) if endpoint.notice else None
    if template is None:
        back = f"/review/{asked.name}" if section == "review" else f"/{section}"
        if answer.get("only_allowance"):
            verb = "end"
        elif answer.get("needs"):
            verb = "partial-grant"
        return notices.redirect(request, back, said or views.DONE[verb])
    me, done = visitor.access.person.to_json(), notices.waiting(request)
    waiting = await _waiting(runtime, visitor)
    page = SITE.page(
        template,
        400 if mistake else 200,
        it=answer,
        names=PeopleNames(answer.get("people", ())),
        me=(await runtime.services.people.named_in([{"person": me}])).of(me),
        visitor=visitor,
        section=section,
        done=done or (said and {"text": said, "tone": "good"}),
        waiting=waiting,
        typed=typed,
        problem=mistake,
        settings=asked.release.settings,
        views=views,
    )
    page.headers[WAITING_HEADER] = str(waiting)
    return notices.spend(request, page) if done else page


async def _waiting(runtime: Runtime, visitor: Visitor) -> int:
    """Count the pending approval requests that the visitor sees."""
    return sum(map(visitor.access.sees_approval, await runtime.services.approvals.waiting()))


def _refuse(request: Request, refusal: Refusal) -> Response:
    """Return a refusal as a problem document for the API, and as a page for a browser."""
    if request.scope["path"].startswith(f"{API}/"):
        status, body, headers = problem(refusal)
        return Response(body, status, headers)
    if refusal.type is RefusalType.UNAUTHENTICATED and request.scope["path"] != CALLBACK:
        team, page = auth_of(request).team, request.scope["path"]
        return SITE.page("sign_in.html", 401, title="Sign in", team=team, page=page)
    return SITE.notice("That did not work", refusal.message, refusal.type.status, back=True)


def _without_token() -> Refusal:
    message = "At this address, a session must send its token in X-CSRF-Token."
    return Refusal(RefusalType.UNAUTHENTICATED, message)
