"""Opens a bare store, which has its tables and belongs with no workspace."""

from pratique.store import schema
from pratique.store.dialects import dialect_of
from pratique.store.store import Store


async def open_store(url):
    store = Store(dialect_of(url).engine(url))
    try:
        if await store.read(schema.version) != schema.VERSION:
            await store.write(schema.upgrade, sync=True)
    except BaseException:
        await store.close()
        raise
    return store
