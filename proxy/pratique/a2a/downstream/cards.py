"""The Agent Cards that hosts get.

Each is an approved card, which names the proxy as the agent's address and carries its signature.
"""

import asyncio
from email.utils import formatdate

from pratique.a2a import card, methods
from pratique.core import strictjson
from pratique.core.cache import Cache
from pratique.core.caller import Caller
from pratique.core.descriptors import CARD, Kind
from pratique.core.digests import value_digest
from pratique.core.exchange import ClientContext
from pratique.core.jsonrpc import without
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.gate.gateway import Gateway
from pratique.identity.challenges import token_source
from pratique.keys.keyring import Keyring
from pratique.net.asgi import Exchange

KEYS_PATH = "/.well-known/card-keys.json"
MAX_AGE = 60
"""The seconds for which a host may cache a card. Every call is checked all the same."""
NO_AGENT = "There is no agent of this name."


class ServedCards:
    def __init__(self, gateway: Gateway, keyring: Keyring) -> None:
        self._gateway = gateway
        self._keyring = keyring
        self._signed: Cache[str, tuple[Object, str]] = Cache(256)
        """Each signed copy, with the HTTP date at which it was made."""

    async def pinned_versions(self, name: str, caller: Caller | None) -> list[str]:
        """Return the versions of A2A in which an agent is approved."""
        approved = await self._gateway.approved(name, caller)
        revisions = (key.name for key in approved if key.kind is Kind.REVISION)
        return [revision for revision in revisions if revision in methods.BY_VERSION]

    async def lacks_pushes(self, name: str, caller: Caller) -> bool:
        """Return whether an agent has an approved card, and no such card declares pushes."""
        approved = await self._gateway.approved(name, caller)
        bodies = [each.body for key, each in approved.items() if key.kind is Kind.CARD]
        return bool(bodies) and not any(card.declares(each, "pushNotifications") for each in bodies)

    async def answer(
        self, exchange: Exchange, name: str, caller: Caller | None, public_url: str
    ) -> None:
        """Send an agent's public card.

        A stranger gets the approved copy, and can't make the proxy call the agent or write
        evidence.
        """
        if caller is None:
            approved = (await self._gateway.approved(name, None)).get(CARD)
        else:
            version = max(await self.pinned_versions(name, caller), default=methods.CURRENT)
            client = ClientContext(caller, version)
            offer = await self._gateway.offer(name, methods.GET_CARD, client, Kind.CARD)
            if isinstance(offer, Refusal):
                raise offer
            if why := offer.refused.get(CARD):
                message = f"The card of {name} is {why.slug}. A maintainer can run: pratique review"
                raise Refusal(why, message)
            approved = offer.served.get(CARD)
        if approved is None:
            raise Refusal(RefusalType.NOT_FOUND, NO_AGENT)
        served, made_at = await self.served(approved.body, name, caller, public_url)
        tag = f'W/"{value_digest(without(served, "signatures"))[-32:]}"'
        headers = {
            "etag": tag,
            "last-modified": made_at,
            "cache-control": f"private, max-age={MAX_AGE}",
            "vary": "authorization",
        }
        # A card may return to an earlier form, so a later date does not prove that a copy is fresh.
        known = exchange.headers.get("if-none-match") or exchange.headers.get("if-modified-since")
        if known in (tag, made_at):
            await exchange.respond(304, headers=headers)
        else:
            await exchange.respond(200, strictjson.dumps(served), headers=headers)

    async def served(
        self, approved: Object, name: str, caller: Caller | None, public_url: str
    ) -> tuple[Object, str]:
        """Return the signed copy of a card, which names the proxy, and the date of that copy."""
        url = public_url + methods.ROUTE + name
        auth = self._gateway.release(caller).settings.auth
        sign_in = token_source(auth, url) if auth else None
        copy = card.served(approved, url, await self.pinned_versions(name, caller), sign_in)
        digest = value_digest([copy, url, self._keyring.card_key_id])
        if (signed := self._signed.get(digest)) is None:
            made = await asyncio.to_thread(self._sign, copy, public_url + KEYS_PATH)
            signed = made, formatdate(usegmt=True)
            self._signed.put(digest, signed)
        return signed

    def _sign(self, copy: Object, keys_url: str) -> Object:
        from pratique.a2a import signatures  # It loads the A2A SDK, which takes about a second.

        return signatures.signed(copy, self._keyring, keys_url)
