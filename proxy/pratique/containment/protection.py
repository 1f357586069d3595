"""Refuses a call that names pratique's own files, and reports one that changes a sensitive file."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

from pratique.containment.hazards import SensitiveFiles
from pratique.containment.locations import PATH_MAX, Locator, comparable
from pratique.containment.paths import Mention, PathUse, mentions
from pratique.containment.roots import HostRoots
from pratique.core.batches import Batches
from pratique.core.descriptors import Effect
from pratique.core.exchange import Operation, Target
from pratique.core.refusals import Refusal, RefusalType
from pratique.identity.perimeter import is_loopback_origin
from pratique.workspace.exposure import OWN, STATE, own_files, private_state
from pratique.workspace.folder import Workspace
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import UpstreamSettings

MOST_LOOKUPS = 100_000
"""The most names that one call may have looked up in the file system. A long name counts more."""
MOST_BASES = 4
FEW_PATHS = 8
"""Calls that come together share one trip to a thread, unless they have more paths than this."""
SHARED_TIMEOUT = 0.05

_PRIVATE = (
    "This call names pratique's private state (.pratique), which holds its keys and its records. "
    "No tool may read or change it. Do not retry it in another way."
)
_OWN = (
    "This call would change, move or delete pratique's own files (pratique.yaml, policies or "
    "registry). Only a person may do that. Do not retry it in another way."
)
_TOO_MANY = "This call names too many paths to check. Send them in several calls."
_UNCHECKED = "this has too many values to check whether each is the path of a protected file"


class ProtectedFiles:
    """Holds the places that calls are kept from. Their links are followed only once."""

    def __init__(self, workspace: Workspace) -> None:
        root = self.root = workspace.root
        self._workspace = workspace
        self._private = comparable(private_state(root))
        # The unresolved paths count too, or a link to the workspace could be replaced.
        self._own = tuple(map(comparable, (*own_files(root), *(root / name for name in OWN))))

    @cached_property
    def sensitive(self) -> SensitiveFiles:
        """These take long to find, so a host's start does not wait for them."""
        return SensitiveFiles(self._workspace)

    def refusal(self, path: str, use: PathUse) -> str | None:
        """Return why a path may not be used in this way. The path must be `comparable`."""
        if path.startswith(self._private) or f"/{STATE}/" in path:
            return _PRIVATE
        if use >= PathUse.CHANGE and path.startswith(self._own):
            return _OWN
        parts = (self._private, *self._own)
        if use is PathUse.REMOVE and any(part.startswith(path) for part in parts):
            return _OWN
        return None


class PathCheck:
    """Checks the paths in the calls to one upstream, if that runs on this machine."""

    def __init__(
        self,
        name: str,
        upstream: UpstreamSettings,
        files: ProtectedFiles,
        roots: HostRoots,
        host_folder: Path | None,
    ) -> None:
        self._name = name
        self._files = files
        self._roots = roots
        self._is_local = _is_local(upstream, References(files.root))
        self._locator = Locator(upstream, files.root, host_folder)
        self._batches = Batches(self._examine_each)

    async def check(self, operation: Operation, target: Target) -> list[str]:
        """Return the call's hazards for policy to decide on, or raise a refusal."""
        if not self._is_local or operation.method.inbound:
            return []
        arguments = operation.arguments
        if target.kind == "resource":
            arguments = {**arguments, "path": operation.name}
        found = set(mentions(target.name, arguments, is_read=target.effect is Effect.READ))
        if not found:
            return []
        roots = self._roots.of(self._name, operation.client)
        is_small = len(found) <= FEW_PATHS
        hazards = await self._batches.answer((found, roots), is_small=is_small)
        if isinstance(hazards, Refusal):
            raise hazards
        return hazards

    async def _examine_each(
        self, calls: list[tuple[set[Mention], Sequence[str]]]
    ) -> list[list[str] | Refusal]:
        """A look-up can block, as on a network volume. The calls are then examined one by one."""
        examining = asyncio.to_thread(lambda: [self._outcome(*call) for call in calls])
        try:
            async with asyncio.timeout(SHARED_TIMEOUT if len(calls) > 1 else None):
                return await examining
        except TimeoutError:
            raise Refusal(RefusalType.DEADLINE_EXCEEDED, "A path is slow to look up.") from None

    def _outcome(self, found: set[Mention], roots: Sequence[str]) -> list[str] | Refusal:
        try:
            return self._examine(found, roots)
        except Refusal as refusal:
            return refusal

    def _examine(self, found: set[Mention], roots: Sequence[str]) -> list[str]:
        changed: dict[str, PathUse] = {}
        lookups = 0
        for mention, paths in self._located(found, roots):
            lookups += 1 + sum(path.count("/") + len(path) // 64 for path in paths)
            if lookups > MOST_LOOKUPS and mention.is_certain:
                raise Refusal(RefusalType.TOO_LARGE, _TOO_MANY)
            if lookups > MOST_LOOKUPS:
                return [*self._files.sensitive.hazards(changed), _UNCHECKED]
            # If its folder is not known, a relative path may still have a name that says enough.
            forms = {*paths, *map(os.path.realpath, paths)} or {f"/-/{mention.text[:PATH_MAX]}"}
            for path in sorted(map(comparable, forms)):
                if why := self._files.refusal(path, mention.use):
                    raise Refusal(RefusalType.PROTECTED, why)
                if mention.use >= PathUse.CHANGE:
                    changed[path] = max(mention.use, changed.get(path, PathUse.CHANGE))
        return self._files.sensitive.hazards(changed) if changed else []

    def _located(
        self, found: set[Mention], roots: Sequence[str]
    ) -> Iterator[tuple[Mention, set[str]]]:
        """Yield each mention with the paths that it may mean. The certain ones come first."""
        ordered = sorted(found, key=lambda each: (not each.is_certain, each))
        readings = self._locator.readings
        bases = {*self._locator.bases, *(path for uri in roots for path in readings(uri, ()))}
        named = islice((each.text for each in ordered if each.is_base), MOST_BASES)
        inner = {text: set(readings(text, bases)) for text in named}
        for mention in ordered:
            starts = bases.union(*(each for text, each in inner.items() if text != mention.text))
            yield mention, set(readings(mention.text, starts))


def _is_local(upstream: UpstreamSettings, references: References) -> bool:
    with suppress(MissingSecret, ValueError):
        if upstream.url:
            host = urlsplit(references.expand(upstream.url)).netloc.rpartition("@")[2]
            return is_loopback_origin(f"http://{host}")
    return True
