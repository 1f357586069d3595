"""People are shown and found by name, and a name can be erased."""

import csv
import io

import pytest

from pratique.runtime.runtime import tidy
from pratique.store import people
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

ALICE = {"subject": "00u616c", "name": "Alice Ng", "email": "alice@example.com"}
LABEL = "Alice Ng <alice@example.com> (00u616c)"


async def known(proxy):
    return (await proxy.api("/activity"))[1]["people"]


async def test_the_console_shows_and_finds_people_by_name(proxy, team):
    approval = await team.hold("calendar", "finance x", **ALICE)
    await team.hold("calendar", "finance y", "00u616c", "globex", name="Namesake")
    await team.hold("calendar", "finance z", "00u2", name="<b>=1\nBob")
    fay = await team.sign_in("00u3", "finance", "acme-audit", given_name="Fay", family_name="Li")
    await fay.post(f"/approvals/{approval}/grant")

    page = (await fay.get("/approvals"))[1]
    found = await fay.json("/activity?subject=ALICE@example.com")
    [row] = csv.DictReader(io.StringIO((await fay.post("/export.csv?subject=alice%20ng"))[1]))
    timeline = (await fay.get(f"/activity/{row['operation_id']}"))[1]

    assert "Alice Ng &lt;alice@example.com&gt; (00u616c)" in page and "Fay Li (00u3), to" in page
    assert "&lt;b&gt;=1&lt;U+000A&gt;Bob" in page and "Namesake" not in page
    assert [each["name"] for each in found["people"]] == ["Alice Ng"] and len(found["records"]) == 1
    assert (row["person.name"], row["person.address"]) == ("Alice Ng", "alice@example.com")
    assert "by Fay Li (00u3)" in timeline and "Alice Ng" in (await fay.get("/activity"))[1]


async def test_an_erased_person_is_gone_and_the_chain_verifies(either_store, proxy, team):
    await team.call("calendar", "finance x", **ALICE)
    await team.call("calendar", "finance y", "00u2", name="Alice Ng", upn="other@example.com")
    hers, other = [each["operation_id"] for each in await proxy.records(kind="refusal")]
    (await proxy.cli("keys", "rotate")).succeeded()
    before = (await proxy.cli("log", "--caller", "alice@example.com")).stdout

    unclear = await proxy.cli("log", "erase", "--caller", "Alice Ng")
    erased = await proxy.cli("log", "erase", "--caller", "alice@example.com")

    assert LABEL in before and "00u2" not in before
    assert unclear.status == 2 and LABEL in unclear.stderr
    assert erased.stdout == "Erased 1 name and 1 payload.\n"
    assert [each["subject"] for each in await known(proxy)] == ["00u2"]
    assert (await proxy.api(f"/activity/{hers}"))[1]["arguments"] is None
    assert (await proxy.api(f"/activity/{other}"))[1]["arguments"] == {"text": "finance y"}
    assert "alice" not in str(await proxy.records()).lower()
    (await proxy.cli("log", "verify")).succeeded()


async def test_a_name_is_written_once_and_ends_with_its_retention(proxy, team, monkeypatch):
    written, save = [], people.save
    monkeypatch.setattr(people, "save", lambda tx, row: (written.append(row), save(tx, row)))
    for _ in range(3):
        await team.call("calendar", "x", **ALICE)
        await team.call("calendar", "x", "00u616c", email="new@example.com", email_verified=False)
    await team.call("calendar", "x", "00u616c", name="Alice Wu")

    [alice] = await eventually(lambda: known(proxy))
    assert (alice["name"], alice["address"]) == ("Alice Wu", "alice@example.com")
    assert len(written) == 2 and "alice" not in str(written).lower()

    await proxy.configure(retention={"names": "0s"})
    await team.call("calendar", "x", "00u2", name="Bob")
    await tidy(await proxy.services(), proxy.server.runtime.live.release.settings.retention, {})
    assert await known(proxy) == [] and len(written) == 2
