from decimal import Decimal

import pytest

from pratique.core.descriptors import Descriptor, Kind
from pratique.registry import findings as findings_module
from pratique.registry.findings import Findings

HERE = Descriptor(Kind.ORIGIN, "origin", {"command": ["here"]})
THERE = Descriptor(Kind.ORIGIN, "origin", {"command": ["there"]})


def tool(name, description=""):
    return Descriptor(
        Kind.TOOL, name, {"name": name, "description": description, "max": Decimal("1e400")}
    )


@pytest.fixture
def findings(store):
    return Findings(store)


async def names(findings):
    return [finding.descriptor.name for finding in await findings.waiting("git")]


async def test_finding_comes_back_as_seen_and_repeating_it_writes_nothing(
    store, findings, monkeypatch
):
    seen = tool("a\0", "\u202e")
    assert await findings.add("git", HERE, [seen, seen]) == 1
    monkeypatch.setattr(store, "write", None)
    assert await findings.add("git", HERE, [seen]) == 0

    [finding] = await findings.waiting()
    assert (finding.upstream, finding.origin, finding.descriptor, finding.shown_at) == (
        "git",
        HERE.digest,
        seen,
        None,
    )
    assert finding.descriptor.digest == seen.digest


async def test_rejection_holds_for_that_form_origin_and_upstream_only(findings):
    await findings.add("git", HERE, [tool("a")])
    await findings.reject(await findings.waiting())

    assert await findings.add("git", HERE, [tool("a")]) == 0
    assert await findings.waiting() == []
    assert await findings.add("git", HERE, [tool("a", "changed")]) == 1
    assert await findings.add("git", THERE, [tool("a")]) == 1
    assert await findings.add("other", HERE, [tool("a")]) == 1
    assert [finding.descriptor for finding in await findings.rejected("git")] == [tool("a")]


async def test_form_that_arrives_after_the_review_is_not_marked_shown(findings):
    await findings.add("git", HERE, [tool("a")])
    reviewed = await findings.waiting()
    await findings.add("git", HERE, [tool("a", "swapped")])
    await findings.mark_shown(reviewed)

    assert [bool(finding.shown_at) for finding in await findings.waiting()] == [True, False]


async def test_removed_finding_returns_when_it_is_seen_again(store, findings):
    await findings.add("git", HERE, [tool("a"), tool("b")])
    await Findings(store).remove((await findings.waiting())[:1])

    assert await names(findings) == ["b"]
    assert await findings.add("git", HERE, [tool("a")]) == 1


async def test_upstream_that_keeps_changing_displaces_only_its_oldest_unshown_findings(
    findings, monkeypatch
):
    monkeypatch.setattr(findings_module, "MAX_FINDINGS", 3)
    await findings.add("other", HERE, [tool("a")])
    await findings.add("git", HERE, [tool("shown")])
    await findings.mark_shown(await findings.waiting("git"))
    for name in "abcde":
        await findings.add("git", HERE, [tool(name)])

    assert await names(findings) == ["shown", "d", "e"]
    assert len(await findings.waiting("other")) == 1


async def test_flood_is_cut_at_the_byte_limit_and_does_not_churn(findings, monkeypatch):
    monkeypatch.setattr(findings_module, "MAX_BYTES", 2500)
    flood = [tool("huge", "x" * 3000), *(tool(name, "x" * 1000) for name in "abc")]

    assert [await findings.add("git", HERE, flood) for _ in range(2)] == [2, 0]
    assert await names(findings) == ["a", "b"]
