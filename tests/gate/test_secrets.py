"""A secret is masked however an honest program writes it, and nothing else is changed."""

import base64
import html
import json
import logging
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fixtures.upstream.call import text_result
from pratique.containment.redaction import Redaction
from pratique.core.masking import MASK, mask_line, scrub
from pratique.credentials.static import secrets_of
from pratique.workspace.access import StaticCredentialSettings
from pratique.workspace.references import References
from pratique.workspace.settings import UpstreamSettings
from tests.harness.waiting import eventually

SECRET = 'p@ss/wörd "9f&8e7d6c'
KEY = (
    "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\nAQEFAASCBKcwggSjAgEAAoIB\n"
    "Zq8=\n-----END PRIVATE KEY-----"
)


def blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


async def test_a_child_logs_no_line_of_a_secret(proxy, start_upstream, monkeypatch, caplog):
    monkeypatch.setenv("SIGNER", KEY)
    caplog.set_level(logging.INFO, "pratique")
    child = await proxy.add(
        "calendar", await start_upstream("stdio"), env={"PEM": "${env:SIGNER}"}, approve=True
    )
    await proxy.call("calendar", "echo")

    child.stderr(f"loaded {KEY}\nagain {KEY!r}\nfinished\n".encode())

    await eventually(lambda: "finished" in caplog.text)
    assert "loaded" in caplog.text
    assert [line for line in KEY.splitlines() if line in caplog.text] == []


def test_short_lines_of_a_secret_are_masked_in_a_log():
    assert [mask_line(line, ["abc\nxyz"]) for line in ("got abc", "xyz, done")] == [
        f"got {MASK}",
        f"{MASK}, done",
    ]


async def test_a_split_secret_is_masked_and_ordinary_values_are_not(
    proxy, calendar, monkeypatch, era
):
    for name, value in {
        "ENGINE": "postgres",
        "STAGE": "production",
        "API_KEY": "0f1e2d3c4b5a6978",
    }.items():
        monkeypatch.setenv(name, value)
    counts = {"production": 1, "postgres": 2}

    @calendar.tool("show")
    async def show(call):
        return text_result(
            "", content=blocks("key 0f1e2d3c", "4b5a6978 ends", "last"), structuredContent=counts
        )

    headers = {
        "x-engine": "${env:ENGINE}",
        "x-stage": "${env:STAGE}",
        "x-api-key": "${env:API_KEY}",
    }
    await proxy.change("calendar", credential={"type": "static", "headers": headers})
    await proxy.approve("calendar")

    result = (await (await proxy.host("calendar", era)).call("show")).result

    assert result["content"] == blocks(f"key {MASK}", " ends", "last")
    assert result["structuredContent"] == counts


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 60), max_size=6))
def test_a_secret_is_masked_wherever_it_is_cut(places):
    text, cuts = f"one {SECRET} two {SECRET}.", [0, *sorted(places), 60]
    pieces = [text[cuts[index] : cuts[index + 1]] for index in range(len(cuts) - 1)]
    messages = [{"role": "user", "content": block} for block in blocks(*pieces)]

    for value, read in [(pieces, str), (messages, lambda each: each["content"]["text"])]:
        masked = scrub({"messages": value}, [SECRET])["messages"]
        assert (len(masked), "".join(map(read, masked))) == (len(pieces), f"one {MASK} two {MASK}.")


@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        repr,
        quote,
        quote_plus,
        html.escape,
        lambda text: json.dumps(text).replace("/", "\\/"),
    ],
)
def test_an_escaped_secret_is_masked(write):
    assert scrub(write(SECRET), [SECRET]).strip("'\"") == MASK


@pytest.mark.parametrize("before", ["", "a", "ab"])
def test_a_secret_in_base64_is_masked_and_the_rest_still_decodes(before):
    blob = base64.b64encode(f"start {before}{SECRET} the end".encode()).decode()
    decoded = base64.b64decode(scrub({"blob": blob}, [SECRET])["blob"], validate=True)
    assert decoded.startswith(b"start ") and decoded.endswith(b" the end")
    assert b"9f&8" not in decoded and b"ss/w" not in decoded


def test_a_key_is_masked_when_it_is_indented_or_has_other_line_ends():
    assert "MIIE" not in scrub(KEY.replace("\n", "\r\n    "), [KEY])


def test_masking_loses_no_entry():
    value = {"first-secret": 1, "other-secret": 2, MASK: 3, f"{MASK} (2)": 4, "pin": 12345678}
    masked = scrub(value, ["first-secret", "other-secret", "12345678"])
    assert masked == {f"{MASK} (3)": 1, f"{MASK} (4)": 2, MASK: 3, f"{MASK} (2)": 4, "pin": 0}

    by_address = {"a@example.com": 1, "redacted@redacted.invalid": 2}
    assert list(Redaction(["email"], {}).apply({"data": by_address})["data"].values()) == [1, 2]


def test_nothing_is_left_of_secrets_that_overlap():
    assert scrub("abcdefghijkl", ["abcdefgh", "efghijkl"]) == MASK


@pytest.mark.parametrize(
    ("name", "texts", "masked"),
    [
        ("card", ["pay 4111 1111 ", "1111 1111 now"], ["pay [redacted card]", " now"]),
        ("secrets", [KEY[:40], KEY[40:] + " ok"], ["[redacted secret]", " ok"]),
        ("email", ["ask ada@example.com.", "Next"], ["ask redacted@redacted.invalid.", "Next"]),
    ],
)
def test_redaction_looks_across_blocks(name, texts, masked):
    assert Redaction([name], {}).apply({"content": blocks(*texts)}) == {"content": blocks(*masked)}


@pytest.mark.parametrize(
    ("written", "value", "secret"),
    [
        *(
            ({"env": {"SETTING": "${env:V}"}}, value, None)
            for value in ("us-east-1", "https://db.example.com/app/v2")
        ),
        ({"command": ["x", "--database", "${env:V}"]}, "production", None),
        ({"command": ["x", "--password", "${env:V}"]}, "production", "production"),
        ({"command": ["x", "https://h/?key=${env:V}"]}, "production", "production"),
        ({"env": {"DB": "db://app:${env:V}@db"}}, "postgres", "postgres"),
        ({"env": {"DB_PASS": "${env:V}"}}, "postgres", "postgres"),
        ({"env": {"SETTING": "${env:V}"}}, "8fK2mQ9xLp", "8fK2mQ9xLp"),
        ({"env": {"DB": "${env:V}"}}, "db://app:hunter%402@db/app", "hunter@2"),
        ({"env": {"DB": "${env:V}"}}, "Server=db;Password=hunter22;", "hunter22"),
        ({"env": {"ACCOUNT": "${env:V}"}}, json.dumps({"private_key": KEY}), KEY),
        ({"env": {"HEADER": "${env:V}"}}, "Basic YWRhOmh1bnRlcjIy", "hunter22"),
    ],
)
def test_a_secret_is_known_by_its_name_or_form(tmp_path, monkeypatch, written, value, secret):
    monkeypatch.setenv("V", value)
    found = secrets_of(
        UpstreamSettings(**{"command": ["x"], **written}),
        StaticCredentialSettings(type="static"),
        References(tmp_path),
    )
    assert secret in found if secret else found == ()
