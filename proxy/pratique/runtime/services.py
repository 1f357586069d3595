"""What a process keeps for as long as it works on a workspace, whatever the release."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from pratique.evidence.ledger import Ledger
from pratique.keys.keyring import Keyring
from pratique.net.http import HttpClient
from pratique.registry.findings import Findings
from pratique.registry.ownership import Ownership
from pratique.registry.revocations import Revocations
from pratique.store.store import Store, store_url
from pratique.workspace.folder import Workspace
from pratique.workspace.references import References


@dataclass(frozen=True)
class Services:
    workspace: Workspace
    references: References
    http: HttpClient
    keyring: Keyring
    store: Store
    ledger: Ledger
    findings: Findings
    revocations: Revocations
    ownership: Ownership


@asynccontextmanager
async def open_services(workspace: Workspace, role: str) -> AsyncIterator[Services]:
    """`role` begins the name of this process's chain of evidence."""
    async with AsyncExitStack() as stack:
        folder = workspace.state()
        keyring = Keyring.open(folder)
        http = HttpClient()
        stack.push_async_callback(http.close)
        store = await Store.open(store_url(folder))
        stack.push_async_callback(store.close)
        ledger = await Ledger.open(store, keyring, role)
        stack.push_async_callback(ledger.close)
        references = References(workspace.root)
        yield Services(
            workspace, references, http, keyring, store, ledger, Findings(store), Revocations(store), Ownership(store)
        )
