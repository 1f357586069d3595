import pytest

from pratique.core.refusals import Refusal, RefusalType
from pratique.identity.perimeter import Perimeter
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.settings import Settings

AUTH = {"issuers": [{"issuer": "https://idp.example.com"}]}
PUBLIC = {"auth": AUTH, "public_url": "https://Gate.example.com:443/team/"}


def perimeter(bind="127.0.0.1", **settings):
    return Perimeter(Settings(version=1, **settings), bind, 8750)


def verdict(perimeter, **headers):
    try:
        perimeter.check({name.replace("_", "-"): value for name, value in headers.items()})
    except Refusal as refusal:
        return refusal.type
    return "accepted"


@pytest.mark.parametrize("bind", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example.com"])
def test_local_mode_refuses_to_bind_beyond_loopback(bind):
    with pytest.raises(BrokenWorkspace, match="Add auth"):
        perimeter(bind)
    assert perimeter(bind, auth=AUTH).public_url == "http://127.0.0.1:8750"


def test_local_mode_refuses_a_public_url_beyond_loopback():
    with pytest.raises(BrokenWorkspace, match="public_url must be a loopback"):
        perimeter(public_url="http://127.0.0.1.example.com")


@pytest.mark.parametrize(
    "url",
    [
        "gate.example.com",
        "*",
        "null",
        "//h",
        "https://u:secret@h",
        "https://h:x",
        "https://h?a",
        "https://*.h",
    ],
)
def test_malformed_url_is_named_by_its_setting(url):
    with pytest.raises(BrokenWorkspace, match="public_url must be like"):
        perimeter(auth=AUTH, public_url=url)
    with pytest.raises(BrokenWorkspace, match="allowed_origins must be like"):
        perimeter(allowed_origins=[url])


def test_public_url_is_the_configured_one_or_the_port_served():
    assert perimeter().public_url == "http://127.0.0.1:8750"
    assert perimeter("::1").public_url == "http://[::1]:8750"
    assert perimeter(public_url="http://localhost:9000/").public_url == "http://localhost:9000"


@pytest.mark.parametrize(
    "host", ["127.0.0.1:8750", "localhost:8750", "LocalHost", "[::1]:8750", "127.0.0.2:1"]
)
def test_every_loopback_spelling_works_locally(host):
    assert verdict(perimeter(), host=host) == "accepted"
    assert verdict(perimeter(), host=host, origin=f"http://{host}") == "accepted"


@pytest.mark.parametrize(
    "name",
    [
        "evil.example.com:8750",
        "localhost.example.com",
        "127.0.0.1.example.com",
        "localhost:1@h",
        "0.0.0.0",
        "localhost\n",
        "",
    ],
)
@pytest.mark.parametrize("settings", [{}, PUBLIC])
def test_dns_rebinding_and_foreign_pages_are_refused(name, settings):
    assert verdict(perimeter(**settings), host=name) is RefusalType.WRONG_HOST
    assert (
        verdict(perimeter(**settings), host="localhost", origin=f"http://{name}")
        is RefusalType.FORBIDDEN_ORIGIN
    )


def test_missing_host_and_opaque_origin_are_refused():
    assert verdict(perimeter()) is RefusalType.WRONG_HOST
    assert verdict(perimeter(), host="localhost", origin="null") is RefusalType.FORBIDDEN_ORIGIN


@pytest.mark.parametrize(
    "header", ["forwarded", "x_forwarded_for", "x_forwarded_host", "x_real_ip", "via"]
)
def test_tunnel_cannot_publish_local_mode(header):
    assert verdict(perimeter(), host="localhost", **{header: "x"}) is RefusalType.WRONG_HOST
    assert verdict(perimeter(**PUBLIC), host="gate.example.com", **{header: "x"}) == "accepted"


def test_with_auth_only_the_public_origin_is_its_own():
    public = perimeter(**PUBLIC)
    assert (
        verdict(public, host="GATE.example.com:443", origin="https://gate.example.com")
        == "accepted"
    )
    assert verdict(public, host="gate.example.com:444") is RefusalType.WRONG_HOST
    for origin in ("http://gate.example.com", "http://localhost:3000"):
        assert (
            verdict(public, host="gate.example.com", origin=origin) is RefusalType.FORBIDDEN_ORIGIN
        )


def test_there_is_no_cors_unless_configured():
    configured = perimeter(allowed_origins=["https://App.example.com/"])
    for origin in (None, "http://localhost:3000", "https://evil.example.com"):
        assert configured.cors(origin) == configured.preflight(origin) == {}

    assert verdict(configured, host="localhost", origin="https://app.example.com") == "accepted"
    headers = dict(configured.cors("https://app.example.com"))
    assert headers["access-control-allow-origin"] == "https://app.example.com"
    assert "Mcp-Session-Id, WWW-Authenticate" in headers["access-control-expose-headers"]
    assert (
        "Authorization"
        in dict(configured.preflight("https://app.example.com"))["access-control-allow-headers"]
    )


def test_an_extensions_scheme_can_be_an_allowed_origin_but_not_the_public_url():
    origin = "chrome-extension://abcdef"
    assert (
        verdict(perimeter(allowed_origins=[origin]), host="localhost", origin=origin) == "accepted"
    )
    with pytest.raises(BrokenWorkspace, match="must start with https"):
        perimeter(auth=AUTH, public_url=origin)
