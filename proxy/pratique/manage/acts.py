"""Management acts go into the evidence, under the name of the person."""

import getpass
import os
from collections.abc import Iterable

from pratique.core.descriptors import Descriptor
from pratique.core.strictjson import Object
from pratique.runtime.services import Services


def local_person() -> str:
    """Who is at this keyboard. It is a name and no proof: whoever can write the workspace may approve."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


async def record_act(services: Services, act: str, by: str, upstream: str, descriptors: list[Object]) -> None:
    body = {"act": act, "by": by, "upstream": upstream, "descriptors": descriptors}
    await services.ledger.act(body)


def mention(descriptor: Descriptor) -> Object:
    """Names one form without quoting it."""
    return {"kind": descriptor.kind, "name": descriptor.name, "digest": descriptor.digest}


def mentions(descriptors: Iterable[Descriptor]) -> list[Object]:
    return [mention(descriptor) for descriptor in descriptors]
