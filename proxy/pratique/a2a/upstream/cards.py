"""Fetches and verifies an agent's card, and turns it into a survey."""

import asyncio
import time
from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from pratique.a2a import card as cards
from pratique.a2a.card import Interface
from pratique.core import strictjson
from pratique.core.descriptors import CARD, Descriptor, Key, Kind, Survey
from pratique.core.jsonrpc import member, without
from pratique.core.masking import scrub
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import SingleFlight
from pratique.credentials import static
from pratique.net.egress import same_origin
from pratique.net.http import Unreachable
from pratique.workspace.access import StaticCredentialSettings
from pratique.workspace.context import UpstreamContext
from pratique.workspace.references import MissingSecret

MAX_CARD = 1 << 20


@dataclass
class _Fetched:
    descriptor: Descriptor
    at: float
    surveys: dict[str, Survey] = field(default_factory=dict)


class Cards:
    """Caches an agent's public card, which is fetched without any caller's credential."""

    def __init__(self, context: UpstreamContext) -> None:
        self._context = context
        self._last: _Fetched | None = None
        self._fetching: SingleFlight[None, _Fetched] = SingleFlight()

    async def survey(self, version: str, max_age: float) -> Survey:
        fetched = await self.recent(max_age)
        if version not in fetched.surveys:
            is_offered = any(
                each.version == version for each in cards.interfaces(fetched.descriptor.body)
            )
            revision = (Descriptor(Kind.REVISION, version, {}),) if is_offered else ()
            fetched.surveys[version] = Survey(
                version, (*revision, fetched.descriptor), kind=Kind.CARD
            )
        return fetched.surveys[version]

    async def verified(self, key: Key, card: Object) -> Descriptor:
        """Return the card as a descriptor, after checking its signature.

        A forged card is an error and not a finding, because nobody should be asked to approve it.
        """
        if (key_set := await self._key_set()) is not None:
            try:
                is_signed = await asyncio.to_thread(_is_signed, card, key_set)
            except ValueError:
                raise self._context.unavailable(
                    "the keys for its card are not a JSON Web Key Set"
                ) from None
            if not is_signed:
                cause = (
                    f"The card of {self._context.name} is not signed by any of its configured keys"
                )
                raise Refusal(
                    RefusalType.QUARANTINED,
                    f"{cause}, so it is quarantined. A maintainer can check them.",
                )
        return Descriptor(*key, without(card, "signatures"))

    def interface(self, card: Object, version: str) -> Interface:
        """Return the interface to call, which must be at an origin that the operator named.

        Otherwise a card could send the proxy, and its credential, anywhere.
        """
        context = self._context
        offered = [each for each in cards.interfaces(card) if each.version == version]
        if not offered:
            raise Refusal(RefusalType.UNSUPPORTED, f"{context.name} does not offer A2A {version}.")
        origins = (
            context.expand(context.upstream.url or "").lower(),
            *context.upstream.agent.origins,
        )
        for each in offered:
            if any(same_origin(each.url.lower(), origin) for origin in origins):
                return each
        setting = f"upstreams.{context.name}.agent.origins"
        raise context.unavailable(
            f"its card puts its endpoint at another origin, which {setting} does not list"
        )

    async def close(self) -> None:
        await self._fetching.close()

    async def recent(self, max_age: float) -> _Fetched:
        if self._last and time.monotonic() - self._last.at < max_age:
            return self._last
        return await self._fetching.run(None, self._fetch)

    async def _fetch(self) -> _Fetched:
        context, began, last = self._context, time.monotonic(), self._last
        own = (
            context.upstream.credential
            if isinstance(context.upstream.credential, StaticCredentialSettings)
            else None
        )
        try:
            credential = static.expand(
                context.name,
                context.upstream,
                context.upstream.survey_credential or own,
                context.references,
            )
        except MissingSecret as missing:
            raise context.unavailable(str(missing)) from None
        card = await self._find(context.expand(context.upstream.url or ""), credential.headers)
        self._last = None
        descriptor = Descriptor(
            *CARD, scrub((await self.verified(CARD, card)).body, credential.secrets)
        )
        is_same = last is not None and last.descriptor.digest == descriptor.digest
        self._last = (
            _Fetched(last.descriptor, began, last.surveys)
            if last and is_same
            else _Fetched(descriptor, began)
        )
        return self._last

    async def _find(self, url: str, headers: Mapping[str, str]) -> Object:
        """Return the card at the well-known path below `url`, or else the one at `url` itself."""
        well_known = url.removesuffix("/") + cards.PATH
        statuses = []
        for place in [url] if url.partition("?")[0].endswith(".json") else [well_known, url]:
            status, body = await self._get("its card", place, headers)
            statuses.append(status)
            with suppress(strictjson.MalformedJson):
                card = strictjson.loads(body.removeprefix(BOM_UTF8), strictjson.MAX_RESULT_VALUES)
                if status == 200 and isinstance(member(card).get("name"), str):
                    return member(card)
        if statuses[0] != 200:
            raise self._context.unavailable(f"the request for its card got HTTP {statuses[0]}")
        raise self._context.unavailable(
            "what it serves as its card is not an Agent Card in strict JSON"
        )

    async def _key_set(self) -> str | None:
        context, agent = self._context, self._context.upstream.agent
        if agent.keys_url is not None:
            status, body = await self._get("its keys", context.expand(agent.keys_url), {})
            if status != 200:
                raise context.unavailable(f"the request for its keys got HTTP {status}")
            return body.decode(errors="replace")
        return None if agent.keys is None else context.expand(agent.keys)

    async def _get(self, what: str, url: str, headers: Mapping[str, str]) -> tuple[int, bytes]:
        try:
            headers = {**headers, "accept": "application/json"}
            answer = await self._context.http.fetch("GET", url, headers=headers, limit=MAX_CARD)
        except Unreachable as failure:
            raise self._context.unavailable(f"{what} can't be fetched, because {failure}") from None
        return answer.status, answer.body


def _is_signed(card: Object, key_set: str) -> bool:
    # Imported here because the A2A SDK is slow to load, and most agents have no signing keys.
    from pratique.a2a import signatures

    return signatures.is_signed(card, key_set)
