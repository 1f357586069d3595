"""Issues and checks the secrets that let a person into the console.

A pass is a one-time link, a browser's session, or a token for the API.
"""

import secrets
import time
from enum import IntEnum
from functools import partial
from typing import Literal, TypeAlias

from pratique.core.digests import bytes_digest
from pratique.core.strictjson import Object
from pratique.manage.access.acts import local_person
from pratique.runtime.services import Services
from pratique.store import passes as table
from pratique.store.transactions import Transaction

PassKind: TypeAlias = Literal["link", "session", "token"]

LIFETIME = 8 * 3600
ENTER = "/enter"


class Role(IntEnum):
    """Each role may do all that the lower ones may. `access.py` says to which calls."""

    VIEWER = 1
    APPROVER = 2
    MAINTAINER = 3


async def issue(
    services: Services, kind: PassKind, holder: Object, lifetime: float = LIFETIME
) -> str:
    """Return a new secret, of which the store keeps only the digest.

    `holder` has a `name`, and a `role`, the `caller` who signed in, or the `session` it is for.
    """
    secret = f"prm_{secrets.token_hex(24)}"

    def keep(tx: Transaction) -> None:
        table.add(tx, services.proofs, _id(secret), kind, holder, time.time() + lifetime)

    if kind == "link":
        await services.store.write(keep)
    else:
        act = {"act": f"console-{kind}", "by": holder["name"], "role": holder.get("role")}
        await services.ledger.act(act, keep)
    return secret


async def new_link(services: Services, url: str, page: str = "/") -> str:
    """Return a one-time link that signs the workspace's owner in as a maintainer, at `page`."""
    holder = {"name": local_person(), "role": Role.MAINTAINER.name, "page": page}
    code = await issue(services, "link", holder)
    return f"{url}{ENTER}?code={code}"


async def personal_token(services: Services, name: str, session: str) -> str:
    """Return an API token that acts as the holder of a session, and ends with that session."""
    return await issue(services, "token", {"name": name, "session": _id(session)})


async def holder_of(
    services: Services, kind: PassKind, secret: str, *, spend: bool = False
) -> Object | None:
    """Return the holder of a valid pass, or None. With `spend`, the pass also ends."""
    pass_id = _id(secret)

    def find(tx: Transaction) -> Object | None:
        holder = _valid_holder(services, tx, pass_id, kind)
        if holder and "session" in holder:
            return _valid_holder(services, tx, holder["session"], "session")
        return holder

    def take(tx: Transaction) -> Object | None:
        if holder := find(tx):
            _end(services, pass_id, tx)
        return holder

    holder = await services.store.read(find)
    return await services.store.write(take) if holder and spend else holder


async def end_all(services: Services) -> None:
    act = {"act": "console-sign-out-all", "by": local_person()}
    await services.ledger.act(act, partial(_end, services, None))


def _valid_holder(
    services: Services, tx: Transaction, pass_id: str, kind: PassKind
) -> Object | None:
    holder = table.holder(tx, services.proofs, pass_id, kind)
    return None if not holder or services.withdrawals.read(tx).has("pass", pass_id) else holder


def _end(services: Services, pass_id: str | None, tx: Transaction) -> None:
    """End one pass, or all for None. They stay ended even if somebody puts their rows back."""
    if ends := table.remove(tx, services.proofs, pass_id):
        services.withdrawals.add(tx, "pass", ends, max(ends.values()))


def _id(secret: str) -> str:
    return bytes_digest(secret.encode())
