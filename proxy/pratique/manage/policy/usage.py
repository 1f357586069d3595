"""Learns from recorded calls which groups use which tools, and with which arguments."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from pratique.core.descriptors import Effect
from pratique.core.strictjson import Object
from pratique.manage.policy.bounds import LEAST_CALLS, MOST_RARE, Bound, Values

MOST_ARGUMENTS = 200
"""The most argument names of one upstream that are followed."""
MOST_NAMES = 60
"""With more argument names than this, an upstream gets no rule that lists them."""


@dataclass(frozen=True)
class GroupUsage:
    """Says that callers in these groups use these tools. With no groups, it is every caller."""

    upstream: str
    tools: tuple[str, ...]
    groups: tuple[str, ...]
    calls: int
    callers: int


@dataclass(frozen=True)
class Argument:
    upstream: str
    name: str
    tools: tuple[str, ...]
    bound: Bound


@dataclass(frozen=True)
class ArgumentNames:
    """Says that calls of an upstream's tools have given only arguments of these names."""

    upstream: str
    names: tuple[str, ...]
    calls: int


class _Given:
    """Holds what calls gave under one name. An upstream's tools mostly mean the same by it."""

    def __init__(self, name: str) -> None:
        self.calls = 0
        self.tools: set[str] = set()
        self.values = Values(name)
        self.changing_tools: set[str] = set()
        self.changing_values = Values(name)

    def add(self, target: Object, value: Any) -> None:
        self.calls += 1
        if value is not None:
            self.tools.add(target["name"])
            self.values.add(value)
            if target["effect"] != Effect.READ:
                self.changing_tools.add(target["name"])
                self.changing_values.add(value)

    def bounds(self) -> Iterator[tuple[set[str], Bound]]:
        """Give tools that change things their own bound if it can be, which reads don't widen."""
        shared, own = self.values.bound(), self.changing_values.bound()
        tools = self.tools
        if own and not (shared and (shared.kind, shared.members) == (own.kind, own.members)):
            tools = tools - self.changing_tools
            yield self.changing_tools, own
        if shared and tools:
            yield tools, shared


class Usage:
    def __init__(self) -> None:
        self.calls = Counter[tuple[str, str]]()
        self._users: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._groups: dict[str, set[str]] = defaultdict(set)
        self._arguments: dict[str, dict[str, _Given]] = defaultdict(dict)

    def add(self, policy_input: Object) -> None:
        caller, upstream = policy_input["caller"], policy_input["upstream"]["name"]
        tool, groups = policy_input["target"]["name"], {*caller["groups"], *caller["roles"]}
        user = repr([caller["issuer"], caller["subject"], sorted(groups)])
        self.calls[upstream, tool] += 1
        self._users[upstream, tool].add(user)
        self._groups[user] = groups
        arguments = self._arguments[upstream]
        for name, value in policy_input["arguments"].items():
            if name not in arguments and len(arguments) < MOST_ARGUMENTS:
                arguments[name] = _Given(name)
            if name in arguments:
                arguments[name].add(policy_input["target"], value)

    def uses(self) -> Iterator[GroupUsage]:
        sizes = Counter(group for groups in self._groups.values() for group in groups)
        alike: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
        for (upstream, tool), users in sorted(self._users.items()):
            alike[upstream, self._best_groups(users, sizes)].append(tool)
        for (upstream, groups), tools in alike.items():
            calls = sum(self.calls[upstream, tool] for tool in tools)
            callers = set().union(*(self._users[upstream, tool] for tool in tools))
            yield GroupUsage(upstream, tuple(tools), groups, calls, len(callers))

    def argument_names(self) -> Iterator[ArgumentNames]:
        """Yield the argument names of each upstream at which new names have become rare.

        Without these, a new argument such as `bcc` would get round the bound on `to`.
        """
        for upstream, arguments in sorted(self._arguments.items()):
            calls = sum(count for (name, _), count in self.calls.items() if name == upstream)
            rare = sum(given.calls == 1 for given in arguments.values())
            is_settled = calls >= LEAST_CALLS and rare <= MOST_RARE * calls
            if is_settled and 0 < len(arguments) <= MOST_NAMES:
                yield ArgumentNames(upstream, tuple(sorted(arguments)), calls)

    def arguments(self) -> Iterator[Argument]:
        for upstream, arguments in sorted(self._arguments.items()):
            for name, given in sorted(arguments.items()):
                for tools, bound in given.bounds():
                    yield Argument(upstream, name, tuple(sorted(tools)), bound)

    def _best_groups(self, users: set[str], sizes: Counter[str]) -> tuple[str, ...]:
        """Return each user's group in which the tool is most common.

        A group of everybody loses to a team, and a group of one loses to a larger team.
        """
        if not all(self._groups[user] for user in users):
            return ()
        using = Counter(group for user in users for group in self._groups[user])
        ranked = sorted(using, key=lambda group: (-Fraction(using[group], sizes[group] + 1), group))
        best = {next(group for group in ranked if group in self._groups[user]) for user in users}
        return tuple(sorted(best))
