import asyncio
from functools import partial

import pytest

from pratique.core.descriptors import Key, Kind
from pratique.core.refusals import Refusal
from pratique.evidence.checkpoints import signed_serial
from pratique.keys.keyring import Keyring
from pratique.registry.revocations import Revocations
from pratique.store.revocations import reconcile
from pratique.store.withdrawals import Withdrawals

PUSH = (Key(Kind.TOOL, "push"), "sha256:1")
PULL = (Key(Kind.TOOL, "pull"), "sha256:2")


@pytest.fixture
async def process(store, proofs, tmp_path):
    """Makes one more process's view of the store's revocations."""
    keyring = Keyring.open(tmp_path)
    await store.write(lambda connection: reconcile(connection, proofs))
    signed = partial(Withdrawals, store, proofs, partial(signed_serial, keyring), keyring.refresh)
    return lambda: Revocations(store, signed(), keyring.blind)


async def test_change_holds_everywhere_when_it_returns(store, process):
    server, maintainer = process(), process()
    assert await server.current("git") == frozenset()

    await maintainer.revoke("git", [PUSH, PULL, PUSH], "maintainer")
    assert await server.current("git") == {PUSH, PULL}
    assert await server.current("other") == frozenset()

    await maintainer.lift("git", [PULL])
    assert await server.current("git") == {PUSH}


async def test_unchanged_set_is_the_same_object(store, process):
    server = process()
    await server.revoke("git", [PUSH], "maintainer")
    before = await server.current("git")
    await server.revoke("other", [PUSH], "maintainer")

    assert await server.current("git") is before


async def test_callers_share_a_read_but_not_one_from_before_the_revocation(
    store, process, monkeypatch
):
    server, read, reads = process(), store.read, []
    has_read, answer = asyncio.Event(), asyncio.Event()

    async def slowly(work):
        reads.append(await read(work))
        has_read.set()
        await answer.wait()
        return reads[-1]

    monkeypatch.setattr(store, "read", slowly)
    early = asyncio.create_task(server.current("git"))
    await has_read.wait()
    await process().revoke("git", [PUSH], "maintainer")
    late = asyncio.gather(*(server.current("git") for _ in range(20)))
    await asyncio.sleep(0)
    answer.set()

    assert await late == [{PUSH}] * 20
    assert len(reads) == 2
    await early


async def test_old_answer_is_not_used_when_the_store_fails(store, process):
    server = process()
    await server.current("git")
    await server.revoke("git", [PUSH], "maintainer")
    await store.write(lambda connection: connection.exec_driver_sql("DROP TABLE withdrawals"))

    with pytest.raises(Refusal, match="store"):
        await server.current("git")
