import pytest

from pratique.core.caller import LOCAL_CALLER, Caller
from pratique.core.exchange import Credential
from pratique.core.refusals import Refusal, RefusalType
from pratique.credentials.credentials import REREAD_INTERVAL
from pratique.credentials.wanted import audience
from pratique.workspace.settings import UpstreamSettings


def with_headers(headers):
    return UpstreamSettings(
        url="https://api.example.com/mcp", credential={"type": "static", "headers": headers}
    )


async def test_upstream_without_a_credential_gets_nothing_of_the_hosts(credentials):
    upstream = UpstreamSettings(url="https://api.example.com/mcp")
    assert (
        await credentials.issue("api", upstream, Caller("idp", "alice", token="host-token"))
        == Credential()
    )
    assert audience(upstream) is None


async def test_child_gets_its_environment_and_every_secret_is_known(
    credentials, tmp_path, monkeypatch
):
    for name in ("FLAG", "PASSWORD", "TOKEN"):
        monkeypatch.setenv(name, f"{name}-value")
    upstream = UpstreamSettings(
        command=["server", "--key=${env:FLAG}"],
        env={"DSN": "db://app:${env:PASSWORD}@db", "ROOT": "${workspace}", "MODE": "fast"},
        credential={"type": "static", "env": {"TOKEN": "${env:TOKEN}"}},
    )

    credential = await credentials.issue("db", upstream, LOCAL_CALLER)

    expected = {
        "DSN": "db://app:PASSWORD-value@db",
        "ROOT": str(tmp_path),
        "MODE": "fast",
        "TOKEN": "TOKEN-value",
    }
    assert credential.env == expected
    assert set(credential.secrets) == {"FLAG-value", "PASSWORD-value", "TOKEN-value"}
    assert await credentials.for_survey("db", upstream) == credential


@pytest.mark.parametrize(
    ("text", "saved"),
    [
        ("Bearer ${file:key}", "\ufeffs3cret\r\n"),
        ("${file:key}", "Bearer s3cret"),
        ("Bearer s3cret", ""),
    ],
)
async def test_header_secret_is_known_bare_however_it_is_written(
    credentials, tmp_path, text, saved
):
    (tmp_path / "key").write_text(saved)
    credential = await credentials.issue("api", with_headers({"Authorization": text}), LOCAL_CALLER)
    assert (credential.headers, credential.secrets) == (
        {"authorization": "Bearer s3cret"},
        ("s3cret",),
    )


@pytest.mark.parametrize(
    "headers",
    [
        {"x-key": "s3cret\r\nx-admin: 1"},
        {"x-key": "s3cret\n"},
        {"x-key": "s3cret\0"},
        {"x-key: s3cret": ""},
    ],
)
async def test_secret_cannot_add_a_header(credentials, headers):
    with pytest.raises(Refusal) as raised:
        await credentials.issue("api", with_headers(headers), LOCAL_CALLER)
    assert raised.value.type is RefusalType.CREDENTIAL_REFUSED
    assert "s3cret" not in raised.value.message


async def test_secret_saved_as_utf16_is_named_before_a_child_starts(credentials, tmp_path):
    (tmp_path / "key").write_text("s3cret", encoding="utf-16-le")
    with pytest.raises(Refusal, match="KEY holds a NUL"):
        await credentials.issue(
            "db", UpstreamSettings(command=["server"], env={"KEY": "${file:key}"}), LOCAL_CALLER
        )


async def test_missing_secret_is_named(credentials):
    with pytest.raises(Refusal, match="NO_SUCH_SECRET is not set") as raised:
        await credentials.issue(
            "api", with_headers({"x-key": "${env:NO_SUCH_SECRET}"}), LOCAL_CALLER
        )
    assert raised.value.type is RefusalType.CREDENTIAL_UNAVAILABLE


async def test_rotated_secret_is_used_soon_or_straight_after_a_401(credentials, tmp_path, advance):
    upstream = with_headers({"x-key": "${file:key}"})

    async def after_saving(value):
        (tmp_path / "key").write_text(value)
        return (await credentials.issue("api", upstream, LOCAL_CALLER)).headers["x-key"]

    assert await after_saving("first") == "first"
    advance(REREAD_INTERVAL)
    assert await after_saving("second") == "second"
    credentials.forget("api", upstream, LOCAL_CALLER)
    assert await after_saving("third") == "third"


async def test_each_release_gets_its_own_configuration(credentials):
    for value in ("old", "new", "old"):
        assert (
            await credentials.issue("api", with_headers({"x-key": value}), LOCAL_CALLER)
        ).headers["x-key"] == value
