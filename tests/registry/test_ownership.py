from pratique.core.exchange import Held
from pratique.registry.ownership import Ownership


async def test_a_list_longer_than_a_statement_takes_is_narrowed_to_the_owners(store):
    ownership = Ownership(store)
    await ownership.grant("git", "ana", [Held("task", "7"), Held("task", "unlisted")], {"by": "ana"})
    await ownership.grant("git", "bo", [Held("task", "8")], {})

    assert await ownership.owned("git", "ana", "task", list(map(str, range(300_000)))) == {"7": {"by": "ana"}}
