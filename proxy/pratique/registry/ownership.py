"""Remembers which caller an upstream has handed each task to, also across a restart."""

from collections.abc import Collection
from dataclasses import dataclass

from pratique.core.exchange import OwnedId
from pratique.core.strictjson import Object
from pratique.store import holdings
from pratique.store.proofs import Proofs
from pratique.store.store import Store
from pratique.store.transactions import Transaction


@dataclass(frozen=True)
class Ownership:
    """Holds the owner of each id.

    Two callers may own the same id unless it is `sole`, because each may have its own child
    process, and both children may count their tasks from one.
    """

    store: Store
    proofs: Proofs

    async def grant(
        self, upstream: str, owner: str, handed: Collection[OwnedId], origin: Object
    ) -> bool:
        """Give ids to an owner, or give none and return False if another owns a `sole` one.

        `origin` describes the operation that created them.
        """

        def write(tx: Transaction) -> bool:
            sole = (held for held in handed if held.sole)
            if any(holdings.has_other_owner(tx, upstream, owner, held) for held in sole):
                return False
            for held in handed:
                holdings.put(tx, self.proofs, upstream, owner, held, origin)
            return True

        return await self.store.write(write, sync=True)

    async def owned(
        self, upstream: str, owner: str, kind: str, ids: Collection[str]
    ) -> dict[str, Object]:
        """Return the origin of each of `ids` that the owner holds."""
        return await self.store.read(
            lambda tx: holdings.origins(tx, self.proofs, upstream, owner, kind, set(ids))
        )
