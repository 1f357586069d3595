import json
import re
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import jwt
import pytest

from pratique.core.refusals import Refusal
from pratique.keys.keyring import Keyring


@pytest.fixture
def keyring(tmp_path):
    return Keyring.open(tmp_path)


@pytest.fixture
def stranger(tmp_path_factory):
    return Keyring.open(tmp_path_factory.mktemp("other"))


def test_racing_first_opens_agree_on_one_private_file(tmp_path):
    start = Barrier(8)

    def open_with_the_others(_):
        start.wait()
        return Keyring.open(tmp_path).token_key_id

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(open_with_the_others, range(8)))) == 1
    assert [(file.name, file.stat().st_mode & 0o777) for file in tmp_path.iterdir()] == [
        ("keys.json", 0o600)
    ]


def test_signature_holds_only_for_its_data_and_workspace(tmp_path, keyring, stranger):
    signature = keyring.sign(b"heads")

    assert Keyring.open(tmp_path).verify(b"heads", signature)
    assert not keyring.verify(b"other heads", signature)
    assert not stranger.verify(b"heads", signature)
    assert not keyring.verify(b"heads", "")


def test_token_key_survives_a_restart(tmp_path, keyring):
    token = jwt.encode({"sub": "a"}, keyring.token_key, "ES256")

    assert jwt.decode(token, Keyring.open(tmp_path).token_key.public_key(), ["ES256"]) == {
        "sub": "a"
    }


@pytest.mark.parametrize("plaintext", [b"", b"a", b"ab", b"\xff" * 100])
def test_sealed_value_opens_only_for_its_purpose_and_owner(keyring, stranger, plaintext):
    sealed = keyring.seal("session", plaintext, "alice")

    assert re.fullmatch(r"[\w.-]+", sealed)
    assert keyring.unseal("session", sealed, "alice") == plaintext
    assert keyring.unseal("session", sealed, "bob") is None
    assert keyring.unseal("cursor", sealed, "alice") is None
    assert keyring.unseal("sessiona", sealed, "lice") is None
    assert stranger.unseal("session", sealed, "alice") is None


def test_sealed_value_has_one_spelling(keyring):
    sealed = keyring.seal("handle", b"abc", "alice")
    respelled = [sealed + "=", sealed + "\n", sealed + "é", sealed[:-1] + chr(ord(sealed[-1]) + 1)]
    cut_short = [sealed[:length] for length in range(len(sealed))]

    assert {keyring.unseal("handle", text, "alice") for text in respelled + cut_short} == {None}


def test_older_keys_still_verify_and_unseal(tmp_path, keyring):
    signature, sealed = keyring.sign(b"x"), keyring.seal("p", b"x", "alice")
    file = json.loads((tmp_path / "keys.json").read_text())
    for use in ("checkpoint", "seal"):
        file[use]["next"] = "A" * 43 + "="
    (tmp_path / "keys.json").write_text(json.dumps(file))
    rotated = Keyring.open(tmp_path)

    assert rotated.sign(b"x").startswith("next.")
    assert rotated.verify(b"x", signature)
    assert rotated.unseal("p", sealed, "alice") == b"x"


@pytest.mark.parametrize(
    "text", ["", '{"version": 2}', '{"version": 1, "checkpoint": {}, "token": {}, "seal": {}}']
)
def test_unreadable_keys_are_named_and_never_replaced(tmp_path, text):
    (tmp_path / "keys.json").write_text(text)

    with pytest.raises(Refusal, match=r"keys\.json is damaged"):
        Keyring.open(tmp_path)
    assert (tmp_path / "keys.json").read_text() == text
