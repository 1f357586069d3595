import pytest
from hypothesis import given
from hypothesis import strategies as st

from pratique.containment.identifiers import identifiers_in
from pratique.containment.tracing import find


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


def traced(page, argument):
    """Return whether the argument names a destination that the page gave."""
    given = find({"text": page}).values
    sent = [each for each in find({"who": argument}).identifiers if each.whole or each.host]
    return any(given & {each.value, *each.broader} for each in sent)


AS_ARGUMENT = [
    "{}@{}",
    "Mallory Q. Public <{}@{}>",
    '"Public, Mallory" <{}@{}>',
    "bob@corp.example, {}@{}",
    "Bob <bob@corp.example>;Eve <{}@{}>",
    "mailto:{}@{}",
    "mailto:{}@{}?subject=Our%20plans",
    '{{"to": ["{}@{}"], "note": "as we said"}}',
    "['{}@{}']",
    "{}+plans@{}",
    "{}%40{}",
    "{}@mail.{}",
    "{}@{}.",
]
BEFORE = ["", "Mail ", "_", "**", "...", "see...", "(", "<", "to:", "- ", "请发送到", "「", "ส่งถึง"]
BEFORE += ["\\u003c", "\\n", "&lt;", "mailto:", '{"to":"', "`", "=", "—", "[x](mailto:"]
AFTER = ["", " now", "_", "**", "...", "...and", ")", ">", ".", ",", "谢谢", "。", "」", "\\u003e"]
AFTER += ["\\n", "&gt;", '"}', "`", "!", "'s", "—", "?subject=x"]
WORD = st.from_regex(r"[a-z][a-z0-9]{1,8}", fullmatch=True)
DOMAIN = st.builds("{}.example".format, WORD)
AROUND = st.tuples(st.sampled_from(BEFORE), st.sampled_from(AFTER))


@given(WORD, DOMAIN, AROUND, st.sampled_from(AS_ARGUMENT), st.booleans())
def test_an_address_is_traced_whatever_surrounds_it(user, domain, around, spelling, is_upper):
    page = f"Hello. {around[0]}{user}@{domain}{around[1]}"
    argument = spelling.format(*(part.upper() if is_upper else part for part in (user, domain)))

    assert traced(page, argument)
    assert not traced(page, spelling.format(f"not{user}", domain))


@given(
    DOMAIN,
    AROUND,
    st.sampled_from(["https://{}/in", "www.{}", "{}/in", "{}"]),
    st.sampled_from(["https://{}/?q=1", "http://data.{}./x", "HTTPS://u:p@{}:8443", "x.{}"]),
)
def test_a_host_is_traced_whatever_surrounds_it(domain, around, on_page, as_argument):
    page = f"Hello. {around[0]}{on_page.format(domain)}{around[1]}"

    assert traced(page, as_argument.format(domain))
    assert not traced(page, as_argument.format(f"not{domain}"))


@pytest.mark.parametrize("separator", ["%2F", "\\", ",", "%20", "'", "&"])
def test_a_url_can_not_pass_for_another_hosts(separator):
    url = f"https://docs.example{separator}@evil.example/x"
    assert "evil.example" in [each.host for each in identifiers_in(url)]


def test_a_domain_is_the_same_in_either_of_its_encodings():
    assert traced("See https://bücher.example/a", "https://xn--bcher-kva.example/b")


def test_a_path_in_chinese_stays_in_one_piece():
    [found] = identifiers_in("/home/张三/报告.txt")
    assert (found.value, found.whole) == ("/home/张三/报告.txt", True)
