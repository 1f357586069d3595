"""What lets a person into the console: a one-time link, a browser's session, or a token for the API."""

import secrets
import time
from enum import IntEnum
from typing import Literal, TypeAlias

from sqlalchemy import Connection, delete, insert, select

from pratique.core import strictjson
from pratique.core.digests import bytes_digest
from pratique.core.strictjson import Object
from pratique.manage.acts import local_person
from pratique.runtime.services import Services
from pratique.store.tables import passes as table

PassKind: TypeAlias = Literal["link", "session", "token"]

LIFETIME = 8 * 3600
ENTER = "/enter"


class Role(IntEnum):
    """Each may do all that the one before may."""

    VIEWER = 1
    APPROVER = 2
    MAINTAINER = 3


async def issue(services: Services, kind: PassKind, holder: Object, lifetime: float = LIFETIME) -> str:
    """The store keeps only its digest. `holder` has a `name`, and a `role` or the `caller` who signed in."""
    secret = f"prm_{secrets.token_hex(24)}"
    row = {"id": _id(secret), "kind": kind, "holder": strictjson.dumps(holder).decode()}

    def keep(connection: Connection) -> None:
        connection.execute(insert(table), {**row, "expires_at": time.time() + lifetime})

    if kind == "link":
        await services.store.write(keep)
    else:
        act = {"act": f"console-{kind}", "by": holder["name"], "role": holder.get("role")}
        await services.ledger.act(act, keep)
    return secret


async def new_link(services: Services, url: str) -> str:
    """For whoever holds the workspace."""
    return f"{url}{ENTER}?code={await issue(services, 'link', {'name': local_person(), 'role': Role.MAINTAINER.name})}"


async def holder_of(services: Services, kind: PassKind, secret: str, *, spend: bool = False) -> Object | None:
    valid = (table.c.id == _id(secret)) & (table.c.kind == kind) & (table.c.expires_at > time.time())
    holder = await services.store.read(lambda connection: connection.scalar(select(table.c.holder).where(valid)))
    if holder and spend:
        holder = await services.store.write(lambda c: c.scalar(delete(table).where(valid).returning(table.c.holder)))
    return dict(strictjson.loads(holder.encode())) if holder else None


async def end_all(services: Services) -> None:
    act = {"act": "console-sign-out-all", "by": local_person()}
    await services.ledger.act(act, lambda c: c.execute(delete(table)).close())


def _id(secret: str) -> str:
    return bytes_digest(secret.encode())
