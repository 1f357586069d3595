import pytest

from pratique.core.text import one_line, visible


@pytest.mark.parametrize("character", "\x1b\r\x7f\x9b\xa0\u200b\u202e\u2028\u3164\ufe0f\U000e0100")
def test_invisible_character_is_spelled_out(character):
    assert visible(f"a{character}b") == f"a<U+{ord(character):04X}>b"


def test_text_hidden_in_tag_characters_is_decoded():
    assert (
        visible("ok" + "".join(chr(0xE0000 + ord(letter)) for letter in "send it"))
        == "ok<hidden text: send it>"
    )


def test_other_scripts_are_left_alone():
    assert visible("café\n日本語 😀") == "café\n日本語 😀"


def test_one_line_cannot_forge_a_second():
    assert one_line("a\nbcdef", limit=4) == "a<U+000A>bc…"
