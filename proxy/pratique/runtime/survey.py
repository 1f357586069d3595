"""Discovers what an upstream offers, on behalf of a maintainer and outside any caller's request."""

from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from pratique.a2a.upstream.inspection import inspect_agent
from pratique.core.descriptors import Descriptor, Kind, Survey
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import closing
from pratique.core.text import one_line
from pratique.credentials.credentials import Credentials
from pratique.credentials.oauth import OAuth
from pratique.mcp.upstream.inspection import inspect_upstream
from pratique.net.egress import Egress
from pratique.runtime import packages
from pratique.runtime.package_check import PackageCheck
from pratique.runtime.services import Services
from pratique.store.writers import live_writers
from pratique.workspace.context import UpstreamContext
from pratique.workspace.release import Release
from pratique.workspace.settings import DEFAULT_URL, Settings

LAST_LINES = 8
SURVEYS_AT_ONCE = 4


async def survey_upstream(
    services: Services,
    release: Release,
    name: str,
    progress: Callable[[str], None],
    *,
    as_host: bool = False,
) -> list[Survey]:
    """Return what the upstream offers under each protocol revision.

    An outage raises a refusal that quotes the process's last output, since only a maintainer reads
    it. With `as_host`, a package is checked and started as for a host, and no hash is looked up.
    """
    settings = release.settings
    upstream = settings.upstreams[name]
    printed: deque[str] = deque(maxlen=LAST_LINES)

    def on_output(line: str) -> None:
        if line.strip():
            printed.append(one_line(line))
            progress(line)

    async def report(package: Descriptor) -> None:
        await services.findings.add(name, upstream.origin, [package])

    launch = packages.Launch.of(upstream, services.references, release.registry[name])
    published = [] if as_host else await _published(launch, progress)
    if published and not launch.approved:
        launch = launch.assuming(published[0])
    check = PackageCheck(launch, services.revocations, report)
    root = services.workspace.root
    context = UpstreamContext(
        name,
        upstream,
        settings.limits,
        services.references,
        services.http,
        root,
        on_output=on_output,
        check_package=check.for_host if as_host else check.for_review,
    )
    pinned = [key.name for key in release.registry[name] if key.kind is Kind.REVISION]
    try:
        async with outbound_clients(services, settings) as clients:
            credential = partial(clients.credentials.for_survey, name, upstream)
            if upstream.protocol == "a2a":
                return await inspect_agent(context, credential)
            first, *rest = await inspect_upstream(context, await credential(), pinned, progress)
    except Refusal as outage:
        cause = outage.message.partition(" If this lasts")[0].partition(" A maintainer can")[0]
        if outage.type is RefusalType.CREDENTIAL_REFUSED and upstream.credential is None:
            cause += (
                " Give it a credential: of type oauth for a sign-in, or of type static for a key."
            )
        raise replace(
            outage, message="\n".join([cause, *(f"  | {line}" for line in printed)])
        ) from None
    return [replace(first, descriptors=(*published, *first.descriptors)), *rest]


async def _published(launch: packages.Launch, progress: Callable[[str], None]) -> list[Descriptor]:
    """Return the descriptor of the upstream's package, with the hashes from its registry.

    An unreachable registry gives no descriptor, and does not count as an outage of the upstream.
    """
    package = launch.package
    if package is None or package.floats:
        return []
    try:
        return [(await packages.resolve(package, launch))[1]]
    except packages.Unresolved as cause:
        progress(f"the hash of {package.spec} is not known, because {cause}")
        return []


@dataclass(frozen=True)
class OutboundClients:
    """Holds the clients that a command needs to reach upstreams and identity providers."""

    credentials: Credentials
    oauth: OAuth
    egress: Egress
    public_url: str
    has_auth: bool


@asynccontextmanager
async def outbound_clients(
    services: Services, settings: Settings
) -> AsyncIterator[OutboundClients]:
    url = await public_url(services, settings)
    async with closing(Egress(services.http, settings.egress.allow)) as egress:
        oauth = OAuth(services.references, egress, services.store, services.keyring, url)
        async with closing(
            Credentials(services.references, services.http, services.keyring, url, oauth)
        ) as credentials:
            yield OutboundClients(credentials, oauth, egress, url, settings.auth is not None)


async def public_url(services: Services, settings: Settings) -> str:
    """Return the configured public URL, or else the newest server's, since a command has none."""
    urls = (
        writer.status.get("url")
        for writer in reversed(await live_writers(services.store, services.proofs))
    )
    return settings.public_url or next(filter(None, urls), DEFAULT_URL)
