"""A survey outside any caller's request."""

from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from pratique.a2a.back.inspection import inspect_agent
from pratique.core.descriptors import Descriptor, Kind, Survey
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import closing
from pratique.core.text import one_line
from pratique.credentials.credentials import Credentials
from pratique.credentials.oauth import OAuth
from pratique.evidence.writers import live_writers
from pratique.mcp.back.inspection import inspect_upstream
from pratique.net.egress import Egress
from pratique.runtime import packages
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
    pinned = [key.name for key in release.registry[name] if key.kind is Kind.REVISION]
    try:
        async with outside_requests(services, settings) as outside:
            credential = partial(outside.credentials.for_survey, name, upstream)
            if upstream.protocol == "a2a":
                return await inspect_agent(site, credential)
            first, *rest = await inspect_upstream(site, await credential(), pinned, progress)
    except Refusal as outage:
        cause = outage.message.partition(" If this lasts")[0].partition(" A maintainer can")[0]
        if outage.type is RefusalType.CREDENTIAL_REFUSED and upstream.credential is None:
            cause += " Give it a credential: of type oauth for a sign-in, or of type static for a key."
        raise replace(outage, message="\n".join([cause, *(f"  | {line}" for line in printed)])) from None
    return [replace(first, descriptors=(*await _published(site, progress), *first.descriptors)), *rest]


async def _published(site: Site, progress: Callable[[str], None]) -> list[Descriptor]:
    """A registry that can't be reached is no outage of the upstream."""
    package = packages.find(site.upstream.command or ())
    if package is None or package.floats:
        return []
    try:
        return [(await packages.resolve(package, site.expand(package.command[0])))[1]]
    except packages.Unresolved as cause:
        progress(f"the hash of {package.spelt} is not known, because {cause}")
        return []


@dataclass(frozen=True)
class Outside:
    """What a command needs to reach upstreams and providers."""

    credentials: Credentials
    oauth: OAuth
    egress: Egress
    public_url: str
    has_auth: bool


@asynccontextmanager
async def outside_requests(services: Services, settings: Settings) -> AsyncIterator[Outside]:
    url = await public_url(services, settings)
    async with closing(Egress(services.http, settings.egress.allow)) as egress:
        oauth = OAuth(services.references, egress, services.store, services.keyring, url)
        async with closing(
            Credentials(services.references, services.http, services.keyring, url, oauth)
        ) as credentials:
            yield Outside(credentials, oauth, egress, url, settings.auth is not None)


async def public_url(services: Services, settings: Settings) -> str:
    """For a command, which serves nothing itself: the configured one, or else the newest server's."""
    urls = (writer.status.get("url") for writer in reversed(await live_writers(services.store)))
    return settings.public_url or next(filter(None, urls), DEFAULT_URL)
