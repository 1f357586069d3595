"""The cards that hosts get. Each is an approved one, pointed at the proxy and signed by it."""

import asyncio

from pratique.a2a import card as cards
from pratique.a2a.methods import BY_VERSION, ROUTE
from pratique.core.cache import Cache
from pratique.core.descriptors import Kind
from pratique.core.digests import value_digest
from pratique.core.strictjson import Object
from pratique.gate.gate import Gate
from pratique.identity.challenges import metadata_url
from pratique.keys.keyring import Keyring

KEYS_PATH = "/.well-known/card-keys.json"


async def pinned_versions(gate: Gate) -> list[str]:
    return [key.name for key in await gate.approved() if key.kind is Kind.REVISION and key.name in BY_VERSION]


class ServedCards:
    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._signed: Cache[str, Object] = Cache(256)

    async def served(self, card: Object, gate: Gate, public_url: str) -> Object:
        url = public_url + ROUTE + gate.parts.name
        sign_in = metadata_url(url) if gate.parts.release.settings.auth else None
        copy = cards.served(card, url, await pinned_versions(gate), sign_in)
        digest = value_digest([copy, url, self._keyring.card_key_id])
        signed = self._signed.get(digest) or await asyncio.to_thread(self._sign, copy, public_url + KEYS_PATH)
        self._signed.put(digest, signed)
        return signed

    def _sign(self, card: Object, keys_url: str) -> Object:
        from pratique.a2a import signatures

        return signatures.signed(card, self._keyring, keys_url)
