import sqlite3

import pytest

from pratique.evidence.ledger import Ledger
from pratique.keys.keyring import Keyring
from pratique.store.store import store_url
from tests.stores import open_store


@pytest.fixture
async def store(tmp_path):
    store = await open_store(store_url(tmp_path))
    yield store
    await store.close()


@pytest.fixture
def keyring(tmp_path):
    return Keyring.open(tmp_path)


@pytest.fixture
async def ledger(store, keyring):
    ledger = await Ledger.open(store, keyring, "serve")
    yield ledger
    await ledger.close()


@pytest.fixture
def sql(tmp_path, store):
    """The file, as anyone who can write to it has it."""
    connection = sqlite3.connect(tmp_path / "store.db", isolation_level=None)
    yield connection.execute
    connection.close()
