"""An agent's card: fetched, verified, and turned into a survey."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from pratique.a2a import card as cards
from pratique.a2a.card import Interface
from pratique.core import strictjson
from pratique.core.descriptors import CARD, Descriptor, Key, Kind, Survey
from pratique.core.jsonrpc import without
from pratique.core.masking import scrub
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import Shared
from pratique.credentials import static
from pratique.net.egress import same_origin
from pratique.net.http import Unreachable
from pratique.workspace.access import StaticCredential
from pratique.workspace.references import MissingSecret
from pratique.workspace.site import Site

MAX_CARD = 1 << 20


@dataclass
class _Fetched:
    descriptor: Descriptor
    at: float
    surveys: dict[str, Survey] = field(default_factory=dict)


class Cards:
    """The public card is the same for all, so it is fetched without any caller's credential."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._last: _Fetched | None = None
        self._fetching: Shared[None, _Fetched] = Shared()

    async def current(self, max_age: float) -> Descriptor:
        return (await self._recent(max_age)).descriptor

    async def survey(self, version: str, max_age: float) -> Survey:
        fetched = await self._recent(max_age)
        if version not in fetched.surveys:
            is_offered = any(each.version == version for each in cards.interfaces(fetched.descriptor.body))
            revision = (Descriptor(Kind.REVISION, version, {}),) if is_offered else ()
            fetched.surveys[version] = Survey(version, (*revision, fetched.descriptor), kind=Kind.CARD)
        return fetched.surveys[version]

    async def verified(self, key: Key, card: Object) -> Descriptor:
        """The card as it is pinned. A forged one is no finding, because nobody should be asked to approve it."""
        if (key_set := await self._key_set()) is not None:
            try:
                is_signed = await asyncio.to_thread(_is_signed, card, key_set)
            except ValueError:
                raise self._site.unavailable("the keys for its card are not a JSON Web Key Set") from None
            if not is_signed:
                cause = f"The card of {self._site.name} is not signed by any of its configured keys"
                raise Refusal(RefusalType.QUARANTINED, f"{cause}, so it is quarantined. A maintainer can check them.")
        return Descriptor(*key, without(card, "signatures"))

    def interface(self, card: Object, version: str) -> Interface:
        """A card can't send the proxy, and its credential, to a place that the operator didn't name."""
        site = self._site
        offered = [each for each in cards.interfaces(card) if each.version == version]
        if not offered:
            raise Refusal(RefusalType.UNSUPPORTED, f"{site.name} does not offer A2A {version}.")
        origins = (site.expand(site.upstream.url or "").lower(), *site.upstream.agent.origins)
        for each in offered:
            if any(same_origin(each.url.lower(), origin) for origin in origins):
                return each
        setting = f"upstreams.{site.name}.agent.origins"
        raise site.unavailable(f"its card puts its endpoint at another origin, which {setting} does not list")

    async def close(self) -> None:
        await self._fetching.close()

    async def _recent(self, max_age: float) -> _Fetched:
        if self._last and time.monotonic() - self._last.at < max_age:
            return self._last
        return await self._fetching.run(None, self._fetch)

    async def _fetch(self) -> _Fetched:
        site, began, last = self._site, time.monotonic(), self._last
        own = site.upstream.credential if isinstance(site.upstream.credential, StaticCredential) else None
        try:
            credential = static.expand(
                site.name, site.upstream, site.upstream.survey_credential or own, site.references
            )
        except MissingSecret as missing:
            raise site.unavailable(str(missing)) from None
        url = site.expand(site.upstream.url or "")
        url = url if url.partition("?")[0].endswith(".json") else url.removesuffix("/") + cards.PATH
        try:
            card = strictjson.loads(await self._get("its card", url, credential.headers))
        except strictjson.MalformedJson:
            card = None
        if not isinstance(card, dict) or not isinstance(card.get("name"), str):
            raise site.unavailable("what it serves as its card is not an Agent Card in strict JSON")
        self._last = None
        descriptor = Descriptor(*CARD, scrub((await self.verified(CARD, card)).body, credential.secrets))
        is_same = last is not None and last.descriptor.digest == descriptor.digest
        self._last = _Fetched(last.descriptor, began, last.surveys) if last and is_same else _Fetched(descriptor, began)
        return self._last

    async def _key_set(self) -> str | None:
        site, agent = self._site, self._site.upstream.agent
        if agent.keys_url is not None:
            return (await self._get("its keys", site.expand(agent.keys_url), {})).decode(errors="replace")
        return None if agent.keys is None else site.expand(agent.keys)

    async def _get(self, what: str, url: str, headers: Mapping[str, str]) -> bytes:
        try:
            headers = {**headers, "accept": "application/json"}
            answer = await self._site.http.fetch("GET", url, headers=headers, limit=MAX_CARD)
        except Unreachable as failure:
            raise self._site.unavailable(f"{what} can't be fetched, because {failure}") from None
        if answer.status != 200:
            raise self._site.unavailable(f"the request for {what} got HTTP {answer.status}")
        return answer.body


def _is_signed(card: Object, key_set: str) -> bool:
    from pratique.a2a import signatures

    return signatures.is_signed(card, key_set)
