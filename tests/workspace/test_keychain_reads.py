"""What a server reads from a keychain that does not always answer."""

from types import SimpleNamespace

from pratique.workspace import keychain


def test_a_changed_secret_is_read_once_the_keychain_answers_again(tmp_path, monkeypatch):
    answers = ["old", RuntimeError("locked"), "new"]

    def get_password(*_):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    monkeypatch.setattr(keychain, "_backend", lambda: SimpleNamespace(get_password=get_password))
    monkeypatch.setattr(keychain, "RETRY_INTERVAL", 0)
    reader, stamp = keychain.Keychain(), tmp_path / keychain.STAMP
    assert reader.read("notes", tmp_path) == "old"
    stamp.parent.mkdir(exist_ok=True)
    stamp.touch()

    assert [reader.read("notes", tmp_path) for _ in range(3)] == ["old", "new", "new"]
