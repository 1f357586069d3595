"""Finds secrets in the arguments of a call that reaches the outside."""

import re
from collections.abc import Iterator

from pratique.core import strictjson
from pratique.core.detectors import BUILT_IN
from pratique.core.strictjson import Object
from pratique.core.tasks import one_pass
from pratique.credentials.held import HeldSecrets

_PAGE_TOKEN = re.compile(r"(?i)page[ _-]?token\W*\Z")


async def secret_hazards(arguments: Object, held: HeldSecrets) -> list[str]:
    """Return a sentence for each kind of secret. None of them quotes the secret."""
    encoded = strictjson.dumps(arguments)
    hazards = ["this carries a secret that pratique holds"] if held.found_in(encoded) else []
    for place in await one_pass(len(encoded), lambda: list(_places(arguments))):
        hazards.append(f"the argument {place[:100]} holds what looks like a secret")
    return sorted(set(hazards))[:20]


def _places(arguments: Object) -> Iterator[str]:
    for path, text in strictjson.texts(arguments):
        # Without a digit it is more likely prose or code, as in "Bearer authentication".
        # A page token is no secret either.
        if any(
            re.search(r"\d", text[start:end])
            and not _PAGE_TOKEN.search(text, max(start - 24, 0), start)
            for start, end, _ in BUILT_IN["secrets"].find(text)
        ):
            yield BUILT_IN["secrets"](str(path[0]))
