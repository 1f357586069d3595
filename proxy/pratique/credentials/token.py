"""A token for one caller and one upstream, and the refusals that say why there is none."""

from dataclasses import dataclass, field
from typing import TypeAlias

from pratique.core.refusals import Refusal, RefusalType

Scopes: TypeAlias = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Token:
    value: str = field(repr=False)
    expires_at: float
    scopes: Scopes = ()
    """The scopes that were requested for it."""


def refused(name: str, cause: str) -> Refusal:
    """Return a refusal that retrying won't cure. `cause` has no secret and no provider's words."""
    return Refusal(RefusalType.CREDENTIAL_REFUSED, f"There is no credential for {name}: {cause}.")


def unavailable(name: str, cause: str) -> Refusal:
    """Return a refusal that may pass, such as one for a provider's outage."""
    return Refusal(
        RefusalType.CREDENTIAL_UNAVAILABLE, f"The credential for {name} is unavailable: {cause}."
    )
