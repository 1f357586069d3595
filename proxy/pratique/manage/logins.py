"""Signing in to an upstream from this machine, and out again."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

from pratique.core.caller import LOCAL_CALLER
from pratique.core.refusals import Refusal
from pratique.credentials.service import CALLBACK
from pratique.manage.acts import local_person, record_act
from pratique.manage.mistake import Mistake
from pratique.manage.naming import find_upstream
from pratique.net import codeflow
from pratique.runtime.services import Services
from pratique.runtime.survey import outside_requests
from pratique.workspace.access import OAuthCredential
from pratique.workspace.load import load_settings
from pratique.workspace.settings import Settings, Upstream

PATIENCE = 600


async def login(services: Services, name: str, port: int, show: Callable[[str], None]) -> None:
    """As the local caller, whose tokens a maintainer's survey also uses. The browser comes back to a loopback port."""
    settings = load_settings(services.workspace)
    upstream = _with_oauth(settings, name)
    returned: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()
    flows: list[codeflow.Flow] = []

    async def receive(request: web.BaseRequest) -> web.Response:
        if returned.done() or not any(codeflow.is_answer_to(flow, dict(request.query)) for flow in flows):
            return web.Response(status=404)
        returned.set_result(dict(request.query))
        return web.Response(text="You can close this page, and go back to the terminal.")

    runner = web.ServerRunner(web.Server(receive, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        await _listen(runner, port)
        async with outside_requests(services, settings) as outside:
            url, pending = await outside.oauth.begin(
                name, upstream, f"http://127.0.0.1:{runner.addresses[0][1]}{CALLBACK}"
            )
            flows.append(codeflow.Flow(**pending.flow))
            show(url)
            await outside.oauth.finish(pending, upstream, LOCAL_CALLER, await asyncio.wait_for(returned, PATIENCE))
    except TimeoutError:
        raise Mistake(
            f"The browser did not come back within {PATIENCE // 60} minutes. Run the command again."
        ) from None
    finally:
        await runner.cleanup()
    await record_act(services, "login", local_person(), name, [])


async def logout(services: Services, name: str, subject: str | None, everybody: bool) -> int:
    """By default the local caller. It gives how many were signed in."""
    settings = load_settings(services.workspace)
    upstream = find_upstream(settings, name)
    async with outside_requests(services, settings) as outside:
        owner = None if everybody or subject else LOCAL_CALLER.key
        removed = await outside.oauth.logins.remove(name, upstream.url or "", owner=owner, subject=subject)
        for each in filter(None, removed) if isinstance(upstream.credential, OAuthCredential) else ():
            with suppress(Refusal):
                await outside.oauth.revoke(upstream, each)
    if removed:
        await record_act(services, "logout", local_person(), name, [])
    return len(removed)


async def _listen(runner: web.ServerRunner, port: int) -> None:
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
    except OSError:
        raise Mistake(f"Port {port} is in use. Choose another with --port.") from None


def _with_oauth(settings: Settings, name: str) -> Upstream:
    upstream = find_upstream(settings, name)
    if not isinstance(upstream.credential, OAuthCredential):
        raise Mistake(f"{name} has no sign-in. In pratique.yaml, give it:\ncredential:\n  type: oauth")
    return upstream
