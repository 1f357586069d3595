"""Brings the rows of schema 0001, which have no proofs, up to date.

This signs whatever the tables hold, so it must run only on rows that a person vouches for.
"""

from sqlalchemy import Connection, select, update

from pratique.core import strictjson
from pratique.core.digests import value_digest
from pratique.core.jsonrpc import without
from pratique.store import revocations, withdrawals
from pratique.store.proofs import Keys, Proofs
from pratique.store.statements import same_key
from pratique.store.tables import PROVEN, approvals

SCHEMA = "0001"


def sign_rows(connection: Connection, keys: Keys) -> None:
    proofs = Proofs(keys)
    for table in PROVEN:
        for row in connection.execute(select(table)).all():
            values = row._asdict()
            if table is approvals:
                if (document := keys.decrypt("approval", row.request, row.id)) is None:
                    continue
                values["binding"] = _binding(row.owner, strictjson.loads(document))
            connection.execute(
                update(table).where(same_key(table, row)), proofs.signed(table, values)
            )
    revocations.reconcile(connection, proofs)
    if withdrawn := withdrawals.stored(connection, proofs):
        denied = select(approvals.c.binding, approvals.c.expires_at).where(
            approvals.c.state == "denied"
        )
        withdrawn.entries[withdrawals.DENIAL] = {
            row.binding: row.expires_at for row in connection.execute(denied)
        }
        withdrawals.replace(connection, proofs, withdrawn)


def _binding(owner: str, request: strictjson.Object) -> str:
    """Return the digest that names a call. Schema 0001 had the policy's reasons in it too."""
    arguments = request["arguments"]
    if request["method"][0].isupper():  # A2A's arguments include the metadata and the message's id.
        arguments = without(arguments, "metadata")
        if "message" in arguments:
            arguments["message"] = without(arguments["message"], "messageId", "metadata")
    call = (
        request["upstream"],
        request["method"],
        request["target"]["name"],
        value_digest(arguments),
    )
    return value_digest([owner, *call])
