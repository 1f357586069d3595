"""Tells which forms any process has found at an upstream, without asking that upstream."""

from pratique.core.cache import Recent
from pratique.registry.findings import Finding, Findings
from pratique.store.findings import tallies


class FoundForms:
    """Caches each upstream's findings.

    An upstream's findings are read again only when their number or their newest has changed.
    """

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._tallies = Recent(lambda: findings.store.read(tallies))
        self._read: dict[str, tuple[tuple[int, str], tuple[Finding, ...]]] = {}

    async def of(self, upstream: str) -> tuple[Finding, ...]:
        """Return the waiting and the rejected findings, as one object until they change."""
        if (tally := (await self._tallies.value()).get(upstream)) is None:
            return ()
        if upstream not in self._read or self._read[upstream][0] != tally:
            waiting = await self._findings.waiting(upstream)
            self._read[upstream] = tally, (*waiting, *await self._findings.rejected(upstream))
        return self._read[upstream][1]
