"""The names of people, which records don't hold, and how a person is shown with theirs."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object
from pratique.core.text import one_line

LONGEST = 200
IDENTITY = ("issuer", "tenant", "subject")

Mention: TypeAlias = Object | str
"""A person as a record has them: `Caller.summary`, or the bare subject in an act's `by`."""


class Name(NamedTuple):
    name: str | None
    address: str | None


def name_in(claims: Object) -> Name:
    """Return the name and the address in a token's claims, as OpenID Connect and Entra put them."""

    def text(claim: str) -> str | None:
        value = claims.get(claim)
        return value.strip()[:LONGEST] or None if isinstance(value, str) else None

    name = text("name") or " ".join(filter(None, [text("given_name"), text("family_name")]))
    email = None if claims.get("email_verified") in (False, "false") else text("email")
    return Name(name or None, email or text("upn") or text("preferred_username"))


class PeopleNames:
    """Holds the names of some people. Each has the fields of `IDENTITY`, `name` and `address`."""

    def __init__(self, people: Iterable[Object] = ()) -> None:
        self.people = list(people)
        self._by_subject: dict[str, list[Object]] = {}
        for each in self.people:
            self._by_subject.setdefault(each["subject"], []).append(each)

    def of(self, person: Mention) -> Object:
        """Return the entry of a person. It is empty if they are unknown, or could be several."""
        found = self._by_subject.get(subject_of(person), [])
        if isinstance(person, dict):
            found = [each for each in found if is_same(each, person)]
        return found[0] if len(found) == 1 else {}

    def label(self, person: Mention | None) -> str:
        """Return a person as one line. People may choose their names, so it has the subject too."""
        known, subject = self.of(person or ""), subject_of(person)
        address = known.get("address") and f"<{known['address']}>"
        words = " ".join(one_line(each) for each in (known.get("name"), address) if each)
        return f"{words} ({one_line(subject)})" if words else one_line(subject)


def is_same(one: Object, other: Object) -> bool:
    return all(one.get(field) == other.get(field) for field in IDENTITY)


def subject_of(person: Any) -> str:
    subject = person.get("subject") if isinstance(person, dict) else person
    return subject if isinstance(subject, str) else ""


def author_of(entry: Object) -> Mention | None:
    """Return who made the call or did the act that a record is about."""
    return entry.get("caller") or entry.get("person") or entry.get("by")


def mentions_in(entry: Object) -> Iterator[Mention]:
    """Yield the people in a record, an approval or an allowance. Arguments are never searched."""
    allowances = entry.get("allowances") or [entry.get("allowance")]
    others = [
        entry.get("by"),
        entry.get("denied_by"),
        *member(entry, "consents").values(),
        *member(entry, "approval").values(),
        *(member(each, "by") for each in allowances),
    ]
    if author := author_of(entry):
        yield author
    yield from (each for each in others if each and isinstance(each, dict))
