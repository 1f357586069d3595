"""Signs the local user in to an upstream with OAuth, and signs callers out."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from pratique.core.caller import LOCAL_CALLER
from pratique.core.errors import UsageError
from pratique.core.refusals import Refusal
from pratique.credentials.service import local_redirect_url
from pratique.manage.access.acts import local_person, record_act
from pratique.manage.lookup import find_upstream
from pratique.net import codeflow
from pratique.runtime.services import Services
from pratique.runtime.survey import outbound_clients
from pratique.workspace.access import IdJagSettings, OAuthSettings
from pratique.workspace.load import load_settings

TIMEOUT = 600


async def login(
    services: Services, name: str, port: int | None, show: Callable[[str], None]
) -> None:
    """Sign in as the local caller, whose tokens are also used when a maintainer runs discovery.

    `show` is given the URL to open, and `port` replaces the port of the redirect URL.
    """
    settings = load_settings(services.workspace)
    upstream = find_upstream(settings, name)
    if isinstance(upstream.credential, IdJagSettings):
        raise UsageError(f"Each person signs in to {name} by the link that their first call gets.")
    if not isinstance(upstream.credential, OAuthSettings):
        raise UsageError(
            f"{name} has no sign-in. In pratique.yaml, give it:\ncredential:\n  type: oauth"
        )
    returned: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()
    flows: list[codeflow.Flow] = []

    async def receive(request: web.BaseRequest) -> web.Response:
        if returned.done() or not any(
            codeflow.is_answer_to(flow, dict(request.query)) for flow in flows
        ):
            return web.Response(status=404)
        returned.set_result(dict(request.query))
        return web.Response(text="You can close this page, and go back to the terminal.")

    runner = web.ServerRunner(web.Server(receive, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        redirect_url = await _listen(runner, local_redirect_url(upstream.credential), port)
        async with outbound_clients(services, settings) as clients:
            url, pending = await clients.oauth.begin(name, upstream, redirect_url)
            flows.append(codeflow.Flow(**pending.flow))
            show(url)
            await clients.oauth.finish(
                pending, upstream, LOCAL_CALLER, await asyncio.wait_for(returned, TIMEOUT)
            )
    except TimeoutError:
        raise UsageError(
            f"The browser did not come back within {TIMEOUT // 60} minutes. Run the command again."
        ) from None
    finally:
        await runner.cleanup()
    await record_act(services, "login", local_person(), name, [])


async def enter_key(services: Services, name: str, key: str) -> None:
    """Store the local caller's API key, which is also used when a maintainer runs discovery."""
    settings = load_settings(services.workspace)
    async with outbound_clients(services, settings) as clients:
        await clients.oauth.keep_key(name, find_upstream(settings, name), LOCAL_CALLER, key)
    await record_act(services, "login", local_person(), name, [])


async def logout(services: Services, name: str, subject: str | None, everybody: bool) -> int:
    """Remove stored tokens, by default the local caller's, and return how many sign-ins ended."""
    settings = load_settings(services.workspace)
    upstream = find_upstream(settings, name)
    async with outbound_clients(services, settings) as clients:
        owner = None if everybody or subject else LOCAL_CALLER.key
        removed = await clients.oauth.logins.remove(
            name, upstream.url or "", owner=owner, subject=subject
        )
        for each in filter(None, removed) if isinstance(upstream.credential, OAuthSettings) else ():
            with suppress(Refusal):
                await clients.oauth.revoke(upstream, each)
    if removed:
        await record_act(services, "logout", local_person(), name, [])
    return len(removed)


async def _listen(runner: web.ServerRunner, url: str, port: int | None) -> str:
    """Listen at a loopback URL, or on another `port` of its host, and return the resulting URL."""
    parts = urlsplit(url)
    address = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname
    wanted = (parts.port or 80) if port is None else port
    try:
        await web.TCPSite(runner, address, wanted).start()
    except OSError:
        raise UsageError(f"Port {wanted} is not available. Choose another with --port.") from None
    if port is None:
        return url
    host = parts.netloc.removesuffix(f":{parts.port}")
    return parts._replace(netloc=f"{host}:{runner.addresses[0][1]}").geturl()
