"""A whole survey for a maintainer: the card, the extended card, and each version that can be relayed."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from pratique.a2a import card, methods
from pratique.a2a.back.cards import Cards
from pratique.a2a.back.wire import Failed, Wire
from pratique.core.descriptors import EXTENDED_CARD, Descriptor, Kind, Survey
from pratique.core.exchange import Credential, Unknown
from pratique.core.jsonrpc import member
from pratique.core.masking import scrub
from pratique.core.refusals import Refusal
from pratique.workspace.site import Site


async def inspect_agent(site: Site, credential: Callable[[], Awaitable[Credential]]) -> list[Survey]:
    """An extended card that can't be had now becomes a finding when a host first asks for it."""
    cards = Cards(site)
    public = await cards.current(0)
    offered = {each.version for each in card.interfaces(public.body)}
    if not offered:
        raise site.unavailable("its card offers neither A2A 1.0 over JSON-RPC or HTTP+JSON, nor 0.3 over JSON-RPC")
    has_extended = member(public.body, "capabilities").get("extendedAgentCard") is True
    surveys = []
    for version in sorted(offered, reverse=True):
        interface = cards.interface(public.body, version)
        found = [Descriptor(Kind.REVISION, version, {}), public]
        if has_extended or public.body.get("supportsAuthenticatedExtendedCard") is True:
            with suppress(Failed, Unknown, Refusal):
                given = await credential()
                body = await Wire(site, interface, given.headers, lambda: None).ask(methods.EXTENDED_CARD, {})
                found.append(
                    Descriptor(*EXTENDED_CARD, scrub((await cards.verified(EXTENDED_CARD, body)).body, given.secrets))
                )
        surveys.append(Survey(version, tuple(found), kind=Kind.CARD))
    return surveys
