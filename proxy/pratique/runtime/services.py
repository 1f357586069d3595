"""The store, keys and clients that a process keeps for as long as it works on a workspace."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from pratique.approvals.service import Approvals
from pratique.containment.history import History
from pratique.evidence.checkpoints import signed_serial
from pratique.evidence.ledger import Ledger
from pratique.evidence.people import People
from pratique.keys.keyring import Keyring
from pratique.net.http import HttpClient
from pratique.outbox.announcements import Announcements
from pratique.registry.changes import FoundForms
from pratique.registry.findings import Findings
from pratique.registry.revocations import Revocations
from pratique.releases.publications import Publications
from pratique.runtime.state import Permit, open_state
from pratique.store.approvals import ApprovalTables
from pratique.store.grants import Grants
from pratique.store.holdings import Ownership
from pratique.store.payloads import Payloads
from pratique.store.proofs import Proofs
from pratique.store.store import Store
from pratique.store.tokens import Tokens
from pratique.store.withdrawals import Withdrawals
from pratique.workspace.folder import Workspace
from pratique.workspace.references import References


@dataclass(frozen=True)
class Services:
    workspace: Workspace
    references: References
    http: HttpClient
    keyring: Keyring
    store: Store
    proofs: Proofs
    withdrawals: Withdrawals
    tokens: Tokens
    grants: Grants
    publications: Publications
    ledger: Ledger
    payloads: Payloads
    people: People
    findings: Findings
    found_forms: FoundForms
    revocations: Revocations
    ownership: Ownership
    approvals: Approvals
    history: History


@asynccontextmanager
async def open_services(
    workspace: Workspace, role: str, permit: Permit | None = None
) -> AsyncIterator[Services]:
    """Open a workspace's services. `role` begins the name of this process's chain of evidence."""
    async with AsyncExitStack() as stack:
        http = HttpClient()
        stack.push_async_callback(http.close)
        state = await stack.enter_async_context(open_state(workspace, permit))
        store, keyring, proofs = state.store, state.keyring, Proofs(state.keyring)
        withdrawals = Withdrawals(store, proofs, partial(signed_serial, keyring), keyring.refresh)
        # This comes before the ledger opens, whose first checkpoint would stand in for a lost one.
        await withdrawals.current()
        ledger = await Ledger.open(store, keyring, role)
        stack.push_async_callback(ledger.close)
        people = People(store, keyring)
        stack.push_async_callback(people.close)
        yield Services(
            workspace=workspace,
            references=References(workspace.root),
            http=http,
            keyring=keyring,
            store=store,
            proofs=proofs,
            withdrawals=withdrawals,
            tokens=Tokens(store, proofs, withdrawals),
            grants=Grants(store, proofs, withdrawals),
            ledger=ledger,
            payloads=Payloads(store, keyring),
            people=people,
            findings=Findings(store),
            found_forms=FoundForms(Findings(store)),
            revocations=Revocations(store, withdrawals, keyring.blind),
            ownership=Ownership(store, proofs),
            approvals=Approvals(
                store, ApprovalTables(keyring), withdrawals, ledger, Announcements(keyring)
            ),
            publications=Publications(store),
            history=History(store, keyring),
        )
