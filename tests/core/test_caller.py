from pratique.core.caller import Caller


def test_callers_cannot_collide_by_moving_text_between_fields():
    triples = [
        ("a", "b", None),
        ("a", "b", ""),
        ("a", "b", "c"),
        ("a", "c", "b"),
        ("ac", "b", None),
        ("b", "b", None),
    ]
    assert len({Caller(*triple).key for triple in triples}) == len(triples)


def test_token_is_neither_shown_nor_part_of_the_key():
    caller = Caller("a", "b", token="hunter2")
    assert "hunter2" not in f"{caller} {caller.summary()}"
    assert caller.key == Caller("a", "b").key
