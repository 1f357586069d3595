"""Keeps an operation within the tool set through which it came, and within its declared effect."""

from collections.abc import Sequence

from pratique.core.descriptors import highest
from pratique.core.exchange import ClientContext, Operation, Target
from pratique.core.refusals import Refusal, RefusalType
from pratique.gate.ownership import CallTerms
from pratique.workspace.release import Release


class ToolsetCheck:
    """Routing has looked at the set already, but the release may have changed while a call waited.

    This check holds in `observe` mode too.
    """

    def __init__(self, name: str, release: Release) -> None:
        self._name = name
        self._release = release

    def require(self, operation: Operation, target: Target, tasks: Sequence[CallTerms]) -> None:
        if (name := operation.client.toolset) is None:
            return
        for owned, terms in zip(operation.held, tasks, strict=True):
            if not self.has_task(operation.client, terms):
                raise Refusal(RefusalType.NOT_FOUND, f"There is no such {owned.kind}.")
        if not (operation.is_probe or self._has_target(name, operation)):
            raise not_in_set(name, target.kind)
        if highest(target.effect, operation.highest_effect) is not operation.highest_effect:
            raise Refusal(
                RefusalType.WRONG_EFFECT,
                f"This tool's effect is {target.effect}, so it was not called. "
                f"Call it with call_{target.effect}_tool.",
            )

    def has_task(self, client: ClientContext, terms: CallTerms) -> bool:
        """A task is in a set if the tool that began it is."""
        if client.toolset is None:
            return True
        toolset, tool = self._release.toolset(client.toolset), terms.descriptor
        return tool is not None and toolset.has(self._name, tool.key)

    def _has_target(self, name: str, operation: Operation) -> bool:
        toolset = self._release.toolset(name)
        if operation.pin is not None:
            # A fallback answers for the primary, whose tool the set must have.
            upstream = operation.follows.upstream if operation.follows else self._name
            return toolset.has(upstream, operation.pin)
        match operation.method.target:
            case "resource":
                return toolset.has_resources_of(self._name)
            case "task":
                return bool(operation.held)
            case "roots":
                return self._name in self._release.behind(name)
        return False


def not_in_set(toolset: str, kind: str) -> Refusal:
    """Return the one refusal for what is outside a set and for what does not exist."""
    return Refusal(RefusalType.NOT_FOUND, f"The tool set {toolset} has no such {kind}.")
