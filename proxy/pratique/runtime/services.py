"""What a process keeps for as long as it works on a workspace, whatever the release."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from sqlalchemy import Connection, insert, select

from pratique.effects.approvals import Approvals
from pratique.effects.claims import Claims
from pratique.effects.history import History
from pratique.effects.quotas import Quotas
from pratique.evidence.ledger import Ledger
from pratique.gate.parts import Stores
from pratique.keys.keyring import Keyring
from pratique.net.http import HttpClient
from pratique.registry.findings import Findings
from pratique.registry.ownership import Ownership
from pratique.registry.revocations import Revocations
from pratique.releases.publications import Publications
from pratique.store.payloads import Payloads
from pratique.store.store import Store, unavailable
from pratique.store.tables import keyrings
from pratique.workspace.folder import Workspace
from pratique.workspace.location import locate_store
from pratique.workspace.references import References


@dataclass(frozen=True)
class Services(Stores):
    workspace: Workspace
    references: References
    http: HttpClient
    keyring: Keyring
    store: Store
    publications: Publications
    quotas: Quotas


@asynccontextmanager
async def open_services(workspace: Workspace, role: str) -> AsyncIterator[Services]:
    """`role` begins the name of this process's chain of evidence."""
    async with AsyncExitStack() as stack:
        keyring = Keyring.open(workspace.state())
        http = HttpClient()
        stack.push_async_callback(http.close)
        store = await Store.open(locate_store(workspace))
        stack.push_async_callback(store.close)
        await _require_own_keys(store, keyring)
        ledger = await Ledger.open(store, keyring, role)
        stack.push_async_callback(ledger.close)
        yield Services(
            workspace=workspace,
            references=References(workspace.root),
            http=http,
            keyring=keyring,
            store=store,
            ledger=ledger,
            payloads=Payloads(store, keyring.encrypt, keyring.decrypt),
            findings=Findings(store),
            revocations=Revocations(store),
            ownership=Ownership(store),
            approvals=Approvals(store, keyring),
            claims=Claims(store),
            publications=Publications(store),
            quotas=Quotas(store, ledger.writer_id),
            history=History(store, keyring),
        )


async def _require_own_keys(store: Store, keyring: Keyring) -> None:
    """With other keys a process could read nothing that is stored, and would spoil the checkpoints."""

    def claim(connection: Connection) -> str:
        if (known := connection.scalar(select(keyrings.c.id))) is None:
            connection.execute(insert(keyrings), {"id": keyring.identity})
        return known or keyring.identity

    if (
        await store.read(lambda connection: connection.scalar(select(keyrings.c.id))) or await store.write(claim)
    ) != keyring.identity:
        raise unavailable(
            f"it belongs with other keys than {keyring.path}. Copy keys.json from a workspace that uses it"
        )
