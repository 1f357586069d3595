import pytest

from pratique.net.http import HttpClient
from pratique.policy.engine import open_policy
from pratique.workspace.references import References
from tests.policy.asking import release


@pytest.fixture
async def serve(tmp_path):
    """Opens an engine for some policies, and closes it after the test."""
    http = HttpClient()
    engines = []

    async def serve(policies, **settings):
        engines.append(await open_policy(release(policies, **settings), References(tmp_path), http))
        return engines[-1]

    yield serve
    for engine in engines:
        await engine.close()
    await http.close()
