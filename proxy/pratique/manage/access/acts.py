"""Records management actions in the evidence, under the name of the person who took them."""

import getpass
import os

from pratique.core.strictjson import Object
from pratique.runtime.services import Services


def local_person() -> str:
    """Return the operating system's name for the current user.

    The name proves nothing, since anybody who can write to the workspace may approve.
    """
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


async def record_act(
    services: Services, act: str, by: str, upstream: str, descriptors: list[Object]
) -> None:
    """Record that a person did `act` to these descriptors of an upstream."""
    body = {"act": act, "by": by, "upstream": upstream, "descriptors": descriptors}
    await services.ledger.act(body)
