import pytest

from pratique.identity import access_verifier
from tests.harness.oauth_host import OAuthHost


@pytest.fixture
async def server(proxy, calendar, authorizer, monkeypatch):
    """The URL of a proxy that stands in front of `authorizer`. It remembers no verified token."""
    monkeypatch.setattr(access_verifier, "REREAD_INTERVAL", 0)
    await proxy.approve("calendar")
    await proxy.trust(authorizer, sign_in={"client_id": "pratique"}, authorization_server=True)
    return proxy.server.url


@pytest.fixture
async def host(server):
    return await OAuthHost(server).register()


@pytest.fixture
def seen(proxy):
    """Gives the caller that policy sees for some tokens, or else the type of the refusal."""

    async def seen(tokens, route="calendar"):
        reply = await (await proxy.host(route, token=tokens["access_token"])).call("echo", text="x")
        if reply.refusal:
            return reply.refusal
        operation_id = (await proxy.recorded(kind="receipt"))["operation_id"]
        return (await (await proxy.services()).payloads.get(operation_id, "input"))["caller"]

    return seen


@pytest.fixture
def change_auth(proxy):
    return lambda **changes: proxy.configure(auth={**proxy.settings["auth"], **changes})
