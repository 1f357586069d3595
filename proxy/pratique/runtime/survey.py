"""A survey outside any caller's request."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

from pratique.a2a.back.inspection import inspect_agent
from pratique.core.descriptors import Kind, Survey
from pratique.core.refusals import Refusal
from pratique.core.text import one_line
from pratique.credentials.credentials import Credentials
from pratique.evidence.writers import live_writers
from pratique.mcp.back.inspection import inspect_upstream
from pratique.runtime.services import Services
from pratique.workspace.release import Release
from pratique.workspace.settings import DEFAULT_URL, Settings
from pratique.workspace.site import Site

LAST_LINES = 8


async def survey_upstream(
    services: Services, release: Release, name: str, progress: Callable[[str], None]
) -> list[Survey]:
    """One for each revision. An outage is a refusal for a maintainer, so it quotes what a child printed last."""
    settings = release.settings
    upstream = settings.upstreams[name]
    printed: deque[str] = deque(maxlen=LAST_LINES)

    def on_output(line: str) -> None:
        if line.strip():
            printed.append(one_line(line))
            progress(line)

    root = services.workspace.root
    site = Site(name, upstream, settings.limits, services.references, services.http, root, on_output=on_output)
    issuer = await public_url(services, settings)
    credentials = Credentials(services.references, services.http, services.keyring, issuer)
    pinned = [key.name for key in release.registry[name] if key.kind is Kind.REVISION]
    try:
        if upstream.protocol == "a2a":
            return await inspect_agent(site, lambda: credentials.for_survey(name, upstream))
        return await inspect_upstream(site, await credentials.for_survey(name, upstream), pinned, progress)
    except Refusal as outage:
        cause = outage.message.partition(" If this lasts")[0].partition(" A maintainer can")[0]
        raise replace(outage, message="\n".join([cause, *(f"  | {line}" for line in printed)])) from None
    finally:
        await credentials.close()


async def public_url(services: Services, settings: Settings) -> str:
    """For a command, which serves nothing itself: the configured one, or else the newest server's."""
    urls = (writer.status.get("url") for writer in reversed(await live_writers(services.store)))
    return settings.public_url or next(filter(None, urls), DEFAULT_URL)
