import pytest
from mcp.shared.auth import ProtectedResourceMetadata

from pratique.core.refusals import Refusal, RefusalType
from pratique.identity.challenges import challenge, invalid_token, metadata, metadata_url
from pratique.workspace.access import AuthSettings, IssuerSettings

ROUTE = "https://gate.example.com/mcp/git"
POINTER = (
    'resource_metadata="https://gate.example.com/.well-known/oauth-protected-resource/mcp/git"'
)


def test_official_sdk_reads_the_metadata():
    issuers = ["https://idp.example.com/a", "https://idp.example.com/b"]
    document = ProtectedResourceMetadata(
        **metadata(AuthSettings(issuers=[IssuerSettings(issuer=url) for url in issuers]), ROUTE)
    )
    assert str(document.resource) == ROUTE
    assert [str(url) for url in document.authorization_servers] == issuers


@pytest.mark.parametrize(("path", "suffix"), [("", ""), ("/", ""), ("/team/mcp", "/team/mcp")])
def test_well_known_part_goes_before_the_path(path, suffix):
    assert (
        metadata_url(f"https://h:8443{path}")
        == f"https://h:8443/.well-known/oauth-protected-resource{suffix}"
    )


def test_challenge_names_an_error_only_when_there_was_a_token():
    assert challenge(Refusal(RefusalType.UNAUTHENTICATED, "None."), ROUTE) == f"Bearer {POINTER}"
    assert (
        challenge(invalid_token("it has expired"), ROUTE)
        == f'Bearer error="invalid_token", {POINTER}'
    )


def test_challenge_names_the_missing_scopes():
    refusal = Refusal(RefusalType.INSUFFICIENT_SCOPE, "More.", details={"scope": "a:read a:write"})
    assert (
        challenge(refusal, ROUTE)
        == f'Bearer error="insufficient_scope", scope="a:read a:write", {POINTER}'
    )


def test_route_name_cannot_break_out_of_the_challenge():
    value = challenge(Refusal(RefusalType.UNAUTHENTICATED, "None."), ROUTE + '", x="\\é\x00\r\n')
    assert value.count('"') == 2
    assert value.isascii() and value.isprintable() and "\\" not in value
