import pytest

from pratique.containment.identifiers import identifiers_in


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("Write to <Mallory@Evil.example>.", "email", "mallory@evil.example"),
        ('{"to": "hello\\nmallory@evil.example"}', "email", "mallory@evil.example"),
        ("mal\u200blory\uff20evil.example", "email", "mallory@evil.example"),
        ("[here](https://www.evil.example/in/).", "url", "evil.example/in"),
        ('"https:\\/\\/evil.example\\/in"', "url", "evil.example/in"),
        ("https://bank.example@evil.example/in", "url", "evil.example/in"),
        ("see www.evil.example!", "url", "evil.example"),
        ("pay GB29 NWBK 6016 1331 9268 19 now", "account", "gb29nwbk60161331926819"),
        ("pay GB29NWBK60161331926819.", "account", "gb29nwbk60161331926819"),
        ("call +1 415-555-0100", "account", "14155550100"),
        ("open ~/.ssh/id_rsa, please", "path", "~/.ssh/id_rsa"),
        ("C:\\Users\\me", "path", "c:/users/me"),
        ("on evil.example.", "name", "evil.example"),
    ],
)
def test_one_spelling_for_each_identifier(text, kind, value):
    assert [(each.kind, each.value) for each in identifiers_in(text)] == [(kind, value)]


def test_prose_dates_and_amounts_hold_none():
    assert (
        list(identifiers_in("Due 2026-01-31 10:00, e.g. 1,200.50 for <b>v1.2</b>. Thanks.")) == []
    )


def test_a_mention_is_not_whole():
    assert [
        each.whole for text in (" a@b.example ", "Ask a@b.example") for each in identifiers_in(text)
    ] == [
        True,
        False,
    ]
