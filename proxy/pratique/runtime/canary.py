"""Tries a candidate release on a share of the callers, or in shadow, and judges how it does."""

import logging
import time
from contextlib import suppress
from functools import partial

from pratique.core import strictjson
from pratique.core.caller import Caller
from pratique.core.descriptors import CARD, Key, Kind
from pratique.core.digests import value_digest
from pratique.core.exchange import Decision
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet
from pratique.credentials.wanted import audience
from pratique.releases import publications
from pratique.releases.publications import Canary
from pratique.releases.tallies import CANDIDATE, SHADOW, STABLE, Tally
from pratique.runtime.building import LoadedRelease
from pratique.runtime.services import Services
from pratique.store.releases import put_tally, total_tally
from pratique.workspace.problems import BrokenWorkspace

JUDGE_EVERY = 1.0
MAX_IN_SHADOW = 64
MAX_DIFFERENCES = 500

log = logging.getLogger(__name__)


class CanaryRun:
    def __init__(
        self, services: Services, sequence: int, canary: Canary, candidate: LoadedRelease
    ) -> None:
        self.canary = canary
        self.candidate = candidate
        self.is_halted = False
        self._services = services
        self._sequence = sequence
        self._tally = Tally()
        self._shared = 0
        self._judged_at = 0.0
        self._shadows = TaskSet()

    def takes(self, caller: Caller) -> bool:
        """Return whether the candidate serves a caller.

        Every replica gives the same answer, and a larger share keeps all the callers of a smaller
        one.
        """
        who = [caller.issuer, caller.tenant] if self.canary.by == "tenant" else caller.key
        return (
            int(value_digest([self.canary.release, who])[-8:], 16)
            < self.canary.percent / 100 * 2**32
        )

    def ended(self, record: Object, policy_input: bytes | None) -> None:
        if self.canary.percent:
            self._tally.add(
                CANDIDATE if record["release"] == self.canary.release else STABLE, record
            )
        elif policy_input and len(self._shadows) < MAX_IN_SHADOW:
            self._shadows.start(self._compare(record, policy_input))
        elif policy_input:
            self._tally.counts[f"{SHADOW} skipped"] += 1

    async def has_failed(self) -> bool:
        """Share this server's counts, and return whether all servers' counts fail the canary."""
        counts, services = self._tally.counts, self._services
        if (
            self.is_halted
            or counts.total() == self._shared
            or time.monotonic() - self._judged_at < JUDGE_EVERY
        ):
            return self.is_halted
        self._judged_at, shared = time.monotonic(), counts.total()
        await services.store.write(
            partial(put_tally, self._sequence, services.ledger.writer_id, dict(counts))
        )
        self._shared = shared
        total = Tally(await services.store.read(partial(total_tally, self._sequence)))
        if reason := total.failure(self.canary):
            log.warning("the canary is rolled back, because %s", reason)
            act = {
                "act": "halt-canary",
                "by": "pratique",
                "release": self.canary.release,
                "reason": reason,
            }
            halt = partial(publications.halt, self._sequence, reason)
            with suppress(BrokenWorkspace):  # Another server was first.
                await services.ledger.act(act, halt)
            self.is_halted = True
        return self.is_halted

    async def _compare(self, record: Object, policy_input: bytes) -> None:
        document = strictjson.loads(policy_input)
        before, after, counts = (
            Decision(**record["decision"]).verdict,
            await self._verdict(document),
            self._tally.counts,
        )
        counts[f"{SHADOW} compared"] += 1
        if before != after:
            name = document["target"]["name"] if document["target"]["digest"] else record["method"]
            what = f"{record['upstream']} {name}" if len(counts) < MAX_DIFFERENCES else "others"
            counts[f"{SHADOW} {what}: {before} to {after}"] += 1

    async def _verdict(self, document: Object) -> str:
        """Return what the candidate's pins and policy would have decided."""
        release, name, target = (
            self.candidate.release,
            document["upstream"]["name"],
            document["target"],
        )
        upstream = release.settings.upstreams.get(name)
        if upstream is None:
            return "unapproved"
        document["upstream"] |= {"labels": upstream.labels, "audience": audience(upstream)}
        if target["digest"]:
            pins = release.registry[name]
            likely = pins.get(Key(Kind.TOOL, target["name"])) or pins.get(CARD)
            pin = next(
                (
                    each
                    for each in (likely, *pins.values())
                    if each and target["digest"] in each.forms
                ),
                None,
            )
            if pin is None:
                return "unapproved"
            invokes = document["method"] in ("tools/call", "SendMessage", "SendStreamingMessage")
            target |= {"labels": pin.labels, "effect": pin.effect if invokes else target["effect"]}
        try:
            return (await self.candidate.policy.decide_on(strictjson.dumps(document))).verdict
        except Refusal as refusal:
            return refusal.type.slug
