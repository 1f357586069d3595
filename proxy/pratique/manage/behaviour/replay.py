"""Replays a corpus at two upstreams. Each call is an operation that passes the whole gate."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

from msgspec import structs

from pratique import VERSION
from pratique.core.caller import LOCAL_CALLER
from pratique.core.descriptors import Descriptor, Effect, Key, Kind
from pratique.core.errors import UsageError
from pratique.core.exchange import ClientContext, Outcome, SilentHost, ending_of
from pratique.core.refusals import Refusal
from pratique.gate.gateway import Gateway
from pratique.manage.access.acts import local_person
from pratique.manage.behaviour.differences import Difference, differences
from pratique.manage.lookup import find_upstream
from pratique.mcp.methods import CALL, LISTINGS
from pratique.mcp.revisions import STATELESS
from pratique.registry.compare import form_of
from pratique.registry.diff import changes
from pratique.runtime.services import Services
from pratique.runtime.standalone import standalone_gateway
from pratique.workspace.bundle import pack
from pratique.workspace.corpus import Corpus, CorpusCall
from pratique.workspace.load import release_in
from pratique.workspace.release import Release

MOST_DIFFERENCES = 20
"""A report lists this many for one call or descriptor."""

_CLIENT = ClientContext(
    LOCAL_CALLER, STATELESS, info={"name": "pratique compare", "version": VERSION}
)
_COMPARED = (Kind.TOOL, Kind.PROMPT, Kind.TEMPLATE, Kind.INSTRUCTIONS, Kind.CAPABILITY)


class Side(NamedTuple):
    """One of the two upstreams, with the release that configures and approves it."""

    release: Release
    name: str


@dataclass(frozen=True)
class SentCall:
    operation_id: str
    outcome: str
    ms: float


@dataclass(frozen=True)
class ComparedCall:
    number: int
    tool: str
    state: Literal["same", "different", "not-compared"]
    reason: str | None = None
    """Why it was not compared."""
    old: SentCall | None = None
    new: SentCall | None = None
    differences: list[Difference] = field(default_factory=list)


@dataclass(frozen=True)
class ComparedDescriptor:
    kind: Kind
    name: str
    state: Literal["added", "removed", "changed"]
    differences: list[Difference] = field(default_factory=list)


@dataclass(frozen=True)
class ComparedUpstreams:
    """How two upstreams differ in their descriptors, and in their answers to a corpus."""

    corpus: str
    """The corpus's digest."""
    descriptors: list[ComparedDescriptor]
    """Only those that differ."""
    calls: list[ComparedCall]

    @property
    def has_success(self) -> bool:
        """Two upstreams that fail every call, as with a wrong key, have shown nothing."""
        return any(each.old and each.old.outcome == "ok" for each in self.calls)

    @property
    def behaves_alike(self) -> bool:
        return self.has_success and all(each.state == "same" for each in self.calls)


def require_mcp(side: Side) -> None:
    if find_upstream(side.release.settings, side.name).protocol != "mcp":
        raise UsageError(f"{side.name} is an agent, and a corpus has only calls of MCP tools.")


def effect_at(side: Side, tool: str) -> Effect | None:
    """Return a tool's approved effect, or None if it has no pin, so that the gate refuses it."""
    pin = side.release.registry[side.name].get(Key(Kind.TOOL, tool))
    return pin.effect if pin else None


async def compare_upstreams(
    services: Services, corpus: Corpus, old: Side, new: Side, progress: Callable[[str], None]
) -> ComparedUpstreams:
    """Start both upstreams afresh, and send each call to the old one and then to the new one."""
    async with (
        standalone_gateway(services, _without_history(old.release)) as old_gateway,
        standalone_gateway(services, _without_history(new.release)) as new_gateway,
    ):
        progress("starting both")
        # This starts the upstreams too, so that no call's time includes a start.
        offered = await _offered(old_gateway, old), await _offered(new_gateway, new)
        calls = []
        for number, call in enumerate(corpus.calls, 1):
            progress(f"call {number} of {len(corpus.calls)}, {call.tool}")
            effects = {effect_at(old, call.tool), effect_at(new, call.tool)}
            if effects - {Effect.READ, None} and not call.safe:
                why = "It was not sent, because it is not a read and is not marked as safe."
                calls.append(ComparedCall(number, call.tool, "not-compared", why))
                continue
            first = await _send(old_gateway, old.name, call)
            second = await _send(new_gateway, new.name, call)
            calls.append(_compared_call(corpus, number, first, second))
    act = {"act": "compare", "by": local_person(), "upstream": old.name, "with": new.name}
    states = dict(Counter(each.state for each in calls))
    await services.ledger.act({**act, "corpus": corpus.digest, "calls": states})
    return ComparedUpstreams(corpus.digest, _compared_descriptors(*offered), calls)


def _without_history(release: Release) -> Release:
    """Return the release with its history switched off.

    No model reads the results, so they must not change how the person's own calls are judged.
    """
    written = {**release.written, "history": {"window": "0s"}}
    return release_in(pack(written, release.policies, release.registry))


async def _offered(gateway: Gateway, side: Side) -> dict[Key, Descriptor]:
    """Return what an upstream says in its approved lists, whether each entry is approved or not."""
    offered: dict[Key, Descriptor] = {}
    for kind in (Kind.TOOL, Kind.PROMPT, Kind.TEMPLATE):
        method = LISTINGS[kind].method
        capability = Key(Kind.CAPABILITY, method.capability or "")
        if kind is Kind.TOOL or capability in side.release.registry[side.name]:
            offer = await gateway.offer(side.name, method, _CLIENT, kind)
            if isinstance(offer, Refusal):
                raise offer
            offered |= {each.key: each for each in offer.survey.descriptors}
    return {key: each for key, each in offered.items() if key.kind in _COMPARED}


async def _send(gateway: Gateway, name: str, call: CorpusCall) -> tuple[SentCall, Outcome]:
    params = {"name": call.tool, "arguments": call.arguments}
    # With a trace of its own, the call takes nothing from the budget of a host's task.
    trace = {"traceparent": f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-00"}
    operation = structs.replace(CALL.operation(CALL.method, _CLIENT, params), trace=trace)
    began = time.perf_counter()
    outcome = await gateway.run(name, operation, SilentHost())
    ms = round((time.perf_counter() - began) * 1000, 1)
    return SentCall(operation.id, ending_of(outcome), ms), outcome


def _compared_call(
    corpus: Corpus, number: int, old: tuple[SentCall, Outcome], new: tuple[SentCall, Outcome]
) -> ComparedCall:
    call, (old_sent, before), (new_sent, after) = corpus.calls[number - 1], old, new
    if isinstance(before, Refusal) and isinstance(after, Refusal):
        why = f"Both were refused. {' '.join(dict.fromkeys([before.message, after.message]))}"
        return ComparedCall(number, call.tool, "not-compared", why, old_sent, new_sent)
    changed = islice(differences(before, after, [corpus, call]), MOST_DIFFERENCES)
    found = [Difference.of(each) for each in changed]
    return ComparedCall(
        number, call.tool, "different" if found else "same", None, old_sent, new_sent, found
    )


def _compared_descriptors(
    old: Mapping[Key, Descriptor], new: Mapping[Key, Descriptor]
) -> list[ComparedDescriptor]:
    compared = []
    for key in sorted(old.keys() | new.keys()):
        if key not in old or key not in new:
            compared.append(ComparedDescriptor(*key, "added" if key in new else "removed"))
        elif form_of(old[key]) != form_of(new[key]):
            changed = changes(old[key].body, new[key].body)[:MOST_DIFFERENCES]
            compared.append(ComparedDescriptor(*key, "changed", list(map(Difference.of, changed))))
    return compared
