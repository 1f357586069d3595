from pratique.core.exchange import OwnedId
from pratique.store.holdings import Ownership


async def test_a_list_longer_than_a_statement_takes_is_narrowed_to_the_owners(store, proofs):
    ownership = Ownership(store, proofs)
    await ownership.grant(
        "git", "ana", [OwnedId("task", "7"), OwnedId("task", "unlisted")], {"by": "ana"}
    )
    await ownership.grant("git", "bo", [OwnedId("task", "8")], {})

    assert await ownership.owned("git", "ana", "task", list(map(str, range(300_000)))) == {
        "7": {"by": "ana"}
    }
