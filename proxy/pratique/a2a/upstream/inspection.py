"""Fetches an agent's card, extended card and versions, for a maintainer to review."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from pratique.a2a import card, methods
from pratique.a2a.upstream.cards import Cards
from pratique.a2a.upstream.transport import AgentTransport, Failed
from pratique.core.descriptors import EXTENDED_CARD, Descriptor, Kind, Survey
from pratique.core.exchange import Credential, Unknown
from pratique.core.masking import scrub
from pratique.core.refusals import Refusal
from pratique.workspace.context import UpstreamContext


async def inspect_agent(
    context: UpstreamContext, credential: Callable[[], Awaitable[Credential]]
) -> list[Survey]:
    """Return an agent's surveys.

    If the extended card can't be fetched now, it becomes a finding when a host first asks for it.
    """
    cards = Cards(context)
    public = (await cards.recent(0)).descriptor
    offered = {each.version for each in card.interfaces(public.body)}
    if not offered:
        raise context.unavailable(
            "its card offers neither A2A 1.0 over JSON-RPC or HTTP+JSON, nor 0.3 over JSON-RPC"
        )
    has_extended = card.declares(public.body, "extendedAgentCard")
    surveys = []
    for version in sorted(offered, reverse=True):
        interface = cards.interface(public.body, version)
        found = [Descriptor(Kind.REVISION, version, {}), public]
        if has_extended or public.body.get("supportsAuthenticatedExtendedCard") is True:
            with suppress(Failed, Unknown, Refusal):
                given = await credential()
                transport = AgentTransport(context, interface, given.headers, lambda _: None)
                body = await transport.ask(methods.EXTENDED_CARD, {})
                extended = await cards.verified(EXTENDED_CARD, body)
                found.append(Descriptor(*EXTENDED_CARD, scrub(extended.body, given.secrets)))
        surveys.append(Survey(version, tuple(found), kind=Kind.CARD))
    return surveys
