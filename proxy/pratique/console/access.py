"""Decides what a person may see and decide in the console. It does no I/O."""

from dataclasses import dataclass

from pratique.approvals.authority import Person, may_decide
from pratique.console.passes import Role
from pratique.core.caller import Caller
from pratique.core.jsonrpc import member
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.workspace.access import ConsoleSettings, ViewerSettings

SECTIONS = ("overview", "review", "approvals", "activity", "policy", "releases")


@dataclass(frozen=True)
class Access:
    """The rights of one person. An `entry` is a record, an approval or an allowance, as JSON."""

    person: Person
    role: Role
    views: tuple[ViewerSettings, ...] | None = None
    """The tenants and upstreams whose calls the person sees. None stands for everything."""

    @property
    def sections(self) -> tuple[str, ...]:
        """The parts of the console that the person may open.

        A person who does not see everything gets only those that check each entry with `sees`.
        """
        if self.views is None:
            return SECTIONS
        return ("approvals", "activity") if self.views else ("approvals",)

    def require(self, role: Role, section: str) -> None:
        if self.role < role:
            raise Refusal(RefusalType.DENIED, f"This needs the role {role.name.lower()}.")
        if section not in self.sections:
            message = f"Your groups give you only: {', '.join(self.sections)}."
            raise Refusal(RefusalType.DENIED, message)

    def sees(self, entry: Object) -> bool:
        tenant, upstream = member(entry, "caller").get("tenant"), entry.get("upstream")
        return self.views is None or any(view.covers(tenant, upstream) for view in self.views)

    def decides(self, entry: Object) -> bool:
        """Return whether the person may answer an approval, or end an allowance."""
        if self.role is Role.APPROVER:
            return may_decide(entry, self.person)
        return self.role is Role.MAINTAINER

    def sees_approval(self, entry: Object) -> bool:
        return self.sees(entry) or self.decides(entry)


def access_of(caller: Caller, team: ConsoleSettings | None) -> Access:
    """Return the rights of a person who has signed in, or refuse if they have none."""
    if team and caller.issuer == team.issuer:
        person, groups = Person(caller.subject, caller), {*caller.groups, *caller.roles}
        if not groups.isdisjoint(team.maintainers):
            return Access(person, Role.MAINTAINER)
        role = Role.VIEWER if groups.isdisjoint(team.approvers) else Role.APPROVER
        if not groups.isdisjoint(team.viewers):
            return Access(person, role)
        views = tuple(view for view in team.limited_viewers if view.group in groups)
        if views or role is Role.APPROVER:
            return Access(person, role, views)
    message = f"{caller.subject} is in none of the groups that may use this console."
    raise Refusal(RefusalType.DENIED, message)
