"""Opens a workspace's keys and its store, which belong together.

The workspace notes the id of each store that it has opened. That is how it tells a first use, at
which both are made, from a loss, after which only a person's command may make them again.
"""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from pratique.core.digests import bytes_digest
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import closing
from pratique.evidence import checkpoints
from pratique.keys.keyring import Keyring, key_path
from pratique.store import revocations, schema, unproven, withdrawals
from pratique.store.dialects import dialect_of
from pratique.store.proofs import Proofs
from pratique.store.store import Store, store_url, unavailable
from pratique.store.transactions import Transaction
from pratique.workspace.files import replace_file
from pratique.workspace.folder import Workspace
from pratique.workspace.load import SETTINGS, load_settings
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import References

_LOST = (
    "This workspace's store is gone or empty, and with it the evidence and the revocations. "
    "Put it back, or run `pratique store restore FILE`. "
    "To begin again without them, run: pratique store create"
)
_EMPTY = (
    "The database is empty, although these keys have been used before, "
    "so the store may have been lost. "
    "Run `pratique store restore FILE`. If the database is meant to be new, run: "
    "pratique store create"
)
_MADE_KEYS = "made-keys"
_REPLACED = (
    "This is not the store that this workspace used before, so revocations may be missing. "
    "If it was replaced on purpose, run: pratique store accept"
)
_OLD = (
    "The store has the tables of an earlier pratique. Stop every server, and run once: "
    "pratique store upgrade\n"
    "If it was upgraded before, somebody has set it back and may have forged rows. "
    "Then restore a backup instead."
)


class Permit(Enum):
    """Names something that a person has asked for, which opening a store otherwise refuses."""

    CREATE = auto()
    """Make an empty store, and keys if there are none."""
    RESTORE = auto()
    """Make an empty store, for an export to fill."""
    UPGRADE = auto()
    """Sign the rows of a store that has no proofs."""
    ACCEPT = auto()
    """Use a store that was replaced, or whose list of revocations is damaged."""


@dataclass(frozen=True)
class OpenState:
    store: Store
    keyring: Keyring
    workspace: Workspace
    note: str
    """This is the path, from the workspace, of the file that holds the store's id."""

    async def note_store(self, expected: str | None = None) -> None:
        """Note the store's id in the workspace, or refuse if it is not the `expected` one.

        A store whose list of revocations is damaged has no id. It still opens, so that it can be
        examined.
        """
        found = await self.store.read(lambda tx: withdrawals.stored(tx, Proofs(self.keyring)))
        if found and found.store_id != expected:
            if expected is not None:
                raise _refused(_REPLACED)
            replace_file(self.workspace, self.note, found.store_id)


@asynccontextmanager
async def open_state(
    workspace: Workspace, permit: Permit | None = None
) -> AsyncIterator[OpenState]:
    url, folder = _locate_store(workspace), workspace.state()
    dialect = dialect_of(url)
    note = folder / f"opened-{bytes_digest(dialect.place(url).encode())[-16:]}"
    # Another process may be creating the keys, the store and the note right now, so they are read
    # in the reverse of that order.
    known = note.read_text() if note.exists() else None
    must_exist = known is not None and permit not in (Permit.CREATE, Permit.RESTORE)
    if must_exist and dialect.is_missing(url):
        raise _refused(_LOST)
    async with closing(Store(dialect.engine(url))) as store:
        version, owner = await store.read(lambda tx: (schema.version(tx), schema.keyring_of(tx)))
        if must_exist and not owner:
            raise _refused(_LOST)
        if permit is Permit.CREATE and owner:
            raise _refused(
                "There is a store already. To begin again, "
                "move it away or empty the database first."
            )
        is_first_use = permit is None and not any(folder.glob("opened-*"))
        if (
            is_first_use
            and not owner
            and url != store_url(folder)
            and _has_keys_from_elsewhere(workspace)
        ):
            raise _refused(_EMPTY)
        keyring = _keys(
            workspace, may_create=not owner and (is_first_use or permit is Permit.CREATE)
        )
        # Only this folder opens its SQLite file, so it knows that such a store was never upgraded.
        may_sign = permit is Permit.UPGRADE or (known is None and url == store_url(folder))
        if permit is Permit.RESTORE and version != unproven.SCHEMA:
            # The store is not bound to keys yet, because the export says which it belongs with.
            await store.write(schema.upgrade, sync=True)
        elif version != schema.VERSION or owner != keyring.identity:
            await store.write(partial(_prepare, keyring, may_sign), sync=True)
        if permit is Permit.ACCEPT:
            await store.write(partial(_accept, keyring, known), sync=True)
        state = OpenState(store, keyring, workspace, str(note.relative_to(workspace.root)))
        if permit is not Permit.RESTORE:
            await state.note_store(None if permit else known)
        await store.prepare_to_glance()
        yield state


def _locate_store(workspace: Workspace) -> str:
    """Return the store's URL even while the settings are broken, so that revoking still works."""
    state = workspace.state()
    remembered = state / "store.url"
    last = remembered.read_text() if remembered.exists() else ""
    try:
        written = load_settings(workspace).store.url or ""
    except BrokenWorkspace:
        written = last
    if written != last:
        remembered.write_text(written)
    if not written:
        return store_url(state)
    url = References(workspace.root).expand(written)
    if not re.fullmatch(
        r"postgres(ql)?://([^/@]*@)?[^/@:]*(:\d{1,5})?(/.*)?|postgres(ql)?://([^/@]*@)?\[.*", url
    ):
        cause = (
            "store.url must be like postgresql://USER:PASSWORD@HOST/DATABASE, "
            "with the password percent-encoded"
        )
        raise BrokenWorkspace.at(SETTINGS, cause)
    return url


def _has_keys_from_elsewhere(workspace: Workspace) -> bool:
    """Return whether the keys were copied here, as they are for a new replica."""
    return key_path(workspace.state()).exists() and not (workspace.state() / _MADE_KEYS).exists()


def _keys(workspace: Workspace, *, may_create: bool) -> Keyring:
    path = key_path(workspace.state())
    if path.exists():
        return Keyring(path)
    if not may_create:
        raise _refused(
            f"{path} is missing, and what is stored can't be read or verified with new keys. "
            "Copy it from a backup or from another replica. "
            "To begin again, move the store away and run: pratique store create"
        )
    (workspace.state() / _MADE_KEYS).touch()
    return Keyring.open(workspace.state())


def _prepare(keyring: Keyring, may_sign: bool, tx: Transaction) -> None:
    """Migrate the store and bind it to the keys.

    This runs under the write lock and checks everything again, because another process may have
    done the work.
    """
    owner = schema.keyring_of(tx)
    if owner not in (None, keyring.identity):
        raise unavailable(
            f"it belongs with other keys than {keyring.path}. "
            "Copy keys.json from a workspace that uses it"
        )
    if schema.version(tx) == unproven.SCHEMA and not may_sign:
        raise _refused(_OLD)
    schema.upgrade(tx, keyring)
    if owner is None:
        schema.set_keyring(tx, keyring.identity)
        if not withdrawals.stored(tx, Proofs(keyring)):
            revocations.reconcile(tx, Proofs(keyring))


def _accept(keyring: Keyring, store_id: str | None, tx: Transaction) -> None:
    last = checkpoints.newest(tx, keyring)
    revocations.reconcile(tx, Proofs(keyring), store_id, after=last.withdrawals)
    checkpoints.sign_next(tx, keyring, last, {})


def _refused(cause: str) -> Refusal:
    return Refusal(RefusalType.STORE_UNAVAILABLE, cause)
