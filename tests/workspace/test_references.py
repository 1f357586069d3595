import pytest

from pratique.workspace.references import MissingSecret, References


def test_secret_file_may_have_a_byte_order_mark_and_a_line_end(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfabc\r\n")
    assert References(tmp_path).expand("Bearer ${file:token}") == "Bearer abc"


def test_value_is_not_expanded_again(tmp_path, monkeypatch):
    monkeypatch.setenv("A", "${file:other}")
    references = References(tmp_path)

    assert references.expand("${workspace} ${env:A}") == f"{tmp_path} ${{file:other}}"
    assert references.secrets("${workspace} ${env:A}") == ["${file:other}"]


@pytest.mark.parametrize("reference", ["${env:ABSENT}", "${file:ABSENT}"])
def test_missing_secret_is_named(tmp_path, reference):
    with pytest.raises(MissingSecret, match="ABSENT"):
        References(tmp_path).expand(reference)
