import pytest
from sqlalchemy import Double, LargeBinary, Text, insert, select

from pratique.keys.keyring import Keyring
from pratique.store import tables
from pratique.store.proofs import Proofs


def sample(table, number):
    kinds = {Text: f"é{number}", LargeBinary: bytes([255, number]), Double: number}
    return {
        column.name: kinds.get(type(column.type), number)
        for column in table.columns
        if column.name != "proof"
    }


@pytest.mark.parametrize("table", tables.PROVEN, ids=str)
async def test_proof_survives_the_store_and_covers_every_column(store, proofs, table):
    await store.write(
        lambda connection: connection.execute(insert(table), proofs.signed(table, sample(table, 1)))
    )
    row = await store.read(lambda connection: connection.execute(select(table)).one())

    assert proofs.is_authentic(table, row)
    for name, other in [
        *sample(table, 2).items(),
        ("proof", None),
        ("proof", "é.é"),
        ("proof", b""),
    ]:
        assert not proofs.is_authentic(table, row._asdict() | {name: other}), name


def test_proof_is_good_for_one_table_and_one_keyring(proofs, tmp_path_factory):
    row = proofs.signed(tables.tokens, sample(tables.tokens, 1) | sample(tables.passes, 1))

    assert proofs.is_authentic(tables.tokens, row)
    assert not proofs.is_authentic(tables.passes, row)
    assert not Proofs(Keyring.open(tmp_path_factory.mktemp("other"))).is_authentic(
        tables.tokens, row
    )
