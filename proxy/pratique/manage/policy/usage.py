"""Learns from recorded calls which groups use which tools, and with which arguments."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from pratique.core.strictjson import Object
from pratique.manage.policy.bounds import Bound, Values

MOST_ARGUMENTS = 200
"""The most argument names of one upstream that are followed."""


@dataclass(frozen=True)
class Use:
    """Says that callers in these groups use these tools. With no groups, it is every caller."""

    upstream: str
    tools: tuple[str, ...]
    groups: tuple[str, ...]
    calls: int


@dataclass(frozen=True)
class Argument:
    upstream: str
    name: str
    tools: tuple[str, ...]
    bound: Bound


class Usage:
    def __init__(self) -> None:
        self.calls = Counter[tuple[str, str]]()
        self._users: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._groups: dict[str, set[str]] = defaultdict(set)
        self._arguments: dict[str, dict[str, tuple[set[str], Values]]] = defaultdict(dict)

    def add(self, policy_input: Object) -> None:
        caller, upstream = policy_input["caller"], policy_input["upstream"]["name"]
        tool, groups = policy_input["target"]["name"], {*caller["groups"], *caller["roles"]}
        user = repr([caller["issuer"], caller["subject"], sorted(groups)])
        self.calls[upstream, tool] += 1
        self._users[upstream, tool].add(user)
        self._groups[user] = groups
        # An upstream's tools mostly mean the same by one name, so their values are pooled.
        arguments = self._arguments[upstream]
        for name, given in policy_input["arguments"].items():
            if name not in arguments and len(arguments) < MOST_ARGUMENTS:
                arguments[name] = set(), Values(name)
            if name in arguments and given is not None:
                tools, values = arguments[name]
                tools.add(tool)
                for value in given if isinstance(given, list) else [given]:
                    values.add(value)

    def uses(self) -> Iterator[Use]:
        sizes = Counter(group for groups in self._groups.values() for group in groups)
        alike: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
        for (upstream, tool), users in sorted(self._users.items()):
            alike[upstream, self._best_groups(users, sizes)].append(tool)
        for (upstream, groups), tools in alike.items():
            calls = sum(self.calls[upstream, tool] for tool in tools)
            yield Use(upstream, tuple(tools), groups, calls)

    def arguments(self) -> Iterator[Argument]:
        for upstream, arguments in sorted(self._arguments.items()):
            for name, (tools, values) in sorted(arguments.items()):
                if bound := values.bound():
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
