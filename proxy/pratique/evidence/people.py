"""Remembers the name and the address behind each subject, and finds people by them.

They are stored apart from the records, so the chain still verifies when they are erased.
"""

import time
from collections.abc import Iterable

from pratique.core import strictjson
from pratique.core.cache import Cache
from pratique.core.caller import Caller
from pratique.core.digests import value_digest
from pratique.core.people import IDENTITY, Name, PeopleNames, mentions_in, name_in, subject_of
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet
from pratique.keys.keyring import Keyring
from pratique.store import people as table
from pratique.store.people import PersonRow
from pratique.store.store import Store
from pratique.store.transactions import Transaction

RENEW_AFTER = 6 * 3600
"""A process writes a person's row at most this often, unless their name changes."""
RETRY_AFTER = 60


class People:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring
        self._noted: Cache[tuple[str, Name], bool] = Cache(100_000)
        self._writing = TaskSet()

    async def close(self) -> None:
        await self._writing.wait()

    def note(self, caller: Caller, retention: float) -> None:
        """Store the name in a caller's token, in the background. No call waits or fails for it."""
        if not (retention and caller.claims):
            return
        name = name_in(caller.claims)
        if any(name) and not self._noted.get((caller.key, name)):
            renew_at = time.time() + min(RENEW_AFTER, retention / 2)
            self._noted.put((caller.key, name), True, renew_at)
            self._writing.start(self._write(caller, name))

    async def named_in(self, entries: Iterable[Object]) -> PeopleNames:
        """Return the names of the people in these records, approvals or allowances."""
        mentions = [each for entry in entries for each in mentions_in(entry)]
        subjects = {subject_of(each) for each in mentions}
        known = PeopleNames(await self.with_subjects(subjects))
        # Somebody at another issuer or tenant may have the same subject, and is left out.
        return PeopleNames(
            {id(found): found for each in mentions if (found := known.of(each))}.values()
        )

    async def with_subjects(self, subjects: set[str]) -> list[Object]:
        rows = await self._store.read(lambda tx: table.with_subjects(tx, subjects), searching=True)
        return [each for each in self._opened(rows) if each["subject"] in subjects]

    async def called(self, text: str) -> list[Object]:
        """Return the people whose whole name or address is `text`, in whatever case."""
        wanted = self._hash(text)
        rows = await self._store.read(lambda tx: table.with_hash(tx, wanted), searching=True)
        return self._opened(rows)

    async def subjects_for(self, text: str | None) -> tuple[str, ...] | None:
        """Return the subjects that a search for a subject, a name or an address stands for."""
        if text is None:
            return None
        return text, *(each["subject"] for each in await self.called(text))

    def erase(self, people: Iterable[Object], tx: Transaction) -> None:
        table.remove(tx, [self._id(each) for each in people])

    async def erase_before(self, moment: float) -> None:
        """Erase the people who have not been seen since."""
        if await self._store.read(lambda tx: table.any_seen_before(tx, moment)):
            await self._store.write(lambda tx: table.remove_seen_before(tx, moment))

    async def _write(self, caller: Caller, name: Name) -> None:
        identity = {field: getattr(caller, field) for field in IDENTITY}
        person_id = self._id(identity)

        def save(tx: Transaction) -> None:
            # An access token often says less than the same person's ID token, and erases nothing.
            earlier = next(iter(self._opened(table.with_id(tx, person_id))), {})
            known = {field: text or earlier.get(field) for field, text in name._asdict().items()}
            sealed = self._keyring.encrypt("person", strictjson.dumps(identity | known), person_id)
            name_hash, address_hash = (text and self._hash(text) for text in known.values())
            row = PersonRow(person_id, caller.subject, name_hash, address_hash, sealed, time.time())
            table.save(tx, row)

        try:
            await self._store.write(save)
        except Refusal:
            self._noted.put((caller.key, name), True, time.time() + RETRY_AFTER)

    def _opened(self, rows: Iterable[PersonRow]) -> list[Object]:
        documents = (self._keyring.decrypt("person", row.sealed, row.id) for row in rows)
        return [strictjson.loads(each) for each in documents if each]

    def _id(self, person: Object) -> str:
        return value_digest([person[field] for field in IDENTITY])

    def _hash(self, text: str) -> str:
        # A name from a command line may hold bytes that are not UTF-8.
        return self._keyring.blind(f"person {text.strip().casefold()!a}")
