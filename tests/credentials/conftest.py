import time

import pytest

from pratique.credentials.credentials import Credentials
from pratique.keys.keyring import Keyring
from pratique.net.http import HttpClient
from pratique.workspace.references import References


@pytest.fixture
async def credentials(tmp_path):
    http = HttpClient()
    credentials = Credentials(
        References(tmp_path), http, Keyring.open(tmp_path), "https://gate.example.com", None
    )
    yield credentials
    await credentials.close()
    await http.close()


@pytest.fixture
def advance(monkeypatch):
    def move(seconds):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + seconds)

    return move
