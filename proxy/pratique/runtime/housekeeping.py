"""Removing from the store whatever has outlived its use or its retention."""

import time

from sqlalchemy import Table, delete, select

from pratique.evidence.retention import prune
from pratique.runtime.services import Services
from pratique.store import tables
from pratique.store.statements import timestamp_of
from pratique.store.store import Store
from pratique.workspace.settings import Retention

INTERVAL = 60


async def tidy(services: Services, retention: Retention) -> None:
    for table in tables.EXPIRING:
        await _remove_expired(services.store, table)
    await services.payloads.erase_before(time.time() - retention.arguments, "input")
    await services.payloads.erase_before(time.time() - retention.results, "result")
    if retention.records < time.time():
        await prune(services.store, services.ledger, services.keyring, timestamp_of(time.time() - retention.records))


async def _remove_expired(store: Store, table: Table) -> None:
    expired = table.c.expires_at <= time.time()
    if await store.read(lambda connection: connection.execute(select(table.c.expires_at).where(expired)).first()):
        await store.write(lambda connection: connection.execute(delete(table).where(expired)).close())
