"""Stops concurrent decisions about a form from overwriting each other.

A form's version is a digest of all that people have decided about it. A decision names the version
that its author saw, and is refused if the form has another by now.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from pratique.core.descriptors import Descriptor, Pin
from pratique.core.digests import value_digest
from pratique.core.errors import UsageError
from pratique.manage.review.reviews import Review
from pratique.registry.compare import form_of
from pratique.workspace.files import locked
from pratique.workspace.folder import Workspace


def version_of(form: Descriptor, pin: Pin | None, closed: str | None) -> str:
    """Return the form's version. `closed` is "rejected", "revoked" or None."""
    decided = pin and [pin.effect, sorted(set(pin.labels)), sorted(pin.forms)]
    return value_digest([form.kind, form.name, form.digest, decided, closed])[-32:]


def require_version(review: Review, form: Descriptor, seen: str) -> None:
    closed = {entry.form: entry.closed for entry in review.entries}
    if seen != version_of(form, review.pins.get(form.key), closed.get(form_of(form))):
        raise overtaken(review.upstream)


def overtaken(upstream: str) -> UsageError:
    """Return the error for a decision whose author saw an outdated version."""
    return UsageError(
        f"Somebody changed the approvals of {upstream} meanwhile, so nothing was done. "
        "Look at them as they are now, and decide again."
    )


@asynccontextmanager
async def deciding(workspace: Workspace, upstream: str) -> AsyncIterator[None]:
    """Lock an upstream's findings, so that no decision comes between another's check and write."""
    with ExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, locked(workspace, f"findings/{upstream}"))
        yield
