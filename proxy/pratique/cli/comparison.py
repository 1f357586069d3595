"""Prints what a comparison of two upstreams has found."""

from collections import Counter
from collections.abc import Iterable
from statistics import median

from pratique.cli.output import count, say
from pratique.core.text import one_line
from pratique.manage.behaviour.differences import Difference
from pratique.manage.behaviour.replay import ComparedCall, ComparedDescriptor, ComparedUpstreams

SLOWER_FACTOR = 2
SLOWER_MS = 100
"""A call is named as slower only if it is past both, since one measurement is noisy."""


def print_descriptors(descriptors: list[ComparedDescriptor]) -> None:
    for each in descriptors:
        say((f"{each.kind} {one_line(each.name)}", "bold"), f" is {each.state}")
        _print_differences(each.differences)
    differ = count(len(descriptors), "differs", "differ") if descriptors else "the same"
    say(("descriptors  ", "dim"), differ)


def print_calls(test: ComparedUpstreams) -> None:
    for call in test.calls:
        _print_call(call)
    states = Counter(call.state.replace("-", " ") for call in test.calls)
    say(("calls        ", "dim"), ", ".join(f"{number} {each}" for each, number in states.items()))
    sent = [(call.old, call.new) for call in test.calls if call.old and call.new]
    if failed := [sum(each.outcome != "ok" for each in side) for side in zip(*sent, strict=True)]:
        say(("errors       ", "dim"), f"{failed[0]} old, {failed[1]} new")
    if times := [(old.ms, new.ms) for old, new in sent if old.outcome == new.outcome == "ok"]:
        old, new = (median(side) for side in zip(*times, strict=True))
        say(("latency      ", "dim"), f"{old:.1f} ms old, {new:.1f} ms new, at the median")
    if not test.has_success:
        say(("No call succeeded at the old upstream, so this shows nothing.", "yellow"))


def _print_call(call: ComparedCall) -> None:
    title, old, new = (f"call {call.number}, {one_line(call.tool)}", "bold"), call.old, call.new
    if call.reason:
        say(title, f" is not compared. {call.reason}")
    elif old and new and call.differences:
        endings = f": {old.outcome}, and now {new.outcome}" if old.outcome != new.outcome else ""
        say(title, f" differs{endings}")
        _print_differences(call.differences)
    elif old and new and new.ms > max(old.ms * SLOWER_FACTOR, old.ms + SLOWER_MS):
        say(title, f" is the same but slower: {old.ms:.0f} ms, and now {new.ms:.0f} ms")


def _print_differences(differences: Iterable[Difference]) -> None:
    for each in differences:
        if each.field:
            say(one_line(each.field), margin="  ")
        say(each.old or "(absent)", margin=("    old  ", "red"), hanging=True)
        say(each.new or "(absent)", margin=("    new  ", "green"), hanging=True)
