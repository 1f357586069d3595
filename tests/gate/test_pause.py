"""`pratique pause` and `pratique resume`."""


async def test_a_pause_refuses_calls_on_every_server_until_it_is_resumed(
    either_store, proxy, calendar
):
    await proxy.approve("calendar")
    await proxy.configure(mode="observe")
    hosts = [await proxy.host("calendar"), await proxy.host("calendar", over="stdio")]

    async def refusals():
        return [(await host.call("echo", text="a")).refusal for host in hosts]

    (await proxy.cli("pause")).succeeded()
    assert await refusals() == ["paused"] * 2
    assert "echo" in await hosts[0].tool_names()
    await proxy.restart()
    assert (await proxy.call("calendar", "echo", text="a")).refusal == "paused"
    status = await proxy.cli("status")
    assert status.status == 1 and status.stdout.startswith("paused")

    (await proxy.cli("resume")).succeeded()
    assert await refusals() == [None] * 2
    assert [each["act"] for each in await proxy.records(kind="act")][-2:] == ["pause", "resume"]
