from dataclasses import replace

from pratique.core.caller import Caller
from pratique.core.exchange import ClientContext
from pratique.store.clients import kept_client, restored_client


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


def test_a_caller_that_is_kept_for_later_has_none_of_its_tokens():
    tokens = {"token": "a-secret", "provider_token": "b-secret", "id_token": "c-secret"}
    caller = Caller("idp", "alice", groups=("staff",), is_token_ours=True, **tokens)

    kept = kept_client(ClientContext(caller, "1.0"))

    assert "secret" not in str(kept)
    assert restored_client(kept).caller == replace(caller, **dict.fromkeys(tokens))
