"""Checks an upstream's package against its pin, before each start of its process."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from pratique.core.descriptors import Descriptor
from pratique.core.refusals import Refusal, RefusalType
from pratique.registry.compare import is_revoked
from pratique.registry.revocations import Revocations
from pratique.runtime import installed
from pratique.runtime.installers import Mismatch, can_install, program
from pratique.runtime.launchers import Package, find
from pratique.runtime.packages import Launch, Unresolved, resolve
from pratique.workspace.context import UpstreamContext

LOOKUP_TIMEOUT = 5.0
"""Seconds for which a start waits to hear from a registry that it can do without."""


@dataclass(frozen=True)
class PackageCheck:
    """Each method returns the command to start, or None if the configured one is started."""

    launch: Launch
    revocations: Revocations
    report: Callable[[Descriptor], Awaitable[None]]
    """Stores a finding."""

    async def for_host(self, context: UpstreamContext) -> list[str] | None:
        package = find(self.launch.command)
        if package is None:
            return None
        revoked = await self.revocations.current(context.name)
        forms = [each for each in self.launch.approved if not is_revoked(each.descriptor, revoked)]
        if not forms and any(package.is_pinned_by(key) for key, _ in revoked):
            raise _refusal(RefusalType.REVOKED, context, package, "had its approval revoked")
        return await self._check(context, replace(self.launch, approved=forms), is_review=False)

    async def for_review(self, context: UpstreamContext) -> list[str] | None:
        return await self._check(context, self.launch, is_review=True)

    async def _check(
        self, context: UpstreamContext, launch: Launch, *, is_review: bool
    ) -> list[str] | None:
        package = find(launch.command)
        # A container engine checks the digest in the command by itself.
        if package is None or package.registry == "container" or not launch.approved:
            return None
        launch = replace(launch, context=context)
        # A sandbox begins empty at each start, so nothing that it installs is kept.
        if context.upstream.sandbox or not can_install(package):
            found = await _other_than_pinned(context, package, launch)
            if found is None:
                return None
        else:
            try:
                return await _installed_command(context, package, launch, is_review=is_review)
            except Mismatch as mismatch:
                found = mismatch.found
            except (Unresolved, OSError, ValueError) as cause:
                context.output(str(cause))
                raise context.unavailable(f"{package.spec} could not be installed") from None
        await self.report(found)
        why = "differs from its pinned hash, so it was not started"
        raise _refusal(RefusalType.QUARANTINED, context, package, why)


async def _installed_command(
    context: UpstreamContext, package: Package, launch: Launch, *, is_review: bool
) -> list[str]:
    """Return the command that starts the checked installation, with no launcher or network."""
    get = installed.checked if is_review else installed.in_use
    programs, words = program(package, (await get(package, launch, context.output)).root)
    path = [str(programs), launch.environment.get("PATH", os.defpath)]
    # A launcher that is named by its path may have the only `node` beside it.
    if os.path.isabs(launcher := context.expand(launch.command[0])):
        path.append(os.path.dirname(launcher))
    return ["/usr/bin/env", f"PATH={os.pathsep.join(path)}", *map(context.expand, words)]


async def _other_than_pinned(
    context: UpstreamContext, package: Package, launch: Launch
) -> Descriptor | None:
    """Return what the registry publishes now, if it answers and that is not approved."""
    try:
        async with asyncio.timeout(LOOKUP_TIMEOUT):
            _, published = await resolve(package, launch)
    except (Unresolved, TimeoutError) as failure:
        cause = str(failure) or "its registry is slow to answer"
        context.output(f"{package.spec} is started unchecked, because {cause}")
        return None
    return None if launch.approves(published) else published


def _refusal(kind: RefusalType, context: UpstreamContext, package: Package, why: str) -> Refusal:
    advice = f"A maintainer can run: pratique review {context.name}"
    return Refusal(kind, f"The package {package.spec} of {context.name} {why}. {advice}")
