"""A token for one caller and one upstream, and the refusals that stand in for it."""

from dataclasses import dataclass, field

from pratique.core.refusals import Refusal, RefusalType


@dataclass(frozen=True, slots=True)
class Token:
    value: str = field(repr=False)
    expires_at: float


def refused(name: str, cause: str) -> Refusal:
    """Somebody has to change something. `cause` holds no secret and none of the provider's words."""
    return Refusal(RefusalType.CREDENTIAL_REFUSED, f"There is no credential for {name}: {cause}.")


def unavailable(name: str, cause: str) -> Refusal:
    return Refusal(RefusalType.CREDENTIAL_UNAVAILABLE, f"The credential for {name} is unavailable: {cause}.")
