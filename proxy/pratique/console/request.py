"""What an endpoint of the management API is given."""

from dataclasses import dataclass
from typing import TypeVar

import msgspec

from pratique.approvals.authority import Person
from pratique.console.access import Access
from pratique.core.errors import UsageError
from pratique.core.strictjson import Object
from pratique.runtime.runtime import Runtime
from pratique.runtime.services import Services
from pratique.workspace.release import Release

T = TypeVar("T")


@dataclass(frozen=True)
class ApiRequest:
    """Holds what an endpoint is given, whether the request came as JSON or from a form."""

    runtime: Runtime
    access: Access
    name: str
    """The part of the path that varies: an upstream's name, or the id of an approval or a call."""
    fields: Object
    """The fields of the query or of the body."""

    @property
    def person(self) -> Person:
        return self.access.person

    @property
    def services(self) -> Services:
        return self.runtime.services

    @property
    def release(self) -> Release:
        return self.runtime.gates().release

    def problems(self) -> list[str]:
        """Return why this server has not taken an edit or a publication, or will take no more."""
        found = [self.runtime.problem]
        if self.runtime.follower:
            found.append(self.runtime.follower.settings_problem())
        return list(dict.fromkeys(filter(None, found)))

    def unpublished(self) -> list[str]:
        """Return the upstreams that this server's own settings have, and its release has not."""
        follower = self.runtime.follower
        if follower is None or follower.settings_problem():
            return []
        return sorted(follower.settings.upstreams.keys() - self.release.settings.upstreams.keys())

    def read(self, shape: type[T]) -> T:
        """Return the fields as `shape`, or raise a `UsageError` that names the wrong one."""
        try:
            return msgspec.convert(self.fields, shape, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(f"The request can't be read: {error}") from None


class Fields(msgspec.Struct, forbid_unknown_fields=True):
    pass
