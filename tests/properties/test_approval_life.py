"""Any order of asking, agreeing, denying and using, against a model of what each should do."""

from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import create_engine, delete, insert, select, update

from pratique.core import strictjson
from pratique.effects.approvals import Approvals, Use
from pratique.effects.stakes import Contended, Ending
from pratique.keys.keyring import Keyring
from pratique.store.tables import approvals, metadata

ACTS = st.sampled_from(["confirm", "escalate", "deny", "use", "use, never sent", "expire"])


def test_an_approval_is_used_at_most_once_and_only_with_every_consent(tmp_path):
    keyring, connection = Keyring.open(tmp_path), create_engine("sqlite://").connect()
    metadata.create_all(connection)
    kept = Approvals(None, keyring)

    def attempt(act):
        if act in ("confirm", "escalate"):
            kept.consent(connection, "a", [act], {})
        elif act == "deny":
            kept.deny(connection, "a")
        elif act == "expire":
            connection.execute(update(approvals).values(expires_at=0))
        else:
            Use("a").place(connection)
            Use("a").settle(connection, Ending(None, None, int(act == "use"), act == "use", False, False))

    @given(st.sets(st.sampled_from(["confirm", "escalate"]), min_size=1), st.lists(ACTS, max_size=12))
    def holds(needed, acts):
        request = keyring.encrypt(
            "approval", strictjson.dumps({r: ["why"] * (r in needed) for r in ("confirm", "escalate")}), "a"
        )
        row = {"id": "a", "binding": "", "owner": "", "state": "pending", "consents": "{}", "request": request}
        connection.execute(delete(approvals))
        connection.execute(insert(approvals).values(**row, created_at=0, expires_at=1e11))
        agreed, is_used, has_expired = set(), False, False
        for act in acts:
            try:
                worked = attempt(act) is None
            except Contended:
                worked = False
            if act.startswith("use"):
                assert worked == (needed <= agreed and not is_used and not has_expired)
                is_used |= worked and act == "use"
            has_expired |= act == "expire"
            agreed = set() if act == "deny" else agreed | {act}
            assert (connection.scalar(select(approvals.c.state)) == "used") == is_used

    holds()
    connection.close()
